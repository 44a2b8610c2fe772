package guest

import (
	"cmp"
	"context"
	"time"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// moveTimeout bounds a move, which may copy a whole disk. The guest gives up when the call is closed.
const moveTimeout = 10 * time.Minute

func (c *client) Move(ctx context.Context, from, to string) error {
	from, errFrom := resolvePath(from)
	to, errTo := resolvePath(to)
	if err := cmp.Or(errFrom, errTo, c.requireVersion3(true)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	k, err := c.begin(ctx, c.fileCalls, wire.KindMove, &wire.Move{From: from, To: to})
	if err != nil {
		return err
	}
	defer k.close()
	for range moveTimeout / time.Second {
		f, err := k.next()
		if err != nil {
			return err
		}
		if f.Kind != wire.KindWorking {
			return c.decode(f, wire.KindOK, nil)
		}
	}
	return c.violation("a flood in place of an answer")
}

func (c *client) Remove(ctx context.Context, name string) error {
	name, err := resolvePath(name)
	if err = cmp.Or(err, c.requireVersion3(true)); err != nil {
		return err
	}
	return c.roundTrip(ctx, wire.KindRemove, &wire.Entry{Path: name}, wire.KindOK, nil)
}
