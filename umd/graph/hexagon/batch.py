"""A schedule as one command buffer, in which ops that are alike share their code.

The command stream has no call. So the batch is a loop: each trip finds, by bisection, the next
stretch of steps, which ends by setting parameters, and then the subroutine that takes them. A
buffer's size thus follows the kinds of node, and only a few packets are added for each node.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from accelemu.uapi.cmd.packets import Copy
from accelemu.uapi.cmd.tiles import VTCM, Word
from accelemu.umd.graph.hexagon.kernels import BatchBuilder, KernelRoutine
from accelemu.umd.graph.runlist import Block
from accelemu.umd.graph.schedule import Action, Op, Schedule, Step
from accelemu.umd.graph.spill import Transfer
from accelemu.umd.graph.tracing import Numbering
from accelemu.umd.hexagon.threads import on_thread


class Address(NamedTuple):
    block: Block
    offset: int = 0


class Call(NamedTuple):
    """The work of an op on Hexagon."""

    routine: Callable[..., None]
    """Records the work, given the builder and a word for each argument. Equal ones share code."""
    arguments: Sequence[Any]
    """Addresses, numbers, and functions of the run's integers."""


def emit_batch(
    schedule: Schedule,
    numbering: Numbering,
    address: Callable[[Block], int],
    integers: Sequence[str],
    spare_ring: int,
) -> bytes:
    """`address` gives that of a plain block, and the job's launch arguments are `integers`."""
    cb, displaced = BatchBuilder(), _beside_kernels(schedule.steps)
    given: Mapping[str, Word] = {name: cb.arg(index) for index, name in enumerate(integers)}
    stretches: list[list[Step]] = [[]]
    counts: dict[Callable[..., None], int] = {}
    for step in schedule.steps:
        stretches[-1].append(step)
        if step.action == Action.RUN:
            counts[step.op.work.routine] = len(step.op.work.arguments)
            stretches.append([])
    routines = list(counts)
    numbers = {routine: number for number, routine in enumerate(routines)}
    parameters = [cb.variable() for _ in range(max(counts.values(), default=0))]
    callee = cb.variable()

    def word(argument: Any, step: Step) -> Word:
        if not isinstance(argument, Address):
            return argument(given) if callable(argument) else argument
        block, offset = argument
        return offset + (VTCM + step.addresses[block] if block.tcm else address(block))

    def emit(step: Step) -> None:
        """A launch is a push, and a wait is a pop."""
        action, op, _ = step
        if action == Action.WAIT:
            (cb.dma_pop if op.resource == "dma" else cb.hmx_pop)()
            return
        cb.label(numbering.label(op))
        routine, arguments = _copy(op) if isinstance(op.work, Transfer) else op.work
        words = [word(argument, step) for argument in arguments]
        if action == Action.LAUNCH:
            routine(cb, *words)
            return
        for register, value in zip((callee, *parameters), (numbers[routine], *words), strict=False):
            cb.assign(register, value)

    def stretch(index: int) -> None:
        for aside, steps in itertools.groupby(stretches[index], lambda step: step.op in displaced):
            with on_thread(cb, spare_ring if aside else 0):
                for step in steps:
                    emit(step)

    def subroutine(number: int) -> None:
        routines[number](cb, *parameters[: counts[routines[number]]])

    cb.require(VTCM, schedule.peak)
    if routines:
        with cb.loop(len(stretches) - 1) as index:
            cb.switch(index, range(len(stretches) - 1), stretch)
            cb.switch(callee, range(len(routines)), subroutine)
    stretch(-1)
    return bytes(cb)


def _copy(op: Op) -> Call:
    """The work of a spill or a fill."""
    (source,), (dst,) = op.reads, op.writes
    arguments = [Address(dst), Address(source), source.size]
    return Call(lambda cb, *words: cb.dma_push(Copy(*words)), arguments)


def _beside_kernels(steps: Sequence[Step]) -> set[Op]:
    """The transfers that are in flight while a kernel runs.

    A kernel pops the main thread's ring by count, so these go on another thread's, at the price of
    a fork for each run of pushes and pops (DMAQ-1).
    """
    found: set[Op] = set()
    in_flight: set[Op] = set()
    for action, op, _ in steps:
        if op.resource == "dma":
            in_flight ^= {op}
        elif action == Action.RUN and isinstance(op.work.routine, KernelRoutine):
            found |= in_flight
    return found
