"""The steps of a schedule as Hexagon's commands: a launch is a push, and a wait is a pop."""

import contextlib
from collections.abc import Callable

from accelemu.uapi.cmd.packets import Copy
from accelemu.uapi.cmd.tiles import VTCM, Word
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.graph.runlist import Block
from accelemu.umd.graph.schedule import Action, Schedule, Step
from accelemu.umd.graph.spill import Transfer
from accelemu.umd.graph.tracing import Numbering
from accelemu.umd.hexagon.target import on_thread


def emit_steps(
    cb: HexagonBuilder, schedule: Schedule, emit: Callable[[Step], None], spill_area: Word = 0
) -> None:
    """`emit` records an op that runs, or the one push of an op that is launched.

    `spill_area` is the address of `schedule.spill_bytes` of DDR.
    """
    numbering, homes, used = Numbering(schedule), {}, 0
    for transfer in schedule.transfers:
        if transfer.home not in homes:
            homes[transfer.home] = spill_area + used
            used += transfer.home.size
    for step in schedule.steps:
        if step.action != Action.WAIT:
            cb.label(numbering.label(step.op))
        emit_step(cb, step, emit, homes.__getitem__)


def emit_step(
    cb: HexagonBuilder,
    step: Step,
    emit: Callable[[Step], None],
    address: Callable[[Block], Word],
    ring: int = 0,
) -> None:
    """`address` gives that of a plain block, and background transfers use the thread `ring`."""
    action, op, offsets = step
    on_ring = op.resource == "dma" and action != Action.RUN
    with on_thread(cb, ring) if on_ring else contextlib.nullcontext():
        if action == Action.WAIT:
            (cb.dma_pop if on_ring else cb.hmx_pop)()
        elif isinstance(op.work, Transfer):
            block, home, fill = op.work
            here, there = VTCM + offsets[block], address(home)
            dst, source = (here, there) if fill else (there, here)
            cb.dma_push(Copy(dst, source, block.size))
        else:
            emit(step)
