"""Runs a sandbox's cells, one at a time, in the real __main__ of this interpreter.

A request is three fields, each a length of four bytes and its bytes: the context's name,
the variables, and the code. The replies are BEGUN, once an interrupt would reach the code,
and DONE with the exit code, once all output has been written. Each value that a cell shows
is one line of JSON on a third descriptor. In a context with a name, the line of the last
expression has a "role", and an exception is such a line too, and is not printed.

It needs Python 3.9, and nothing outside the standard library.
"""

from __future__ import annotations

import sys

# No file in the working folder may stand in for the modules below.
sys.path[:] = [folder for folder in sys.path if folder]

import _thread
import ast
import binascii
import builtins
import contextlib
import io
import json
import linecache
import os
import signal
import traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

REQUEST_FD, REPLY_FD, DISPLAY_FD = 3, 4, 5
BEGUN, DONE = b"B\0", b"D"
OWN_FILE, CELL_FILE = "<kernel>", "<cell "
CO_COROUTINE = 0x80
REPRESENTATIONS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
    "application/json": "_repr_json_",
}


def find_c_flush() -> Callable[[None], object]:
    """Returns the C library's fflush, for what C code has printed."""
    try:
        import ctypes

        return ctypes.CDLL(None).fflush
    except (ImportError, OSError, AttributeError):
        return lambda _: None


def as_text(mime: str, data: object) -> str:
    if isinstance(data, (bytes, bytearray)):
        if mime.startswith("text/") or mime.endswith(("+xml", "json")):
            return data.decode(errors="replace")
        return binascii.b2a_base64(data, newline=False).decode()
    return data if isinstance(data, str) else json.dumps(data)


def ask(value: object, method: str, **arguments: None) -> Any:
    """Calls a method that the value's class has, and drops any metadata. An instance may claim to have every method."""
    if not callable(getattr(type(value), method, None)):
        return None
    data = getattr(value, method)(**arguments)
    return data[0] if isinstance(data, tuple) and len(data) == 2 else data


def is_figure(value: object) -> bool:
    return isinstance(
        value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())
    )


def represent(value: Any) -> dict[str, str]:
    """A rich form that fails is left out, and the others are still shown."""
    forms = {"text/plain": repr(value)}
    if is_figure(value):
        image = io.BytesIO()
        value.savefig(image, format="png", bbox_inches="tight")
        forms["image/png"] = as_text("image/png", image.getvalue())
    for mime, method in REPRESENTATIONS.items():
        if hasattr(type(value), method):
            with contextlib.suppress(Exception):
                if (data := ask(value, method)) is not None:
                    forms[mime] = as_text(mime, data)
    with contextlib.suppress(Exception):
        bundle = ask(value, "_repr_mimebundle_", include=None, exclude=None) or {}
        forms.update({str(mime): as_text(mime, data) for mime, data in bundle.items()})
    return forms


def hide_own_frames(report: traceback.TracebackException) -> None:
    """Drops this file's frames, and those that lead from it to a cell."""
    files = [frame.filename for frame in report.stack]
    cells = [i for i, file in enumerate(files) if file.startswith(CELL_FILE)]
    first = cells[0] if cells and files[0] == OWN_FILE else 0
    report.stack[:] = [f for f in report.stack[first:] if f.filename != OWN_FILE]
    grouped = getattr(report, "exceptions", None) or []
    for other in report.__cause__, report.__context__, *grouped:
        if other:
            hide_own_frames(other)


def format_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    hide_own_frames(report)
    return "".join(report.format())


def exit_code(error: BaseException) -> int | None:
    """Returns None unless the error is an exit with a number, or with nothing."""
    if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
        return int(error.code or 0) & 0xFF
    return None


def print_ending(error: BaseException) -> None:
    """Prints what the interpreter would at its own end."""
    if not isinstance(error, SystemExit):
        sys.stderr.write(format_traceback(error))
    elif exit_code(error) is None:
        print(error.code, file=sys.stderr)


