"""A family made of a user's Python file: the generic device, with their figures and their timing.

The file needs nothing from the model, so what docs/new-device.md promises it can last.
"""

import keyword
import math
import numbers
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.core import Fault
from accelemu.firmware.profile import Profile, Section, Value, figure
from accelemu.kmd.kernel import Host, Kernel
from accelemu.tools.families import generic
from accelemu.tools.run.script import line_in, load_module
from accelemu.uapi.cmd.packets import Command
from accelemu.uapi.errors import InputError

_KEY = re.compile(r"([a-z][a-z0-9_]*)\.([a-z][a-z0-9_]*)")


@attrs.frozen
class CustomFamily:
    path: Path
    SECTIONS: tuple[type[Section], ...]
    compute_ns: Callable[[Command, Mapping[str, Value]], object]

    def boot(self, kernel: Kernel, profile: Profile, options: BootOptions) -> object:
        figures = {key: each.value for key, each in profile.figures.items()}

        def timing(command: Command) -> float | None:
            try:
                time = self.compute_ns(command, figures)
            except Exception as error:
                raise Fault(f"{line_in(self.path, error)}compute_ns raised {error!r}") from None
            if time is None:
                return None
            if not (isinstance(time, numbers.Real) and 0 <= float(time) < math.inf):
                raise Fault(f"{self.path}: compute_ns gave {time!r}, not nanoseconds or None")
            return float(time)

        return generic.boot(kernel, attrs.evolve(profile, family="generic"), options, timing)


def load(profile: Profile) -> CustomFamily:
    """The file lies beside the profile that names it."""
    path = Path(profile.origin).parent / profile.family
    try:
        with load_module(path, None, "__accelemu_family__") as module:
            names = vars(module)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{line_in(path, error)}{error!r}") from None
    if not callable(names.get("compute_ns")):
        raise InputError(f"{path}: a family must define `compute_ns(command, figures)`")
    sections = (*generic.SECTIONS, *_sections(path, names.get("FIGURES", {})))
    return CustomFamily(path, sections, names["compute_ns"])


def _sections(path: Path, defaults: object) -> list[type[Section]]:
    if not isinstance(defaults, Mapping):
        raise InputError(f"{path}: FIGURES must be a dict of each figure's default")
    taken = {section.TABLE for section in (Host, *generic.SECTIONS)}
    tables: dict[str, dict[str, Any]] = {}
    for key, default in defaults.items():
        match = _KEY.fullmatch(str(key))
        if match is None or match[1] in taken or keyword.iskeyword(match[2]):
            raise InputError(f"{path}: FIGURES has {key!r}; name it TABLE.NAME, in a new table")
        if type(default) not in (bool, int, float, str):
            raise InputError(f"{path}: FIGURES['{key}'] must be a number, a truth value or text")
        tables.setdefault(match[1], {})[match[2]] = default
    return [_section(table, figures) for table, figures in tables.items()]


def _section(table: str, defaults: Mapping[str, Value]) -> type[Section]:
    body = {name: figure(default=default) for name, default in defaults.items()}
    types = {name: type(default) for name, default in defaults.items()}
    cls = type(table, (Section,), body | {"TABLE": table, "__annotations__": types})
    return attrs.frozen(cls)
