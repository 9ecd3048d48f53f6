"""Writes the packets: a program for each core, and the control code that feeds them."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence

from accelemu.uapi.cmd import aie
from accelemu.uapi.cmd.aie import QUEUE_DEPTH
from accelemu.uapi.cmd.tiles import Tile, Word
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.cmd.values import Register
from accelemu.umd.xdna.dataflow.buffers import CoreBuffers, End
from accelemu.umd.xdna.dataflow.core import Hold, Repeat, Step
from accelemu.umd.xdna.dataflow.data import Index, indexed
from accelemu.umd.xdna.dataflow.placement import Group
from accelemu.umd.xdna.dataflow.staging import Link


def core_program(group: Group, core: Index, buffers: CoreBuffers) -> bytes:
    """Its instances in order. Neighbours that do the same with the same rings become a loop."""
    place = group.place(core)

    def work(index: Index) -> list[tuple[tuple[Step, ...], tuple[End | int, ...]]]:
        return [
            (task.record(index).steps, buffers.bind(place, task, index)) for task in group.tasks
        ]

    runs = [(turns, list(same)) for turns, same in itertools.groupby(group.instances(core), work)]
    writer = _CoreWriter(slot for turns, _ in runs for _, slots in turns for slot in slots)
    for turns, same in runs:
        with writer.loop(len(same)) if len(same) > 1 else contextlib.nullcontext():
            for task, (steps, slots) in zip(group.tasks, turns, strict=True):
                writer.label(task.name if len(same) > 1 else indexed(task.name, same[0]))
                writer.write(steps, slots)
    return bytes(writer)


class _CoreWriter(CommandBuilder):
    def __init__(self, slots: Iterable[End | int]) -> None:
        super().__init__()
        self._cursors: dict[End | int, Word] = {}
        """The address of each local buffer, and of the next buffer at each end of a ring."""
        for slot in dict.fromkeys(slots):
            if isinstance(slot, End):
                ring = slot.ring
                self._cursors[slot] = (
                    self.variable(ring.address) if ring.depth > 1 else ring.address
                )
            else:
                self._cursors[slot] = slot

    def write(self, steps: Sequence[Step], slots: Sequence[End | int]) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                with self.loop(step.times):
                    self.write(step.steps, slots)
            elif isinstance(step, Hold):
                end = slots[step.slot]
                assert isinstance(end, End)
                self.emit(aie.Acquire(end.ring.room if end.puts else end.ring.data))
                self.write(step.steps, slots)
                self.emit(aie.Release(end.ring.data if end.puts else end.ring.room))
                self._advance(end)
            else:
                operands = {
                    name: tile._replace(address=self._cursors[slots[tile.address]])
                    for name, tile in step.command._asdict().items()
                    if isinstance(tile, Tile) and tile.dtype
                }
                with self.source(*step.line) if step.line else contextlib.nullcontext():
                    self.run(step.command._replace(**operands))  # type: ignore[arg-type]

    def _advance(self, end: End) -> None:
        cursor, first, pitch = self._cursors[end], end.ring.address, end.ring.pitch
        if end.ring.depth == 2:
            self.assign(cursor, cursor ^ (first ^ first + pitch))
        elif end.ring.depth > 2:
            self.assign(cursor, (cursor + (pitch - first)) % (pitch * end.ring.depth) + first)


def control_code(groups: list[Group], links: list[Link], ahead: int) -> bytes:
    """Start every link once a round, up to `ahead` rounds early, with a preemption point between.

    Groups with fewer rounds are spread evenly among those of the group with the most, since tasks
    that feed one another have to advance in proportion.
    """
    code = CommandBuilder()
    fed = {group: [link for link in links if link.group is group] for group in groups}
    most = max((math.prod(group.rounds) for group in groups if fed[group]), default=0)
    with code.loop(most) as tick:
        with code.when(tick):
            code.preemption_point()
        for group in filter(fed.get, groups):
            rounds = math.prod(group.rounds)
            with code.scope():
                number = code.variable((tick * rounds + most - 1) // most)
                with code.when(number * most < (tick + 1) * rounds):
                    _start_round(code, group.rounds, number, fed[group], ahead)
    return bytes(code)


def _start_round(
    code: CommandBuilder, rounds: Index, number: Register, links: list[Link], ahead: int
) -> None:
    index = [
        code.let(number // math.prod(rounds[axis + 1 :]) % size) for axis, size in enumerate(rounds)
    ]
    for link in links:
        with code.scope():
            descriptor = code.let(number % QUEUE_DEPTH + link.position * QUEUE_DEPTH)
            address = code.arg(link.argument) + link.offset
            address += sum(at * step for at, step in zip(index, link.steps, strict=True))
            code.emit(aie.DmaWait(link.channel, ahead - 1))
            code.emit(
                aie.Descriptor(link.shim.word, descriptor, 0, 0, 0, address, *link.walk.words)
            )
            code.emit(aie.DmaStart(link.channel, descriptor))
