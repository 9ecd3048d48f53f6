"""How far the producer has taken one task: its current stage, and what is left of that."""

import itertools
from collections import deque
from collections.abc import Sequence

import attrs

from accelemu.uapi.sizes import round_up
from accelemu.umd.fusion.hexagon.stages import DMA, Action, Kind
from accelemu.umd.fusion.hexagon.timing import Piece, Timed, TimedStage
from accelemu.umd.hexagon.target import REGION_ALIGNMENT


@attrs.define(eq=False)
class Subtask:
    pieces: deque[Piece]
    ring: int | None
    """The thread that it must stay on, if it has transfers (DMAQ-1)."""
    thread: int | None = None
    """The one that has begun it in this fork-join. Only a join orders two threads."""
    taken: int = 0
    """Units of a piece that can be cut."""


class Progress:
    """Implements `TaskState`. `ring` is for its own transfers, and `rings` for its subtasks'."""

    def __init__(self, index: int, name: str, timed: Timed, ring: int, rings: list[int]) -> None:
        self.index, self.name = index, name
        self.size = round_up(timed.tiling.scratch_bytes, REGION_ALIGNMENT)
        self.subtasks: list[Subtask] | None = None
        """Of its stage, or None if that is the producer's."""
        self.threads = 0
        """That it holds."""
        self._timed, self._ring, self._rings = timed, ring, rings
        self._at = -1
        self._launches = [0.0] * len(timed.stages)
        ahead = 0.0
        for at, stage in reversed(list(enumerate(timed.stages))):
            pushes = isinstance(stage.stage, Action) and stage.stage.kind == Kind.PUSH
            ahead = self._launches[at] = 0 if pushes else ahead + stage.span
        self.go_on()

    @property
    def finished(self) -> bool:
        return self._at >= len(self._timed.stages)

    @property
    def current(self) -> TimedStage:
        return self._timed.stages[self._at]

    @property
    def stage(self) -> str:
        return self.current.label

    @property
    def remaining(self) -> float:
        return self._timed.profile.time - self.current.start

    @property
    def until_launch(self) -> float:
        return self._launches[self._at]

    @property
    def useful_threads(self) -> int:
        return self.current.useful_threads

    def go_on(self) -> None:
        self._at += 1
        self.subtasks = None
        if self.finished:
            return
        if not isinstance(self.current.stage, Action):
            self.subtasks = [
                Subtask(deque(pieces), self._ring_for(thread, pieces))
                for thread, pieces in enumerate(self.current.subtasks)
                if pieces
            ]
        elif self._ring and _is_transfer(self.current):  # Only that ring's thread can drive it.
            run = list(itertools.takewhile(_is_transfer, self._timed.stages[self._at :]))
            self._at += len(run) - 1
            self.subtasks = [Subtask(deque(stage.subtasks[0][0] for stage in run), self._ring)]

    def _ring_for(self, thread: int, pieces: Sequence[Piece]) -> int | None:
        if all(piece.actions[0].kind == Kind.RUN for piece in pieces):
            return None
        return thread if thread in self._rings else self._rings[thread % len(self._rings)]


def _is_transfer(stage: TimedStage) -> bool:
    return isinstance(stage.stage, Action) and stage.stage.queue == DMA
