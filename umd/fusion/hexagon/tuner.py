"""The search on Hexagon: tilings for a shared VTCM, and then each strategy's own knobs."""

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from accelemu.uapi.clock import US
from accelemu.uapi.errors import InputError
from accelemu.uapi.sizes import round_up
from accelemu.umd.fusion.hexagon.fused import interleave, on_one_thread
from accelemu.umd.fusion.hexagon.launch_wait import Choices, Layout, prepare
from accelemu.umd.fusion.hexagon.stages import DMA, Action, stages_of
from accelemu.umd.fusion.hexagon.timing import Core, Timed, through_cache, timed
from accelemu.umd.fusion.plan import Plan, Separate
from accelemu.umd.fusion.profile import StageProfile
from accelemu.umd.fusion.task import Task, Tiling
from accelemu.umd.fusion.tuner import Point, Tuner, descend
from accelemu.umd.hexagon.target import REGION_ALIGNMENT

_STARTS = 4
_QUANTA_US = (12, 5, 30)
_WINDOWS = {sys.maxsize: "unlimited window", 8: "window 8", 0: "window 0"}


class HexagonTuner(Tuner):
    def __init__(self, device: Any, *args: Any, **options: Any) -> None:
        super().__init__(device, *args, **options)
        self.core = Core.of(device.figures)
        self._timed: dict[Tiling, Timed] = {}
        self.layout = functools.cache(self._layout_of)

    async def profile(self, task: Task, tiling: Tiling, buffers: Sequence[Any]) -> StageProfile:
        try:
            stages = stages_of(tiling)
        except InputError as error:
            raise InputError(f"{task.name} cannot be fused: {error}") from None
        alone = await Separate([task], [tiling], fences=[0]).measure(self.device, [buffers])
        on_one = None
        if through_cache(alone):
            on_one = await on_one_thread(task, tiling, stages).measure(self.device, [buffers])
        self._timed[tiling] = timed(tiling, stages, self.core, alone, on_one)
        return self._timed[tiling].profile

    def kernel(self, tiling: Tiling) -> Timed:
        """Once it has been profiled."""
        return self._timed[tiling]

    def proposals(self, tasks: Sequence[Task]) -> dict[str, Iterable[Plan]]:
        together = self._side_by_side(tasks)
        return self.separate(tasks) | {
            "launch_wait": self._prepared(tasks, together),
            "forced": self._interleaved(tasks, together),
        }

    def _prepared(self, tasks: Sequence[Task], together: list[tuple[Tiling, ...]]) -> list[Plan]:
        def build(point: Point, whole: bool = False) -> Plan | None:
            choices, tilings = Choices(*point[:4]), point[4:]
            how = f"{tasks[choices.order[0]].name} first, {_WINDOWS[choices.window]}"
            how += _own_rings(tasks, choices.rings)
            kernels = [(self._timed[each], self.layout(each, whole)) for each in tilings]
            return prepare(self.core, tasks, kernels, choices, how)

        orders, rings = [given := tuple(range(len(tasks))), given[::-1]], self._ring_choices(tasks)
        alone = tuple(self.fastest(task.tilings) for task in tasks)
        starts = [(given, 0, rings[0], False, *alone)]
        starts += [(given, sys.maxsize, rings[0], True, *each) for each in (alone, *together)]
        starts += [(o, sys.maxsize, r, True, *together[0]) for o in orders for r in rings]
        knobs: list[Sequence[Any]] = [
            orders,
            list(_WINDOWS),
            rings,
            (False, True),
            *(task.tilings for task in tasks),
        ]
        plans = descend(starts, knobs, build)
        # The gaps between a task's blocks may overflow VTCM, where its layout as a whole cannot.
        return plans or list(filter(None, [build(starts[0], whole=True)]))

    def _interleaved(self, tasks: Sequence[Task], together: list[tuple[Tiling, ...]]) -> list[Plan]:
        def build(point: Point) -> Plan | None:
            rings, policy, quantum, *tilings = point
            if self._fit(together[0]) and not self._fit(tilings):
                return None
            how = f"policy {policy}, slices of {quantum} us{_own_rings(tasks, rings)}"
            kernels = [self._timed[tiling] for tiling in tilings]
            return interleave(
                self.core, tasks, kernels, rings, self.policies[policy](), quantum * US, how
            )

        rings, policies = self._ring_choices(tasks), list(self.policies)
        starts = [(rings[0], policies[0], _QUANTA_US[0], *each) for each in together]
        return descend(
            starts, [rings, policies, _QUANTA_US, *(task.tilings for task in tasks)], build
        )

    def _side_by_side(self, tasks: Sequence[Task]) -> list[tuple[Tiling, ...]]:
        """The quickest few sets of tilings of which any two fit VTCM, or else the smallest set."""

        def within(task: Task, room: float) -> Tiling:
            fitting = [each for each in task.tilings if each.scratch_bytes <= room]
            smallest = min(task.tilings, key=lambda tiling: tiling.scratch_bytes)
            return self.fastest(fitting) if fitting else smallest

        sets = dict.fromkeys(
            tuple(
                tiling
                if other is task
                else within(other, (self.core.vtcm_bytes - _room(tiling)) / others)
                for other in tasks
            )
            for task in tasks
            for tiling in task.tilings
            for others in (max(len(tasks) - 1, 1), 1)
        )
        ranked = sorted(
            filter(self._fit, sets), key=lambda s: sum(self.profiles[t].time for t in s)
        )
        return ranked[:_STARTS] or [tuple(within(task, -1) for task in tasks)]

    def _fit(self, tilings: Sequence[Tiling]) -> bool:
        return sum(sorted(map(_room, tilings))[-2:]) <= self.core.vtcm_bytes

    def _ring_choices(self, tasks: Sequence[Task]) -> list[tuple[int, ...]]:
        """All on the producer's ring; or one task, or all but the first, on rings of their own."""
        last = self.core.threads - 1
        movers = [
            at
            for at, task in enumerate(tasks)
            if any(
                isinstance(each.stage, Action) and each.stage.queue == DMA
                for each in self._timed[task.tilings[0]].stages
            )
        ]
        groups = [[], *([at] for at in movers), movers[1:]]
        return list(
            dict.fromkeys(
                tuple(last - group.index(at) if at in group else 0 for at in range(len(tasks)))
                for group in groups
                if len(group) <= last // 2
            )
        )

    def _layout_of(self, tiling: Tiling, whole: bool = False) -> Layout:
        return Layout([each.stage for each in self._timed[tiling].stages], whole=whole)


def _own_rings(tasks: Sequence[Task], rings: Sequence[int]) -> str:
    own = [task.name for task, ring in zip(tasks, rings, strict=True) if ring]
    return f", own DMA ring for {' and '.join(own)}" * bool(own)


def _room(tiling: Tiling) -> int:
    return round_up(tiling.scratch_bytes, REGION_ALIGNMENT)
