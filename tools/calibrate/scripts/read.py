"""Ascend's cores read an fp16 matrix in tiles, into UB or as fractals into L1, and do no more."""

from accelemu.tools.machine import Machine
from accelemu.umd import DType, Layout, Tile
from accelemu.umd.ascend import L1, UB, AscendBuilder, CopyPad, Move, TaskType


async def main(
    machine: Machine,
    rows: int,
    columns: int,
    height: int,
    width: int,
    into_l1: bool = False,
    parts: int = 1,
    passes: int = 1,
) -> None:
    """Each of `parts` of the rows is read `passes` times before the next."""
    device, stride = await machine.open_device(), 2 * columns
    cb = AscendBuilder(TaskType.AIC if into_l1 else TaskType.AIV)
    bands = rows // parts // height
    with (
        cb.loop(parts) as part,
        cb.loop(passes),
        cb.loop(cb.block, bands, cb.blocks) as band,
        cb.loop(0, columns, width) as column,
    ):
        at = cb.arg(0) + (part * bands + band) * height * stride + 2 * column
        if into_l1:
            source = Tile(at, DType.F16, stride=stride)
            cb.post(Move(Tile(L1, DType.F16, Layout.NZ), source, height, width))
        else:
            cb.post(CopyPad(UB, at, 2 * width, height, src_gap=stride - 2 * width))
    matrix = await device.buffer(rows * stride + 2 * width)  # A row's last tile is read whole.
    blocks = device.figures["aicore.count"] * (1 if into_l1 else 2)
    await (await device.stream()).run(cb, matrix, blocks=blocks)
