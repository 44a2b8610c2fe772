package guest

import (
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

func (r *run) possibleInterpreter(state wire.Interpreter) bool {
	if !r.program.Cell {
		return state == 0
	}
	return wire.InterpreterStarted <= state && state <= wire.InterpreterNotRunnable
}

// describeInterpreter adds to a cell's result what became of the variables.
func describeInterpreter(result *runner.Result, state wire.Interpreter) {
	say := func(text string) {
		if result.Detail != "" {
			result.Detail += "; "
		}
		result.Detail += text
	}
	switch state {
	case wire.InterpreterStarted:
		result.Interpreter = runner.InterpreterStarted
	case wire.InterpreterKept:
		result.Interpreter = runner.InterpreterKept
	case wire.InterpreterRestarted:
		result.Interpreter = runner.InterpreterRestarted
		say("the interpreter had ended since the last cell, so the variables of earlier cells were lost and this cell ran in a new one")
		return
	case wire.InterpreterEnded:
		result.Interpreter = runner.InterpreterEnded
		say("the interpreter ended during this cell, so its variables were lost; the next cell starts a new one")
		return
	case wire.InterpreterNotRunnable:
		result.Interpreter = runner.InterpreterEnded
		say("the interpreter could not be started")
		return
	default:
		return
	}
	if result.Status != runner.StatusExited {
		say("the interpreter is still running, and its variables were kept")
	}
}
