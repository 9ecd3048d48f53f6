"""Hand-built Ascend kernels, as Huawei's examples write them, and a way to run one."""

import numpy as np
import pytest

from accelemu.uapi.cmd.ascend import L0A, L0B, L0C, L1, UB, CopyPad, Fixpipe, Move, Pipe, TaskType
from accelemu.uapi.cmd.packets import Copy, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import NO_TILE, DType, Layout, Tile
from accelemu.umd.cmd.ascend import AscendBuilder

S, V, M, MTE1, MTE2, MTE3, FIX, ALL = Pipe
F16, F32 = DType.F16, DType.F32

A2, A5 = "ascend-a2", "ascend-950"


def on(device, **options):
    """Two AI Cores are enough for most tests, and boot quicker."""
    overrides = {"aicore.count": 2, "recovery.timeout_ms": 5} | options.pop("overrides", {})
    return pytest.mark.accelemu(device, overrides=overrides, **options)


async def run(stream, cb, *arrays, blocks=1):
    """Launch with copies of `arrays`, and return what they then hold."""
    buffers = [await stream.device.upload(array) for array in arrays]
    await stream.run(cb, *buffers, blocks=blocks)
    return [np.array(buffer.array) for buffer in buffers]


def then(cb, source, target, event=0):
    cb.set_flag(source, target, event)
    cb.wait_flag(source, target, event)


def l0a_layout(device):
    return Layout[device.figures["buffers.l0a_layout"]]


def multiply(cb, device, m, n, k, dtype=F16, c=NO_TILE):
    """Arguments 0 and 1 multiplied into L0C, ready for FIX. Returns that tile."""
    a1, b1 = (Tile(L1 + offset, dtype, Layout.NZ) for offset in (0, 1 << 17))
    a0, b0 = Tile(L0A, dtype, l0a_layout(device)), Tile(L0B, dtype, Layout.ZN)
    total = Tile(L0C, DType.I32 if dtype == DType.I8 else F32, Layout.NZ16)
    cb.post(Move(a1, Tile(cb.arg(0), dtype), m, k))
    cb.post(Move(b1, Tile(cb.arg(1), dtype), k, n))
    then(cb, MTE2, MTE1)
    cb.post(Move(a0, a1, m, k))
    cb.post(Move(b0, b1, k, n))
    then(cb, MTE1, M)
    cb.post(Matmul(total, a0, b0, m, n, k, c))
    then(cb, M, FIX)
    return total


def add_kernel(elements, tile, buffers, *, bypass=False):
    """Argument 2 = 0 + 1 in fp16, each block with a run of whole tiles (ASC-26)."""
    cb, size = AscendBuilder(), 2 * tile
    for argument in range(2 * bypass):
        cb.bypass_l2(cb.arg(argument), 2 * elements)
    for slot in range(buffers):
        cb.set_flag(V, MTE2, slot)
        cb.set_flag(MTE3, V, slot)
    tiles = elements // tile
    with cb.loop(cb.block * tiles // cb.blocks, (cb.block + 1) * tiles // cb.blocks) as index:
        slot = cb.let(index % buffers)
        x, y, z = (UB + (3 * slot + i) * size for i in range(3))
        cb.wait_flag(V, MTE2, slot)
        cb.post(Copy(x, cb.arg(0) + index * size, size))
        cb.post(Copy(y, cb.arg(1) + index * size, size))
        then(cb, MTE2, V, slot)
        cb.wait_flag(MTE3, V, slot)
        cb.post(Vector(VectorOp.ADD, Tile(z, F16), 1, tile, Tile(x, F16), Tile(y, F16)))
        cb.set_flag(V, MTE2, slot)
        then(cb, V, MTE3, slot)
        cb.post(Copy(cb.arg(2) + index * size, z, size))
        cb.set_flag(MTE3, V, slot)
    for slot in range(buffers):
        cb.wait_flag(V, MTE2, slot)
        cb.wait_flag(MTE3, V, slot)
    return cb


def read_kernel(rows, columns, tile, *, into_l1=False, parts=1, passes=1):
    """Read an fp16 matrix in whole tiles, each of `parts` of it `passes` times."""
    cb = AscendBuilder(TaskType.AIC if into_l1 else TaskType.AIV)
    height, width = tile
    bands = rows // parts // height
    with (
        cb.loop(parts) as part,
        cb.loop(passes),
        cb.loop(cb.block, bands, cb.blocks) as band,
        cb.loop(0, columns - width + 2, width) as column,
    ):
        at = cb.arg(0) + 2 * ((part * bands + band) * height * columns + column)
        if into_l1:
            cb.post(Move(Tile(L1, F16, Layout.NZ), Tile(at, F16, stride=2 * columns), *tile))
        else:
            cb.post(CopyPad(UB, at, 2 * width, height, src_gap=2 * (columns - width)))
    return cb


def matmul_kernel(device, size, bm, bn, bk, *, free_events=True):
    """Argument 2 = 0 @ 1 for square fp16 matrices, with L1 and L0 double-buffered."""
    cb = AscendBuilder(TaskType.AIC)
    a, b, c = (Tile(cb.arg(i), F16, stride=2 * size) for i in range(3))
    total = Tile(L0C, F32, Layout.NZ16)
    frees = [(M, MTE1, 0), (M, MTE1, 1), (FIX, M, 0)]
    frees += [(MTE1, MTE2, 0), (MTE1, MTE2, 1)] * free_events
    for event in frees:
        cb.set_flag(*event)
    with cb.loop(cb.block, size // bm * (size // bn), cb.blocks) as index:
        band, place = index // (4 * size // bn), index % (4 * size // bn)  # To reuse the L2.
        row, column = cb.let((4 * band + place % 4) * bm), cb.let(place // 4 * bn)
        cb.wait_flag(FIX, M)
        with cb.loop(size // bk) as step:
            slot = cb.let(step % 2)
            a1 = Tile(L1 + slot * (2 * bk * (bm + bn)), F16, Layout.NZ)
            b1 = a1._replace(address=a1.address + 2 * bk * bm)
            a0 = Tile(L0A + slot * (2 * bm * bk), F16, l0a_layout(device))
            b0 = Tile(L0B + slot * (2 * bk * bn), F16, Layout.ZN)
            if free_events:
                cb.wait_flag(MTE1, MTE2, slot)
            cb.post(Move(a1, a.at(row, step * bk), bm, bk))
            cb.post(Move(b1, b.at(step * bk, column), bk, bn))
            then(cb, MTE2, MTE1, slot)
            cb.wait_flag(M, MTE1, slot)
            cb.post(Move(a0, a1, bm, bk))
            cb.post(Move(b0, b1, bk, bn))
            if free_events:
                cb.set_flag(MTE1, MTE2, slot)
            then(cb, MTE1, M, slot)
            with cb.when(step):
                cb.post(Matmul(total, a0, b0, bm, bn, bk, total))
            with cb.otherwise():
                cb.post(Matmul(total, a0, b0, bm, bn, bk))
            cb.set_flag(M, MTE1, slot)
        then(cb, M, FIX)
        cb.post(Fixpipe(c.at(row, column), total, bm, bn))
        cb.set_flag(FIX, M)
    for event in frees:
        cb.wait_flag(*event)
    return cb
