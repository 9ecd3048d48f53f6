"""What the runtime and the kernel tell the checker, if one is attached as `Tracer.probe`.

A probe only listens: it changes no result and no time, and nothing that it hears enters a trace.
Callers test for it first, so that a run without it pays one attribute test for each hook.

Order travels in marks. A mark is an opaque point in the order of work, kept beside whatever carries
that order: a fence, a point of a timeline, a reservation. Unlike a fence it is not dropped once it
has signalled, since a wait that was lucky enough to have nothing to do still orders.
"""

import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from types import FrameType
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy.typing as npt

from accelemu.uapi.structs import Bytes

Mark: TypeAlias = Any
"""None stands for the beginning of time."""

_LIBRARIES = ("accelemu.", "contextlib", "numpy", "trio", "outcome", "threading")


class Line(NamedTuple):
    """A line of Python."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def user_line(frame: FrameType | None = None) -> Line | None:
    """The innermost line, from `frame` or the caller outwards, that is not a library's."""
    frame = frame or sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(_LIBRARIES):
            return Line(frame.f_code.co_filename, frame.f_lineno)
        if module == "trio._core._run":  # Beyond it lies whoever started Trio, not this task.
            break
        frame = frame.f_back
    return None


class Code(bytes):
    """A command buffer that remembers who built it."""

    lines: Mapping[int, tuple[Line, ...]]
    """For a packet's offset, the line that emitted it and, if that is a library's, its caller."""
    sections: tuple[bytes, ...] = ()
    """If it is an image instead, the command buffers inside it."""

    def __bytes__(self) -> Self:
        return self

    @classmethod
    def image(cls, data: bytes, sections: Iterable[bytes]) -> Self:
        code = cls(data)
        code.lines, code.sections = {}, tuple(sections)
        return code


class HostProbe(Protocol):
    # Order.

    def mark(self, after: Iterable[Mark] = ()) -> Mark:
        """A point that follows all of `after`, and all that the host has done or seen so far."""

    def signal(self, mark: Mark) -> None:
        """The host signals `mark`, which thereby follows all that it has done or seen so far."""

    def observe(self, mark: Mark) -> None:
        """The host has learned that `mark` has been reached."""

    def observe_ended(self, marks: Iterable[Mark]) -> None:
        """The same for those of `marks`, and of all that they follow, that have been reached."""

    def observed(self, mark: Mark) -> bool:
        """True only if the host has learned that, so that there is no need to keep the mark."""

    def submit(self, dev: str, queue: str, job: int, after: Iterable[Mark]) -> Mark:
        """A job will start at `mark(after)`. Returns the mark of its end."""

    def retire(self, dev: str, queue: str, job: int) -> None:
        """That job will run no more."""

    # Memory. It is known by its bytes, so it is the same through every handle, mapping and device.

    def allocate(self, name: str, data: Bytes) -> None: ...

    def free(self, data: Bytes) -> None: ...

    def cache(self, data: Bytes, view: Bytes, dirty_lines: Callable[[], npt.NDArray[Any]]) -> None:
        """The CPU sees `data` as `view`, behind a cache that devices do not snoop."""

    def invalidate(self, data: Bytes, start: int, end: int) -> None:
        """That cache has dropped a range."""

    def unmap(self, data: Bytes, address: int, queues: Collection[Hashable], mark: Mark) -> None:
        """At `mark`, or with None now, the jobs of `queues` lose `data` at this device address."""

    # The runtime.

    def buffer(self, array: npt.NDArray[Any]) -> None:
        """The user has asked for a buffer, and this is all of it that jobs may touch."""

    def watch(self, array: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """A view of a buffer's array, whose reads and writes count as the host's."""

    def load(self, code: bytes) -> None:
        """A device will run this. If it is a `Code`, findings name its lines."""

    def launch(self, job: int, name: str, code: bytes, line: Line | None) -> None:
        """The job that was just submitted has this name, and was launched from `line`."""

    def report(self, kind: str, message: str) -> None:
        """A misuse on the host's side."""
