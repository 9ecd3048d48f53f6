"""What a process waits for or polls, in the form that reports of hangs follow."""

from __future__ import annotations

from collections import abc
from typing import TYPE_CHECKING, NamedTuple

import attrs

if TYPE_CHECKING:
    from accelemu.kmd.kernel.process import Process


@attrs.frozen(eq=False)
class Poll:
    """A question whose answer was "not yet", kept in case it turns out to be a livelock."""

    process: Process
    what: object
    blockers: abc.Sequence[object]

    def __str__(self) -> str:
        return f"{self.process} keeps polling {self.what}"


class Blocked(NamedTuple):
    process: Process
    why: object

    @property
    def blockers(self) -> list[object]:
        return [self.why]

    def __str__(self) -> str:
        return f"{self.why}, in {self.process}"
