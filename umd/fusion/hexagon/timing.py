"""A tiling's stages with their measured times, cut into the pieces that a scheduler moves about."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from accelemu.uapi.clock import NS, US
from accelemu.uapi.cmd.tiles import SPACE_SHIFT
from accelemu.umd.fusion.hexagon.operands import Cut, cut_of
from accelemu.umd.fusion.hexagon.stages import DMA, HMX, Action, Kind, Stage, actions_of, label_of
from accelemu.umd.fusion.profile import DDR, StageProfile, measured
from accelemu.umd.fusion.recording import Recording
from accelemu.umd.fusion.task import Tiling

_GRAIN = 3 * US
"""A subtask's commands stay together until they take this long. Finer pieces only slow planning."""


@attrs.frozen
class Core:
    """The figures that planning needs. Times are picoseconds, and rates bytes a picosecond."""

    threads: int
    vtcm_bytes: int
    depths: Mapping[str, int]
    """How many entries of each queue may be unpopped."""
    fork_time: float
    dma_latency: float
    stretch: float
    """Of a loop when every thread is running (TIME-3)."""
    ddr_rate: float
    cache_rate: float
    free_stores: float
    """The bytes that HVX can store before each new line costs the write-back of an old one."""

    @classmethod
    def of(cls, figures: Mapping[str, Any]) -> "Core":
        return cls(
            figures["hvx.threads"],
            figures["vtcm.bytes"],
            # The batch's own WAKEUP takes an entry (HMXQ-13).
            {HMX: figures["hmx.queue_capacity"] - 2, DMA: figures["dma.ring_capacity"] - 1},
            (figures["hvx.fork_ns"] + figures["hvx.join_ns"]) * NS,
            figures["dma.start_ns"] * NS,
            1 + figures["hvx.contention"] * (figures["hvx.threads"] - 1),
            figures["ddr.gbps"] / 1000,
            figures["cache.gbps"] / 1000,
            figures["cache.bytes"] if figures["cache.write_allocate"] else math.inf,
        )


class Piece(NamedTuple):
    """A push, a pop, or some commands that run in a row."""

    actions: Sequence[Action]
    time: float
    """That it keeps its thread or HMX busy, not counting waits for DDR."""
    traffic: float
    """Bytes to and from DDR."""
    left: float
    """From its start to the end of its subtask, alone."""
    cut: Cut | None = None
    """If it can be taken a slice at a time."""


@attrs.frozen(eq=False)
class TimedStage:
    stage: Stage
    label: str
    subtasks: Sequence[Sequence[Piece]]
    start: float
    span: float
    """How long it blocked the producer, waits in pops aside."""
    useful_threads: int


@attrs.frozen(eq=False)
class Timed:
    tiling: Tiling
    stages: Sequence[TimedStage]
    profile: StageProfile


class _Ran(NamedTuple):
    """From the job's start."""

    start: int
    end: int
    ddr_bytes: int


def through_cache(alone: Recording) -> bool:
    """Whether several threads of one stage reach DDR, and so may have waited for one another."""
    return any(
        op.ddr_bytes and op.engine.startswith("hvx") and op.engine != "hvx0" for op, _ in alone.ops
    )


def timed(
    tiling: Tiling, stages: Sequence[Stage], core: Core, alone: Recording, on_one: Recording | None
) -> Timed:
    """`on_one` is a run with all the vector work on one thread, if it goes `through_cache`."""
    timer = _Timer(stages, core, alone, on_one)
    result = [timer.stage(stage) for stage in stages]
    return Timed(tiling, result, _profile(result, core, alone))


