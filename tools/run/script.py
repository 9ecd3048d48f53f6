"""A user's script as a workload: a file that defines `async def main(machine)`."""

import contextlib
import inspect
import sys
import traceback
import types
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from accelemu.tools.run.request import Outcome
from accelemu.uapi.errors import InputError

_MODULE = "__accelemu_script__"


@contextlib.contextmanager
def load_script(path: Path) -> Iterator[Callable[..., Awaitable[object]]]:
    """The script's `main`. As under `python`, it can import the modules that lie beside it."""
    try:
        code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InputError(f"{path}{line}: not valid Python: {error.args[0]}") from None
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path)
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        exec(code, vars(module))
        main = getattr(module, "main", None)
        if not (inspect.iscoroutinefunction(main) and inspect.signature(main).parameters):
            raise InputError(f"{path}: a script must define `async def main(machine)`")
        yield main
    finally:
        sys.path.remove(folder)
        del sys.modules[_MODULE]


def outcome_of(result: object) -> Outcome:
    """`main` may return whether it verified its results, or its outputs by name."""
    if isinstance(result, bool | np.bool_):
        return Outcome(verified=bool(result), note=f"main returned {bool(result)}")
    if isinstance(result, Mapping):
        arrays: Any = {
            name: value for name, value in result.items() if isinstance(value, np.ndarray)
        }
        return Outcome(outputs=arrays)
    return Outcome()


def line_in(path: Path, error: BaseException) -> str:
    """`script.py:12: ` for the innermost line of the script that `error` passed through, if any."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    return f"{path}:{frames[-1].lineno}: " if frames else ""


def script_traceback(path: Path, error: BaseException) -> str:
    """The traceback from the script's first frame on."""
    start = error.__traceback__
    while start is not None and start.tb_frame.f_code.co_filename != str(path):
        start = start.tb_next
    return "".join(traceback.format_exception(type(error), error, start or error.__traceback__))
