"""A user's script as a workload: a file that defines `async def main(machine)`."""

import contextlib
import importlib.util
import inspect
import linecache
import sys
import traceback
import types
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from accelemu.tools.run.request import Outcome
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import read_bytes

_MODULE = "__accelemu_script__"


@contextlib.contextmanager
def load_script(
    path: Path, source: bytes | None = None
) -> Iterator[Callable[..., Awaitable[object]]]:
    """The script's `main`. `source` stands in for the file."""
    with load_module(path, source, _MODULE) as module:
        main = getattr(module, "main", None)
        if not (inspect.iscoroutinefunction(main) and inspect.signature(main).parameters):
            raise InputError(f"{path}: a script must define `async def main(machine)`")
        yield main


@contextlib.contextmanager
def load_policy(text: str | None, sources: Mapping[str, bytes]) -> Iterator[Any]:
    """The class that `FILE.py:CLASS` names. Anything else is a built-in policy's name, or None."""
    file, _, name = (text or "").rpartition(":")
    if not file:
        yield text
        return
    with load_module(Path(file), sources.get(file), "__accelemu_policy__") as module:
        if not hasattr(module, name):
            raise InputError(f"{file} defines no policy '{name}'")
        yield getattr(module, name)


def sources_of(names: Iterable[str]) -> dict[str, bytes]:
    """The text of those that are Python files, to send along with a run."""
    return {name: read_bytes(Path(name)) for name in names if name.lower().endswith(".py")}


@contextlib.contextmanager
def load_module(path: Path, source: bytes | None, name: str) -> Iterator[types.ModuleType]:
    """As under `python`, the file can import the modules that lie beside it."""
    source = read_bytes(path) if source is None else source
    try:
        code = compile(source, str(path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InputError(f"{path}{line}: not valid Python: {error.args[0]}") from None
    lines = importlib.util.decode_source(source).splitlines(keepends=True)
    linecache.cache[str(path)] = len(source), None, lines, str(path)  # For its tile kernels.
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        exec(code, vars(module))
        yield module
    finally:
        sys.path.remove(folder)
        del sys.modules[name]


def outcome_of(result: object) -> Outcome:
    """`main` may return whether it verified its results, or its arrays and figures by name."""
    if isinstance(result, bool | np.bool_):
        return Outcome(verified=bool(result), note=f"main returned {bool(result)}")
    if isinstance(result, Mapping):
        arrays: Any = {
            name: value for name, value in result.items() if isinstance(value, np.ndarray)
        }
        figures = {
            str(name): np.asarray(value).item()
            for name, value in result.items()
            if isinstance(value, int | float | np.integer | np.floating)
        }
        return Outcome(outputs=arrays, details={"results": figures} if figures else {})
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
