package guest

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

var errGuestCannotPreload = errors.New(`the guest is too old to preload modules; run "sallyport init"`)

func (c *client) Prime(ctx context.Context, program runner.Program, env map[string]string) error {
	request, err := c.wireProgram(program, env)
	switch {
	case err != nil:
		return err
	case c.legacy && len(program.Preload) > 0:
		return errGuestCannotPreload
	case c.legacy: // that guest's warm interpreter can lose output
		return nil
	case len(program.Preload) == 0:
		return c.roundTrip(ctx, wire.KindPrime, request, wire.KindOK, nil)
	}
	request.Preload = program.Preload
	var primed wire.Primed
	switch err := c.roundTrip(ctx, wire.KindPrime, request, wire.KindOK, &primed); {
	case errors.Is(err, wire.FailedOther): // it could not decode the field
		request.Preload = nil
		return errors.Join(errGuestCannotPreload, c.roundTrip(ctx, wire.KindPrime, request, wire.KindOK, nil))
	case err != nil:
		return err
	}
	return c.preloadError(primed, program.Preload)
}

// preloadError puts the guest's codes into words.
func (c *client) preloadError(primed wire.Primed, modules []string) error {
	if primed.Begun < 0 || primed.Begun > int64(len(modules)) {
		return c.violation("a module that was not asked for")
	}
	which, why := strings.Join(modules, ", "), ""
	if primed.Begun > 0 && primed.Fault != wire.PreloadPrinted { // output is noticed only at the end
		which = modules[primed.Begun-1]
	}
	switch primed.Fault {
	case wire.PreloadOK:
		return nil
	case wire.PreloadNoInterpreter:
		why = "the image has no Python that can be started ahead, with the language's command and the image's PYTHON variables"
	case wire.PreloadMissing:
		why = "the image lacks this module, or one that it imports"
	case wire.PreloadRaised:
		why = "the import raised an exception; import it in a run to see the traceback"
	case wire.PreloadDied:
		why = "the interpreter ended during the import; the profile may have too little memory or too few processes"
	case wire.PreloadPrinted:
		why = "an import writes output, which a warm run could not reproduce"
	case wire.PreloadTimedOut:
		why = fmt.Sprintf("the imports took longer than %v", wire.PrimeTimeout)
	default:
		return c.violation("an unknown fault")
	}
	return fmt.Errorf("%w %s: %s", runner.ErrPreload, which, why)
}