class AfterImport:
    """A finder that calls a function on a module, once a cell has imported that."""

    def __init__(self, hooks: dict[str, Callable[[Any], None]]) -> None:
        self.hooks = hooks

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.hooks:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec: Any = next(
            filter(None, (f.find_spec(name, path, target) for f in others)), None
        )
        if spec and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_hook(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve many
                    self.hooks[name](module)

            spec.loader.exec_module = execute_and_hook
        return spec


def prefer_fork(context: Any) -> None:
    """Only a forked worker has the functions that cells defined. Since 3.14, that is not the default."""
    with contextlib.suppress(AttributeError, KeyError):
        context._default_context._default_context = context._concrete_contexts["fork"]


class Kernel:
    def __init__(self) -> None:
        self.names = vars(sys.modules["__main__"])
        self.flush_c = find_c_flush()
        self.count = 0
        self.loop: Any = None
        self.forked = self.named = False
        self.variables: dict[bytes, bytes] | None = None
        # An interrupt counts only while a cell runs, and waits while the main thread writes a line of JSON.
        self.running = self.writing = self.interrupted = False
        self.main_thread = _thread.get_ident()
        self.display_lock = _thread.RLock()

    def serve(self) -> None:
        for fd in REQUEST_FD, REPLY_FD, DISPLAY_FD:
            os.set_inheritable(fd, False)
        signal.signal(signal.SIGINT, self.on_interrupt)
        # The supervisor sends this after another signal, to end a blocking call.
        signal.signal(signal.SIGURG, lambda *_: None)
        os.register_at_fork(after_in_child=self.after_fork)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)
        vars(builtins)["display"] = self.display
        hooks = {
            "matplotlib.pyplot": self.adopt_pyplot,
            "multiprocessing.context": prefer_fork,
        }
        sys.meta_path.insert(0, AfterImport(hooks))
        sys.path.insert(0, "")
        with open(REQUEST_FD, "rb", closefd=False) as requests:

            def field() -> bytes:
                return requests.read(int.from_bytes(requests.read(4), "big"))

            while requests.peek(1):
                self.named = bool(field())
                self.set_variables(field())
                code = self.answer(field())
                if self.forked:
                    os._exit(code)
                os.write(REPLY_FD, DONE + bytes([code]))

    def set_variables(self, pairs: bytes) -> None:
        """Applies what differs from the last cell's, so what the code itself has set stays."""
        given = dict(pair.partition(b"=")[::2] for pair in pairs.split(b"\0"))
        before = given if self.variables is None else self.variables
        self.variables = given
        for name in before.keys() - given.keys():
            os.environb.pop(name, None)
        os.environb.update(given.items() - before.items())

    def after_fork(self) -> None:
        if not self.forked:
            self.forked = True
            os.closerange(REQUEST_FD, DISPLAY_FD + 1)
            if signal.getsignal(signal.SIGINT) == self.on_interrupt:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def on_interrupt(self, *_: object) -> None:
        if self.writing:
            self.interrupted = True
        elif self.running:
            raise KeyboardInterrupt

    def answer(self, source: bytes) -> int:
        code = 0
        if getattr(sys.stdin, "closed", False):  # as exit() leaves it
            vars(sys)["stdin"] = vars(sys)["__stdin__"] = open(0, closefd=False)  # noqa: SIM115
        try:
            self.running = True
            os.write(REPLY_FD, BEGUN)
            self.run(source.decode().removeprefix("\ufeff"))
            self.running = False
        except BaseException as error:  # noqa: BLE001 - the interpreter outlives any cell
            self.running = False
            code = 1 if (given := exit_code(error)) is None else given
            with contextlib.suppress(BaseException):  # the cell may have broken stderr
                if not self.named or self.forked:
                    print_ending(error)
                elif code:
                    self.send_error(error)
        if not self.forked:
            # The cell may have set a handler of its own.
            signal.signal(signal.SIGINT, self.on_interrupt)
            with self.display_lock:  # another thread may be halfway through a line
                pass
        for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
            with contextlib.suppress(Exception):
                if stream:
                    stream.flush()
        self.flush_c(None)
        return code

    def run(self, source: str) -> None:
        try:
            value = None
            for code in self.compile(source):
                value = eval(code, self.names)
                if code.co_flags & CO_COROUTINE:
                    value = self.await_result(value)
            if value is not None and not self.forked:
                self.show(value, {"role": "value"} if self.named else {})
        except KeyboardInterrupt:
            self.show_figures(draw=False)  # drawing could outlast the time to stop
            raise
        finally:
            self.show_figures()

    def compile(self, source: str) -> list[CodeType]:
        """Returns the statements, and then the last one by itself if it is an expression."""
        self.count += 1
        file = f"{CELL_FILE}{self.count}>"
        lines = io.StringIO(source + "\n", newline=None).readlines()
        linecache.cache[file] = (len(source), None, lines, file)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        try:
            tree: Any = compile(source, file, "exec", flags | ast.PyCF_ONLY_AST, True)
            parts = [(tree, "exec")]
            if tree.body and isinstance(tree.body[-1], ast.Expr):
                parts.append((ast.Expression(tree.body.pop().value), "eval"))
            return [compile(part, file, mode, flags, True) for part, mode in parts]
        except SyntaxError as error:
            error.text = error.text or linecache.getline(file, error.lineno or 0)
            raise

    def await_result(self, coroutine: Any) -> object:
        """One loop serves all cells, so that their tasks and connections stay usable."""
        import asyncio

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():  # it was interrupted, and must not go on in a later cell
                with contextlib.suppress(asyncio.CancelledError):
                    self.loop.run_until_complete(task)

    def display(self, *values: object) -> None:
        """Shows each value in the cell's results."""
        for value in values:
            if self.forked:
                print(repr(value))
            else:
                self.show(value, {})

    def show(self, value: object, role: dict[str, str]) -> None:
        self.send(represent(value) | role)
        if is_figure(value) and (pyplot := sys.modules.get("matplotlib.pyplot")):
            pyplot.close(value)  # or the cell's end would show it again

    def send_error(self, error: BaseException) -> None:
        report = {"role": "error", "name": type(error).__name__, "value": ""}
        with contextlib.suppress(Exception):
            report["value"] = str(error)
        self.send(report | {"traceback": format_traceback(error)}, ending=True)

    def send(self, forms: dict[str, str], ending: bool = False) -> None:
        line = json.dumps(forms).encode() + b"\n"
        is_main = _thread.get_ident() == self.main_thread
        with self.display_lock:
            self.writing = is_main
            try:
                rest = memoryview(line if self.running or ending else b"")
                while rest:
                    rest = rest[os.write(DISPLAY_FD, rest) :]
            finally:
                self.writing = False
        if is_main and self.interrupted:
            self.interrupted = False
            raise KeyboardInterrupt

    def show_figures(self, draw: bool = True) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if self.forked or not pyplot or not hasattr(pyplot, "get_fignums"):
            return
        try:
            for number in pyplot.get_fignums() if draw else []:
                self.display(pyplot.figure(number))
        finally:
            pyplot.close(
                "all"
            )  # one that cannot be drawn must not fail every later cell

    def adopt_pyplot(self, pyplot: Any) -> None:
        """With no screen, matplotlib draws in memory by itself. Only its ways to show need replacing."""

        def show(*_: object, **__: object) -> None:
            self.show_figures()

        def show_one(figure: object, *_: object, **__: object) -> None:
            self.display(figure)

        pyplot.show, pyplot.Figure.show = show, show_one


Kernel().serve()
