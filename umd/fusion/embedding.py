"""A compiled kernel inside another buffer, on families whose cores each run a control stream."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.tiles import Word
from accelemu.uapi.structs import abi
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.cmd.values import Register
from accelemu.umd.fusion.plan import bound
from accelemu.umd.fusion.task import Task, Tiling

SAVED, _INDEX = (Register(abi.ACCELEMU_REG_ARG0 - back) for back in (1, 2))
"""No builder gives these out, so they outlast an embedded kernel."""


def enter(
    cb: CommandBuilder, task: Task, tiling: Tiling, buffers: Sequence[Any], block: Word, blocks: int
) -> None:
    """Set the registers as its own launch would, for that block."""
    cb.label(f"{task.name}/")
    cb.assign(cb.block, block)
    cb.assign(cb.blocks, blocks)
    for index, argument in enumerate(bound(tiling, buffers)):
        cb.assign(cb.arg(index), argument if isinstance(argument, int) else argument.address)


@contextlib.contextmanager
def blocks_from(cb: CommandBuilder, first: Word, stop: int, step: int) -> Iterator[Register]:
    """`cb.loop`, with an index that an embedded kernel leaves alone."""
    cb.emit(packets.Loop(_INDEX.number, first, stop, step))
    yield _INDEX
    cb.emit(packets.End())