class _Timer:
    """Takes the stages in order."""

    def __init__(
        self, stages: Sequence[Stage], core: Core, alone: Recording, on_one: Recording | None
    ) -> None:
        self._core = core
        self._ran = _match(stages, alone)
        self._unshared = _match(stages, on_one, one_thread=True) if on_one else self._ran
        self._flushes = deque(end - s.start for s, end in alone.stalls if s.cause == "cache")
        self._now = self._stored = 0

    def stage(self, stage: Stage) -> TimedStage:
        start = self._now
        if isinstance(stage, Action):
            subtasks = [[self._piece(stage)]]
            span = subtasks[0][0].time if stage.kind == Kind.FLUSH else 0
            if stage.awaits in self._ran:
                self._now = max(start, self._ran[stage.awaits].end)
        else:
            subtasks = [self._subtask(each, shared=len(stage) > 1) for each in stage]
            runs = self._runs(action for _, action in actions_of(stage))
            start = min((run.start for run in runs), default=start)
            self._now = max((run.end for run in runs), default=start)
            span = self._now - start
        return TimedStage(stage, label_of(stage), subtasks, start, span, _useful(subtasks, span))

    def _runs(self, actions: Iterable[Action]) -> list[_Ran]:
        return [self._ran[action] for action in actions if action.kind == Kind.RUN]

    def _subtask(self, actions: Sequence[Action], *, shared: bool) -> list[Piece]:
        if shared and (cut := cut_of(actions)):
            _, times, traffic, *_ = zip(*map(self._piece, actions), strict=True)
            return [Piece(actions, sum(times), sum(traffic), 0, cut)]
        pieces: list[Piece] = []
        runs = deque(self._runs(actions))
        pinned = len(runs) < len(actions)  # Its ring keeps it on one thread, and so in order.
        for action in actions:
            new = self._piece(action)._replace(left=runs[-1].end - runs[0].start if runs else 0)
            if action.kind == Kind.RUN:
                runs.popleft()
                new = new._replace(cut=cut_of([action]) if pinned else None)
            if pieces and _joins(last := pieces[-1], new):
                joined = [*last.actions, action]
                pieces[-1] = last._replace(actions=joined, time=last.time + new.time)
            else:
                pieces.append(new)
        return pieces

    def _piece(self, action: Action) -> Piece:
        if action.kind == Kind.FLUSH:
            return Piece([action], self._flushes.popleft() if self._flushes else 0, 0, 0)
        start, end, size = self._ran.get(action, (0, 0, 0))
        if action.kind != Kind.RUN or not size:
            return Piece([action], 0 if action.queue == DMA else end - start, size, 0)
        unshared, evicted = self._unshared[action], 0.0
        if action.command().dst.address >> SPACE_SHIFT == 0:
            self._stored += size
            evicted = min(max(self._stored - self._core.free_stores, 0), size)
        time = min((unshared.end - unshared.start) * self._core.stretch, end - start)
        return Piece([action], time, size + evicted, 0)


def _joins(last: Piece, new: Piece) -> bool:
    runs = last.actions[0].kind == new.actions[0].kind == Kind.RUN
    short = last.time < _GRAIN or new.time < _GRAIN / 4
    return runs and short and not (last.traffic or new.traffic or last.cut or new.cut)


def _useful(subtasks: Sequence[Sequence[Piece]], span: float) -> int:
    """A stage that waits for DDR needs only the threads that it keeps busy on average."""
    pieces = [piece for each in subtasks for piece in each]
    if not (span and any(piece.traffic for piece in pieces)):
        return len(subtasks)
    work = sum(piece.time for piece in pieces)
    return max(min(math.ceil(work / span), len(subtasks)), 1)


def _profile(stages: Sequence[TimedStage], core: Core, alone: Recording) -> StageProfile:
    """A thread that only waits for the cache's path is no demand on HVX, but on that path."""
    pieces = [piece for stage in stages for subtask in stage.subtasks for piece in subtask]
    runs = [piece for piece in pieces if piece.actions[0].kind == Kind.RUN]
    profile = measured(alone, {"hmx": 1, "hvx": core.threads})
    through = sum(piece.traffic for piece in runs)
    evicted = through - sum(span.ddr_bytes for span in profile.spans if span.resource == "hvx")
    doubtful = min(evicted, core.free_stores)  # Stores in flight together may evict this much less.
    demand = {
        **profile.demand,
        "hvx": sum(piece.time for piece in runs) / core.threads,
        "cache": (through - doubtful) / core.cache_rate,
        DDR: (sum(piece.traffic for piece in pieces) - doubtful) / core.ddr_rate,
    }
    return attrs.evolve(profile, demand=demand)


def _match(
    stages: Sequence[Stage], recording: Recording, *, one_thread: bool = False
) -> dict[Action | None, _Ran]:
    """An engine takes its commands in order."""
    by_engine = defaultdict[str, deque[_Ran]](deque)
    origin = recording.start
    for op, end in recording.ops:
        by_engine[op.engine].append(_Ran(op.start - origin, end - origin, op.ddr_bytes))
    matched: dict[Action | None, _Ran] = {}
    for stage in stages:
        for thread, action in actions_of(stage):
            if action.kind == Kind.RUN or (action.kind == Kind.PUSH and not _is_empty(action)):
                unit = action.queue or "hvx"
                engine = unit if unit == HMX else f"{unit}{0 if one_thread else thread}"
                matched[action] = by_engine[engine].popleft()
    return matched


def _is_empty(push: Action) -> bool:
    """Such a transfer reaches no engine (DMAQ-7)."""
    return push.queue == DMA and not ((copy := push.command()).rows and copy.row_bytes)
