"""Carries tensors between DRAM and the cores, by way of the memory tiles.

Cores that want the same shard at the same time share a *feed*: one ring in a memory tile, sent once
and broadcast. A *link* is one shim channel. Shims have few, so a link may serve several feeds in
turn, distributing what it reads or joining what it writes.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import attrs

from accelemu.uapi.cmd import aie
from accelemu.uapi.cmd.aie import MEMORY_ROW, SHIM_ROW, Place
from accelemu.uapi.cmd.tiles import ITEM_BYTES
from accelemu.umd.xdna.dataflow.buffers import CoreBuffers
from accelemu.umd.xdna.dataflow.data import Index, Layout, Shape
from accelemu.umd.xdna.dataflow.graph import Task
from accelemu.umd.xdna.dataflow.placement import Group
from accelemu.umd.xdna.dataflow.resources import MAX_LOOPS, DoesNotFit, TileBudget, Walk

DEPTH = 2
"""Blocks in a feed's ring."""


class Link(NamedTuple):
    """What control code must start on one shim channel in each round of `group`."""

    group: Group
    shim: Place
    channel: int
    position: int
    """Among the channels of its shim, in both directions."""
    argument: int
    offset: int
    steps: Index
    """The bytes that the offset moves for a round along each axis of the grid."""
    walk: Walk


@attrs.define
class _Traffic:
    """One layout as one task uses it."""

    group: Group
    task: Task
    layout: Layout
    puts: bool
    feeds_per_link: int = 1

    @property
    def axes(self) -> list[int]:
        """The axes along which cores have different shards. A link serves feeds of the first."""
        return [
            axis for axis, n in enumerate(self.group.cores) if n > 1 and axis in self.layout.shard
        ]

    @property
    def links(self) -> int:
        return math.prod(self.group.cores[axis] for axis in self.axes) // self.feeds_per_link

    @property
    def steps(self) -> Index:
        shard, strides = self.layout.cut(self.task.grid).shard, self.layout.tensor.matrix.strides
        by_axis = {axis: shard[at] * strides[at] for at, axis in enumerate(self.layout.shard)}
        return tuple(by_axis.get(axis, 0) for axis in range(len(self.task.grid)))

    def dram_walk(self, feeds: int) -> Walk:
        (shard, block, _), strides = (
            self.layout.cut(self.task.grid),
            self.layout.tensor.matrix.strides,
        )
        between = [(feeds, self.steps[axis] * self.group.rounds[axis]) for axis in self.axes[:1]]
        return Walk.of([*self._elements(block, strides), *between, *_pieces(shard, block, strides)])

    def tile_walk(self) -> Walk:
        """Over a block in a memory tile, a tile at a time."""
        _, block, tile = self.layout.cut(self.task.grid)
        strides = tile._replace(shape=block).strides
        return Walk.of([*self._elements(tile.shape, strides), *_pieces(block, tile.shape, strides)])

    def denser(self) -> int | None:
        """The next number of feeds that one link can serve, if there is one."""
        most = self.group.cores[self.axes[0]] if self.axes else 1
        for feeds in range(self.feeds_per_link + 1, Place(0, MEMORY_ROW).capacity.channels + 1):
            if most % feeds == 0 and len(self.dram_walk(feeds).loops) <= MAX_LOOPS:
                return feeds
        return None

    def _elements(self, shape: Shape, strides: Shape) -> list[tuple[int, int]]:
        matrix = self.layout.tensor.matrix
        order = (0, 1) if matrix.column_major else (1, 0)
        return [(ITEM_BYTES[matrix.dtype], 1), *((shape[at], strides[at]) for at in order)]


def _pieces(whole: Shape, piece: Shape, strides: Shape) -> list[tuple[int, int]]:
    return [(whole[at] // piece[at], piece[at] * strides[at]) for at in (1, 0)]


class Staging:
    def __init__(self, traffic: list[_Traffic], cores: CoreBuffers, columns: range, shims: range):
        self.links: list[Link] = []
        self.routes: list[aie.Route] = []
        self.memories = [TileBudget(Place(column, MEMORY_ROW)) for column in columns]
        self._shims = [TileBudget(Place(column, SHIM_ROW)) for column in shims]
        self._cores = cores
        for each in sorted(traffic, key=lambda each: -each.feeds_per_link):
            for feeds in _links(each):
                self._add_link(each, feeds)
        for budget in self.memories:
            budget.check("a memory tile")
        for budget in self._shims:
            budget.check("a shim")
        # In the order that control code starts them: group by group, and reads first.
        self.links.sort(key=lambda link: (link.group.first_core, -(link.position // 2)))

    def _add_link(self, traffic: _Traffic, feeds: list[list[Index]]) -> None:
        group, task, layout, puts = traffic.group, traffic.task, traffic.layout, traffic.puts
        name, size = str(layout), layout.cut(task.grid).tile.size * layout.stage
        memory = min(
            self.memories,
            key=lambda tile: (
                tile.free_channels(sends=puts) < 1
                or tile.free_channels(sends=not puts) < len(feeds),
                tile.used,
            ),
        )
        shim = max(self._shims, key=lambda tile: tile.free_channels(sends=not puts))
        position = len(shim.channels[not puts]) + (0 if puts else shim.capacity.channels)
        channel = shim.channel(name, sends=not puts)
        rings = [memory.ring(name, size, DEPTH) for _ in feeds]
        pairs = [(channel, memory.serve(name, rings, sends=puts))]
        for ring, cores in zip(rings, feeds, strict=True):
            port = memory.serve(name, [ring], sends=not puts, walk=traffic.tile_walk())
            pairs += [(port, self._cores.channels[group.place(at), task, layout]) for at in cores]
        self.routes += [aie.Route(*pair[:: -1 if puts else 1]) for pair in pairs]
        steps, walk = traffic.steps, traffic.dram_walk(len(feeds))
        offset = sum(map(math.prod, zip(feeds[0][0], group.rounds, steps, strict=True)))
        argument = layout.tensor.argument
        self.links.append(Link(group, shim.place, channel, position, argument, offset, steps, walk))


def _links(traffic: _Traffic) -> list[list[list[Index]]]:
    """The cores of each feed of each link."""
    feeds = defaultdict(list)
    for core in traffic.group.all_cores():
        feeds[tuple(core[axis] for axis in reversed(traffic.axes))].append(core)
    ordered, count = [feeds[key] for key in sorted(feeds)], traffic.feeds_per_link
    return [ordered[at : at + count] for at in range(0, len(ordered), count)]


def stage(groups: list[Group], cores: CoreBuffers, columns: range, shims: range) -> Staging:
    """Use as many links as fit, since each adds bandwidth."""
    traffic = [
        _Traffic(group, task, layout, puts)
        for group in groups
        for task in group.tasks
        for layout, puts in task.tensor_ports
    ]
    limit = len(shims) * Place(0, SHIM_ROW).capacity.channels
    while True:
        sides = [[each for each in traffic if each.puts == puts] for puts in (False, True)]
        crowded = [side for side in sides if sum(each.links for each in side) > limit]
        try:
            if crowded:
                names = ", ".join(str(each.layout) for each in crowded[0])
                raise DoesNotFit(f"{names} need more than the shims' {limit} channels")
            return Staging(traffic, cores, columns, shims)
        except DoesNotFit:
            movable = [each for each in (crowded or [traffic])[0] if each.denser()]
            if not movable:
                raise
            widest = max(movable, key=lambda each: each.links)
            widest.feeds_per_link = widest.denser() or 1
