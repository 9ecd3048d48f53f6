"""The horizontal fusion scheduler: one producer that takes the stages of several tasks in turn.

It pushes and pops for whichever task is ready, and then fills a fork-join with the vector work of
any of them. Each task keeps its own order, so it is the same pipelined kernel as alone. The result
is a static order, found on a forecast of the engines.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from accelemu.uapi.clock import US
from accelemu.umd.fusion.hexagon.forecast import Entry, Forecast
from accelemu.umd.fusion.hexagon.operands import Cut
from accelemu.umd.fusion.hexagon.progress import Progress, Subtask
from accelemu.umd.fusion.hexagon.stages import Action, Kind
from accelemu.umd.fusion.hexagon.timing import Core, Piece, Timed
from accelemu.umd.fusion.policies import FusionPolicy

_LEAST_SLICE = US
"""Less is not worth a command of its own."""


class Step(NamedTuple):
    task: int
    action: Action
    retires: int | None = None
    """For a pop, the task that owns the entry. It is another one if that pushed first."""
    part: tuple[Cut, int, int] | None = None
    """The units of a command that this thread takes, if not all."""


class Admit(NamedTuple):
    """A task is given its region of VTCM."""

    task: int
    offset: int
    size: int


class Finish(NamedTuple):
    """A task signals its fence, and gives up its region."""

    task: int


Item: TypeAlias = Step | Admit | Finish | dict[int, list[Step]]
"""The last is a fork-join, by thread."""


class Producer:
    """`rings` has the DMA ring for each task's own transfers; any but 0 is that task's alone.

    While tasks share the core, no thread takes up more than `quantum` of work that can be cut.
    """

    def __init__(
        self,
        core: Core,
        names: Sequence[str],
        kernels: Sequence[Timed],
        rings: Sequence[int],
        policy: FusionPolicy,
        quantum: float,
    ) -> None:
        self.items: list[Item] = []
        self.forecast = Forecast(core)
        self.peak = 0
        self._core, self._policy, self._quantum = core, policy, quantum
        self._holders: dict[int, Progress] = {}
        """Of the threads that are busy."""
        self._on_cache_path: Progress | None = None
        """One stage at a time: two would only slow each other, with twice the threads waiting."""
        self._waiting = [
            Progress(
                index,
                name,
                timed,
                ring,
                [r for r in range(core.threads) if r in (0, ring) or r not in rings],
            )
            for index, (name, timed, ring) in enumerate(zip(names, kernels, rings, strict=True))
        ]
        self._regions: dict[Progress, int] = {}
        self._entries: dict[tuple[int, Action | None], Entry] = {}

    def run(self) -> None:
        self._admit()
        while self._regions:
            if task := next((task for task in self._regions if self._needs_producer(task)), None):
                self._serve(task)
            elif any(self._startable(task) for task in self._regions):
                self._fork()
            else:
                self.forecast.advance()

    # VTCM.

    def _admit(self) -> None:
        """Each waiting task gets the first gap that holds it."""
        for task in list(self._waiting):
            offset = 0
            for other, start in sorted(self._regions.items(), key=lambda item: item[1]):
                if start - offset >= task.size:
                    break
                offset = max(offset, start + other.size)
            if offset + task.size <= self._core.vtcm_bytes or not self._regions:
                self._waiting.remove(task)
                self._regions[task] = offset
                self.items.append(Admit(task.index, offset, task.size))
        self.peak = max(self.peak, sum(task.size for task in self._regions))

    # The producer's own work.

    def _needs_producer(self, task: Progress) -> bool:
        if task.finished:
            return True
        if task.subtasks is None:
            return self._ready(task, task.current.subtasks[0][0], 0)
        return not task.threads and not any(each.pieces for each in task.subtasks)

    def _producer_needed(self) -> bool:
        return any(map(self._needs_producer, self._regions))

    def _serve(self, task: Progress) -> None:
        if task.finished:
            del self._regions[task]
            self.items.append(Finish(task.index))
            self._admit()
            return
        if task.subtasks is None:
            self.items += self._perform(task, task.current.subtasks[0][0], 0)
        if self._on_cache_path is task:
            self._on_cache_path = None
        task.go_on()

    def _awaited(self, task: Progress, action: Action, thread: int) -> Entry | None:
        if action.kind == Kind.POP:
            return self._entries[task.index, action.awaits]
        return self.forecast.fifo(action, thread).blocker if action.kind == Kind.PUSH else None

    def _ready(self, task: Progress, piece: Piece, thread: int) -> bool:
        if piece.actions[0].kind == Kind.RUN:
            return not piece.traffic or self._on_cache_path in (None, task)
        entry = self._awaited(task, piece.actions[0], thread)
        return entry is None or entry.done

    def _perform(self, task: Progress, piece: Piece, thread: int) -> list[Step]:
        forecast, action = self.forecast, piece.actions[0]
        popped = forecast.fifo(action, thread).pop_through(self._awaited(task, action, thread))
        steps = [Step(task.index, action, entry.task) for entry in popped]
        if action.kind == Kind.POP:
            return steps
        if action.kind == Kind.PUSH:
            self._entries[task.index, action] = forecast.push(task.index, piece, thread)
        elif action.kind == Kind.RUN:
            forecast.run(piece, thread)
        else:
            forecast.wait(piece.time)
        return steps + [Step(task.index, each) for each in piece.actions]

    # Fork-joins.

    def _startable(self, task: Progress) -> bool:
        return any(
            each.pieces and self._ready(task, each.pieces[0], each.ring or 0)
            for each in task.subtasks or ()
        )

    def _fork(self) -> None:
        """Keep the threads busy until some task needs the producer, and then let them finish."""
        forecast, fork = self.forecast, dict[int, list[Step]]()
        tasks = sorted((t for t in self._regions if t.subtasks), key=self._policy.priority)
        computing = [task for task in tasks if not isinstance(task.current.stage, Action)]
        lead = next(filter(self._startable, computing), None)
        tasks.sort(key=lambda task: (task in computing, task is not lead))
        while True:
            for task in tasks:
                self._dispatch(task, lead, len(computing) or 1, fork)
            if not forecast.runs and (lead is None or self._producer_needed()):
                break
            forecast.advance()
            for thread in self._holders.keys() - forecast.runs.keys():
                self._holders.pop(thread).threads -= 1
            if lead and self._producer_needed():
                lead = None
            if not (lead or forecast.runs):
                break
        for subtask in (each for task in tasks for each in task.subtasks or ()):
            subtask.thread = None
        self.items.append(fork)
        if any(fork):
            forecast.wait(self._core.fork_time)

    def _dispatch(
        self, task: Progress, lead: Progress | None, sharers: int, fork: dict[int, list[Step]]
    ) -> None:
        """Give idle threads what they may take of this task's stage."""
        threads, holders = self._core.threads, self._holders
        if len(holders) == threads or not (left := [s for s in task.subtasks or () if s.pieces]):
            return
        quota = min(max(self._policy.quota(task, threads, sharers), 1), len(task.current.subtasks))
        hands = min(quota, threads - len(holders) + task.threads)
        share = math.ceil(
            sum(s.pieces[0].cut.units - s.taken for s in left if s.pieces[0].cut) / hands
        )
        allowance = math.inf if task is lead else self._policy.allowance(task, self._room(lead))
        for subtask in sorted(left, key=lambda each: each.thread is None):
            while subtask.pieces and (thread := self._idle_thread(subtask)) is not None:
                piece = subtask.pieces[0]
                if not self._ready(task, piece, thread):
                    break
                if piece.actions[0].kind != Kind.RUN:
                    steps = self._perform(task, subtask.pieces.popleft(), thread)
                elif task.threads < quota and (
                    steps := self._take(task, subtask, thread, share, allowance)
                ):
                    holders[thread] = task
                    task.threads += 1
                else:
                    break
                fork.setdefault(thread, []).extend(steps)

    def _take(
        self, task: Progress, subtask: Subtask, thread: int, share: int, allowance: float
    ) -> list[Step]:
        """Start as much of its next piece as comes nearest to `allowance`, which may be none."""
        piece = subtask.pieces[0]
        units = piece.cut.units if piece.cut else 1
        each = self.forecast.duration(piece) / units
        if max(each, _LEAST_SLICE) > 2 * allowance:
            return []
        if piece.traffic:
            self._on_cache_path = task
        if not piece.cut:
            subtask.thread = thread
            return self._perform(task, subtask.pieces.popleft(), thread)
        most = min(allowance, self._quantum if len(self._regions) > 1 else math.inf)
        wanted = min(max(share, _LEAST_SLICE / (each or 1)), most / (each or 1), units)
        first = subtask.taken
        subtask.taken = stop = min(first + max(round(wanted), 1), units)
        if stop == units:
            subtask.pieces.popleft()
            subtask.taken = 0
        part = (stop - first) / units
        self.forecast.run(Piece((), piece.time * part, piece.traffic * part, 0), thread)
        cut = (piece.cut, first, stop) if part < 1 else None
        return [Step(task.index, action, part=cut) for action in piece.actions]

    def _idle_thread(self, subtask: Subtask) -> int | None:
        own = subtask.thread if subtask.ring is None else subtask.ring
        choices = range(self._core.threads) if own is None else [own]
        return next((thread for thread in choices if thread not in self._holders), None)

    def _room(self, lead: Progress | None) -> float:
        """How long until the join, at the earliest."""
        room, divisible = self.forecast.busy_for(), 0.0
        for subtask in (lead and lead.subtasks) or ():
            if subtask.pieces:
                piece = subtask.pieces[0]
                room = max(room, piece.left)
                if piece.cut and subtask.ring is None:
                    divisible += piece.time * (1 - subtask.taken / piece.cut.units)
        return room + divisible / max(lead.threads if lead else 0, 1)
