"""Whether a mapping runs to its end, found by playing it through without time or values.

Sharing couples tasks that the graph left independent: cores on one link or one broadcast must keep
in step, and so must all that the control code feeds. So a sound graph can deadlock under one
mapping and not under another. Every lock has one taker, which makes the outcome independent of
timing, and a single play decides it.
"""

import itertools
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from accelemu.umd.xdna.dataflow.balance import Edge
from accelemu.umd.xdna.dataflow.buffers import CoreBuffers, End
from accelemu.umd.xdna.dataflow.core import Hold, Port, Repeat, Step
from accelemu.umd.xdna.dataflow.data import Index, Matrix
from accelemu.umd.xdna.dataflow.graph import Graph, indices
from accelemu.umd.xdna.dataflow.placement import Group
from accelemu.umd.xdna.dataflow.resources import Ring
from accelemu.umd.xdna.dataflow.staging import Staging

_Process: TypeAlias = Iterator[tuple[End, bool]]
"""Yields (end, True) to wait for a buffer at that end of a ring, and (end, False) to pass it on."""


def completes(groups: list[Group], cores: CoreBuffers, staging: Staging, ahead: int) -> bool:
    queues = {link.channel: Ring(0, 0, link.walk.size, ahead, 0, 0) for link in staging.links}
    served = {channel: [End(queue, puts=False)] for channel, queue in queues.items()}
    for budget in (*cores.budgets.values(), *staging.memories):
        for channel, (rings, sends) in budget.served.items():
            served[channel] = [End(ring, puts=not sends) for ring in rings]
    targets = defaultdict(list)
    for route in (*cores.routes, *staging.routes):
        targets[route.source].append(route.target)
    finite = [_core(group, core, cores) for group in groups for core in group.all_cores()]
    finite.append(_control(staging, queues))
    endless = [_stream([served[at] for at in (key, *others)]) for key, others in targets.items()]
    return _play([*finite, *endless]) == len(finite)


def is_sound(graph: Graph, edges: list[Edge]) -> bool:
    """Whether it would complete with a core for every instance, and tensors always at hand."""
    rings: dict[object, Ring] = {
        fifo: Ring(0, 0, 0, fifo.stream.depth * (1 if producer == consumer else 2), 0, 0)
        for fifo, producer, consumer, _ in edges
    }
    records = [task.record(index) for task in graph.tasks for index in indices(task.grid)]

    def bind(slot: Port | Matrix) -> End | int:
        if isinstance(slot, Port) and slot.source in rings:
            return End(rings[slot.source], slot.puts)
        return End(Ring(0, 0, 0, sys.maxsize, 0, 0), puts=True)

    processes = [_steps(steps, list(map(bind, slots))) for steps, slots, _ in records]
    return _play(processes) == len(records)


def _play(runnable: list[_Process]) -> int:
    """How many of the processes end."""
    taken: Counter[End] = Counter()
    passed: Counter[End] = Counter()
    waiting: dict[End, _Process] = {}
    ended = 0
    while runnable:
        process = runnable.pop()
        for end, takes in process:
            ring, puts = end
            other = End(ring, not puts)
            if takes:
                taken[end] += 1
                if taken[end] > passed[other] + (ring.depth if puts else 0):
                    waiting[end] = process
                    break
            else:
                passed[end] += 1
                if other in waiting:
                    runnable.append(waiting.pop(other))
        else:
            ended += 1
    return ended


def _core(group: Group, core: Index, cores: CoreBuffers) -> _Process:
    for index in group.instances(core):
        for task in group.tasks:
            yield from _steps(task.record(index).steps, cores.bind(group.place(core), task, index))


def _steps(steps: Sequence[Step], slots: Sequence[End | int]) -> _Process:
    for step in steps:
        if isinstance(step, Repeat) and _holds_anything(step.steps):
            for _ in range(step.times):
                yield from _steps(step.steps, slots)
        elif isinstance(step, Hold):
            end = slots[step.slot]
            assert isinstance(end, End)
            yield end, True
            yield from _steps(step.steps, slots)
            yield end, False


def _holds_anything(steps: Sequence[Step]) -> bool:
    return any(
        isinstance(step, Hold) or (isinstance(step, Repeat) and _holds_anything(step.steps))
        for step in steps
    )


def _control(staging: Staging, queues: dict[int, Ring]) -> _Process:
    """In the order of `codegen.control_code`."""
    rounds = [(link.channel, math.prod(link.group.rounds)) for link in staging.links]
    most = max((count for _, count in rounds), default=0)
    for tick, (channel, count) in itertools.product(range(most), rounds):
        if -(-tick * count // most) * most < (tick + 1) * count:
            yield End(queues[channel], puts=True), True
            yield End(queues[channel], puts=True), False


def _stream(channels: list[list[End]]) -> _Process:
    """Each channel serves its ends in turn, and all of them move together."""
    turns = [itertools.cycle(ends) for ends in channels]
    held, left = [ends[0] for ends in channels], [0] * len(channels)
    while True:
        for at, turn in enumerate(turns):
            if not left[at]:
                held[at] = next(turn)
                left[at] = held[at].ring.size
                yield held[at], True
        moved = min(left)
        for at, end in enumerate(held):
            left[at] -= moved
            if not left[at]:
                yield end, False
