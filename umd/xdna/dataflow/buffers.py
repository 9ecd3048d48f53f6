"""Lays out the cores: a ring for every port, and a route for every stream between two of them."""

import itertools
from collections import defaultdict
from typing import NamedTuple, TypeAlias

from accelemu.uapi.cmd import aie
from accelemu.uapi.cmd.aie import Place
from accelemu.umd.xdna.dataflow.balance import Edge
from accelemu.umd.xdna.dataflow.core import Port
from accelemu.umd.xdna.dataflow.data import Index, Layout, Matrix, Stream
from accelemu.umd.xdna.dataflow.graph import Task
from accelemu.umd.xdna.dataflow.placement import Group
from accelemu.umd.xdna.dataflow.resources import DoesNotFit, Ring, TileBudget


class End(NamedTuple):
    """The end of a ring that a core holds."""

    ring: Ring
    puts: bool


class _Passage(NamedTuple):
    """An edge, with the turns in which its producer and its consumer run."""

    edge: Edge
    put: Index
    get: Index


_Lane: TypeAlias = list[_Passage]
"""FIFOs of one stream that are used one after another, and so can share rings and channels."""


class CoreBuffers:
    def __init__(self, groups: list[Group], edges: list[Edge]) -> None:
        self.budgets: dict[Place, TileBudget] = {}
        self.routes: list[aie.Route] = []
        self.channels: dict[tuple[Place, Task, Layout], int] = {}
        """Where each tensor enters or leaves each core."""
        self._ends: dict[tuple[Place, Task, Port], End] = {}
        self._locals: dict[tuple[Place, Task, int, Matrix], int] = {}
        for group in groups:
            for core in group.all_cores():
                self._lay_out(group, core)
        for (stream, source, target), lanes in _lanes(groups, edges).items():
            for lane in lanes:
                self._connect(stream, source, target, lane)
        for group in groups:
            for core in group.all_cores():
                self.budgets[group.place(core)].check(f"a core of task {group}")

    def bind(self, place: Place, task: Task, index: Index) -> tuple[End | int, ...]:
        """For each slot of that instance's record, its ring or its local buffer's address."""
        return tuple(
            self._ends[place, task, slot]
            if isinstance(slot, Port)
            else self._locals[place, task, number, slot]
            for number, slot in enumerate(task.record(index).slots)
        )

    def _lay_out(self, group: Group, core: Index) -> None:
        place = group.place(core)
        budget = self.budgets[place] = TileBudget(place)
        for task in group.tasks:
            for layout, puts in task.tensor_ports:
                ring = budget.ring(str(layout), layout.cut(task.grid).tile.size, layout.depth)
                self._ends[place, task, Port(layout, puts)] = End(ring, puts)
                self.channels[place, task, layout] = budget.serve(str(layout), [ring], sends=puts)
            for index in itertools.islice(group.instances(core), len(task.records)):
                for number, slot in enumerate(task.record(index).slots):
                    if isinstance(slot, Matrix) and (place, task, number, slot) not in self._locals:
                        address = budget.allocate("a local buffer", slot.size)
                        self._locals[place, task, number, slot] = address

    def _connect(self, stream: Stream, source: Place, target: Place, lane: _Lane) -> None:
        name = str(lane[0].edge.fifo) if len(lane) == 1 else f"stream {stream.name}"
        size, sender, receiver = stream.matrix.size, self.budgets[source], self.budgets[target]
        if source == target:
            out = into = sender.ring(name, size, _chained_depth(stream, lane))
        else:
            out, into = (
                sender.ring(name, size, stream.depth),
                receiver.ring(name, size, stream.depth),
            )
            channels = (
                sender.serve(name, [out], sends=True),
                receiver.serve(name, [into], sends=False),
            )
            self.routes.append(aie.Route(*channels))
        for (fifo, producer, consumer, _), _, _ in lane:
            self._ends[source, producer.task, Port(fifo, puts=True)] = End(out, puts=True)
            self._ends[target, consumer.task, Port(fifo, puts=False)] = End(into, puts=False)


def _lanes(
    groups: list[Group], edges: list[Edge]
) -> dict[tuple[Stream, Place, Place], list[_Lane]]:
    group_of = {task: group for group in groups for task in group.tasks}
    passages = defaultdict(list)
    for edge in edges:
        source, put = group_of[edge.producer.task].locate(edge.producer)
        target, get = group_of[edge.consumer.task].locate(edge.consumer)
        if source == target and get < put:
            raise DoesNotFit(
                f"{edge.consumer} would run before {edge.producer} on their core, but needs "
                f"{edge.fifo} from it"
            )
        passages[edge.fifo.stream, source, target].append(_Passage(edge, put, get))
    found: dict[tuple[Stream, Place, Place], list[_Lane]] = {}
    for key, between in passages.items():
        lanes = found[key] = []
        for passage in sorted(between, key=lambda passage: passage[1:]):
            for lane in lanes:
                if lane[-1].put < passage.put and lane[-1].get < passage.get:
                    lane.append(passage)
                    break
            else:
                lanes.append([passage])
    return found


def _chained_depth(stream: Stream, lane: _Lane) -> int:
    """Within a core a producer ends before its consumer starts, so the ring must hold it all."""
    if all(passage.put == passage.get for passage in lane):
        return stream.depth
    events = [(put, 0, edge.elements) for edge, put, _ in lane]
    events += [(get, 1, -edge.elements) for edge, _, get in lane]
    return max(1, *itertools.accumulate(change for _, _, change in sorted(events)))
