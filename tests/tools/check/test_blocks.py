"""The checker on launches of many blocks, and on a GPU's lanes."""

import numpy as np
import pytest

from accelemu.umd import Copy, DType, GpuBuilder, Tile, Vector, VectorOp, ops
from accelemu.umd.ascend import UB, AscendBuilder, Pipe, vreg

pytestmark = pytest.mark.accelemu(check=True, allow_findings=True)


def kinds(machine):
    return [finding.kind for finding in machine.findings]


@pytest.mark.accelemu("gpu", overrides={"gpu.compute_units": 1})
@pytest.mark.parametrize("fixed", [False, True])
async def test_a_workgroup_counts_on_the_shared_memory_of_the_last(machine, device, stream, fixed):
    cb = GpuBuilder(1024, shared_bytes=128)
    with cb.lanes(32) as lane:
        with cb.when(cb.block < 1 + fixed):
            cb.store(cb.shared + 4 * lane, 7)
        cb.store(cb.arg(0) + 4 * (32 * cb.block + lane), cb.load(cb.shared + 4 * lane))
    out = await device.buffer(64, np.int32)
    await stream.run(cb, out, blocks=2)
    assert (out.array == 7).all()
    assert kinds(machine) == ["unwritten-read"] * (not fixed)


@pytest.mark.accelemu("ascend-a2")
@pytest.mark.parametrize("fixed", [False, True])
async def test_a_block_counts_on_the_ub_of_the_last(machine, device, stream, fixed):
    cb, cores = AscendBuilder(), 48
    with cb.when(cb.block < cores + fixed):
        cb.post(Copy(UB, cb.arg(0), 32))
    cb.set_flag(Pipe.MTE2, Pipe.MTE3)
    cb.wait_flag(Pipe.MTE2, Pipe.MTE3)
    cb.post(Copy(cb.arg(1) + 32 * cb.block, UB, 32))
    table, out = await device.upload(np.full(8, 7, np.int32)), await device.buffer(392, np.int32)
    await stream.run(cb, table, out, blocks=cores + 1)
    assert (out.array == 7).all()
    assert kinds(machine) == ["unwritten-read"] * (not fixed)


@pytest.mark.accelemu("gpu")
@pytest.mark.parametrize(("step", "expected"), [(6, ["misaligned"]), (8, [])])
async def test_any_lane_can_be_misaligned(machine, device, stream, step, expected):
    cb = GpuBuilder(32)
    with cb.lanes() as lane:
        cb.store(cb.arg(0) + step * lane, lane)
    await stream.run(cb, await device.buffer(64, np.int32))
    assert kinds(machine) == expected


@pytest.mark.accelemu(each=["ascend-a2", "gpu", "xdna-npu4", "systolic"])
async def test_a_stop_at_a_compiled_product_shows_its_cores_operands(machine, device, rng):
    a = rng.integers(-3, 3, (64, 32)).astype(np.float16)
    stop = machine.stop_at(op="matmul", hit=2)
    await ops.matmul(a, a[:32]).run(device, BM=16, BN=32, BK=32)
    dst, left, right, m, n, k = stop.command[:6]
    rows = stop.read(left, m, k)
    assert any(np.array_equal(rows, part) for part in np.split(a, 4))
    assert np.array_equal(stop.read(right, k, n), a[:32])
    assert np.array_equal(stop.read(dst, m, n), rows @ a[:32])


@pytest.mark.accelemu("ascend-950")
async def test_a_stop_inside_a_vector_function(machine, device, stream):
    cb, x = AscendBuilder(), Tile(UB, DType.F32)
    cb.post(Vector(VectorOp.FILL, x, 1, 64, scalar=3))
    with cb.vector_function():
        cb.post(Vector(VectorOp.ADD, held := Tile(vreg(0), DType.F32), 1, 64, x, x))
        cb.post(Vector(VectorOp.MUL, x, 1, 64, held, held))
    stop = machine.stop_at(op="mul")
    await stream.run(cb)
    assert (stop.read(x, 1, 64) == 36).all()
