"""The native trace file: JSON Lines, a header and then one event a line.

It is written as the run goes, so memory stays flat and a file that was cut off is still a trace.
Nothing in it depends on the host or the wall clock, not even in the gzip header, so one seed gives
one file, byte for byte.
"""

import contextlib
import functools
import gzip
import json
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from accelemu.uapi.errors import InputError
from accelemu.uapi.trace.tracer import EVENT_NAMES, Event, Sink

FORMAT = "accelemu-trace"
VERSION = 1
END = "trace_end"
"""The last event, which shows that the file was not cut off."""

_LINES_PER_WRITE = 2048


@contextlib.contextmanager
def write_trace(path: Path, header: dict[str, Any]) -> Iterator[Sink]:
    """A sink that writes to `path`, compressed if its name ends in `.gz`."""
    with contextlib.ExitStack() as stack:
        try:
            file: Any = stack.enter_context(path.open("wb"))
        except OSError as error:
            raise InputError(f"{path}: cannot write: {error.strerror}") from None
        if path.suffix == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
        writer = _Writer(file, {"format": FORMAT, "version": VERSION, **header})
        stack.callback(writer.flush)
        try:
            yield writer.add
        except Exception:  # A run that fails has still ended. One that is interrupted has not.
            writer.end()
            raise
        writer.end()


class _Writer:
    """Fills a template for each kind of event, which is several times quicker than `json.dumps`."""

    def __init__(self, file: BinaryIO, header: dict[str, Any]) -> None:
        self._file = file
        self._lines = [json.dumps(header, separators=(",", ":")) + "\n"]
        self._time = 0
        self._quote = functools.lru_cache(4096)(json.dumps)

    def add(self, time: int, event: Event) -> None:
        template, texts = _template(event.__class__)
        self._time = time
        values = [time, *event]
        for index in texts:
            values[index] = self._quote(values[index])
        self._lines.append(template % tuple(values))
        if len(self._lines) >= _LINES_PER_WRITE:
            self.flush()

    def end(self) -> None:
        self._lines.append(f'{{"t":{self._time},"ev":"{END}"}}\n')

    def flush(self) -> None:
        self._file.write("".join(self._lines).encode())
        self._lines.clear()


@functools.cache
def _template(cls: type[Event]) -> tuple[str, list[int]]:
    """The line with `%` for each value, and the positions of the values that need quoting."""
    kinds = typing.get_type_hints(cls)
    fields = "".join(f',"{name}":%{"s" if kind is str else "d"}' for name, kind in kinds.items())
    texts = [index for index, kind in enumerate(kinds.values(), 1) if kind is str]
    return f'{{"t":%d,"ev":"{EVENT_NAMES[cls]}"{fields}}}\n', texts
