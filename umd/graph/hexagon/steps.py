"""The steps of a schedule as Hexagon's commands: a launch is a push, and a wait is a pop."""

from collections.abc import Callable

from accelemu.uapi.cmd.packets import Copy
from accelemu.uapi.cmd.tiles import VTCM, Word
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.graph.runlist import Block
from accelemu.umd.graph.schedule import Action, Schedule, Step
from accelemu.umd.graph.spill import Transfer
from accelemu.umd.graph.tracing import Numbering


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
        emit_step(cb, step, numbering, emit, homes.__getitem__)


def emit_step(
    cb: HexagonBuilder,
    step: Step,
    numbering: Numbering,
    emit: Callable[[Step], None],
    address: Callable[[Block], Word],
) -> None:
    """`address` gives that of a plain block."""
    action, op, offsets = step
    if action == Action.WAIT:
        (cb.dma_pop if op.resource == "dma" else cb.hmx_pop)()
        return
    cb.label(numbering.label(op))
    if isinstance(op.work, Transfer):
        block, home, fill = op.work
        here, there = VTCM + offsets[block], address(home)
        dst, source = (here, there) if fill else (there, here)
        cb.dma_push(Copy(dst, source, block.size))
    else:
        emit(step)
