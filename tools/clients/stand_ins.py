"""`--stand-in`: a Python function, named on the command line, for an overlay that cannot run."""

import inspect
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from accelemu.tools.clients.xclbin import MAGIC, read_overlays
from accelemu.tools.run.script import line_in
from accelemu.tools.trace.selection import parse_time
from accelemu.uapi.clock import SEC
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.files import read_bytes

FORM = "OVERLAY=FILE.py:FUNCTION[@TIME]"
_SPEC = re.compile(r"(.+?)=(.+):(\w+)(?:@(.+))?")
_DEFAULT_TIME = "1ms"


class StandIn(NamedTuple):
    """The arguments of `Machine.bind_stand_in`."""

    overlay: bytes
    function: Callable[..., object]
    duration: float


def load_stand_ins(spec: str) -> list[StandIn]:
    """OVERLAY is a bare image, or an xclbin, each of whose images gets the function."""
    if not (match := _SPEC.fullmatch(spec)):
        raise InputError(f"--stand-in {spec}: expected {FORM}")
    duration = parse_time("--stand-in with the time", match[4] or _DEFAULT_TIME) / SEC
    overlay = Path(match[1]).expanduser()
    image = read_bytes(overlay)
    images = read_overlays(image, str(overlay)) if image.startswith(MAGIC) else [image]
    if not all(images):
        raise InputError(f"{overlay}: the overlay is empty")
    function = _load_function(Path(match[2]).expanduser(), match[3])
    return [StandIn(each, function, duration) for each in images]


def _load_function(path: Path, name: str) -> Callable[..., object]:
    """As under `python`, the file can import the modules that lie beside it."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file")
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        where = line_in(path, error) or f"{path}: "
        raise InputError(f"{where}{type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(folder)
    functions = {key: value for key, value in names.items() if callable(value)}
    if name not in functions:
        raise InputError(
            f"{path}: it defines no function '{name}'; {did_you_mean(name, functions)}"
        )
    if inspect.iscoroutinefunction(functions[name]):
        raise InputError(f"{path}: a stand-in must be a plain function, and '{name}' is async")
    return functions[name]  # type: ignore[no-any-return]
