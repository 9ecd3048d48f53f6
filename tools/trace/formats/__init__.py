"""The file formats that can be read. Each module here is a `Format`, unless it starts with `_`.

A format translates its lines into records: the objects of the native format, as dicts, with `t` in
picoseconds and `ev`. It leaves out the fields that it does not know, and yields them in time order.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias, cast

from accelemu.tools.trace.model import Source

Record: TypeAlias = dict[str, Any]


class Format(Protocol):
    NAME: str
    """For people: `ftrace text`."""

    def recognise(self, line: str) -> bool:
        """Whether this one line shows that the file is of this format."""

    def read(self, lines: Iterator[str], source: Source) -> Iterator[Record]:
        """`lines` is the whole file. Each ends in a newline, unless it is the last."""


def find_formats() -> list[Format]:
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]
    names.sort(key=lambda name: name != "native")  # Its strings may quote any other format.
    return [cast(Format, importlib.import_module(f"{__name__}.{name}")) for name in names]
