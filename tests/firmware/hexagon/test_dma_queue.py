"""DMAQ and CACHE rules."""

import numpy as np
import pytest

from accelemu.uapi.trace.engine import Misuse, Stall
from accelemu.umd import (
    VTCM,
    Copy,
    DType,
    HexagonBuilder,
    JobError,
    Layout,
    Matmul,
    Tile,
    Vector,
    VectorOp,
)


async def run_op(machine, stream, op, *args):
    cb = HexagonBuilder()
    cb.call(machine.register_op(op), *map(cb.arg, range(len(args))))
    await stream.run(cb, *args)


async def test_the_ring_is_full_of_unpopped_entries_even_finished_ones(machine, device, stream):
    """DMAQ-1, DMAQ-2, DMAQ-6, DMAQ-7"""
    seen = []

    async def op(htp, source):
        ring = htp.dma_queue
        seen.append(await ring.pop())
        seen.append(sum(ring.push(Copy(VTCM + i, source, i % 2)) for i in range(300)))
        await htp.spend(1e6)
        seen.append(ring.push(Copy(VTCM, source, 1)))
        seen.extend([await ring.pop(), ring.pop_nowait(), ring.depth])
        await ring.flush()
        seen.append(ring.depth)

    source = await device.buffer(1)
    await run_op(machine, stream, op, source)
    at = source.address
    assert seen == [(0, 0), 255, False, (VTCM, at), (VTCM + 1, at), 253, 0]


async def test_a_strided_copy_leaves_the_gaps(device, stream, rng):
    """DMAQ-3"""
    source = await device.upload(rng.integers(1, 256, (5, 16), np.uint8))
    target, cb = await device.buffer((5, 10)), HexagonBuilder()
    cb.dma_push(Copy(cb.arg(0), cb.arg(1) + 3, 7, 5, dst_stride=10, src_stride=16))
    cb.dma_pop()
    await stream.run(cb, target, source)
    assert (target.array[:, :7] == source.array[:, 3:10]).all()
    assert not target.array[:, 7:].any()


async def test_pop_nowait_retires_a_transfer_that_has_not_landed(device, stream):
    """DMAQ-6"""
    source, seen = await device.upload(np.full(1 << 18, 7, np.int32)), await device.buffer(2, "i4")
    cb = HexagonBuilder()
    cb.store(VTCM, 0)
    cb.dma_push(Copy(VTCM, cb.arg(0), 1 << 20))
    cb.dma_pop_nowait()
    cb.dma_pop()
    cb.store(cb.arg(1), cb.load(VTCM))
    cb.delay(1e-3)
    cb.store(cb.arg(1) + 4, cb.load(VTCM))
    await stream.run(cb, source, seen)
    assert seen.array.tolist() == [0, 7]


async def test_oversize_fields_are_truncated_from_v75(device, stream, recorder):
    """DMAQ-4"""
    source = await device.upload(np.ones((1 << 16) + 3, np.uint8))
    target, cb = await device.buffer(source.array.shape), HexagonBuilder()
    cb.dma_push(Copy(cb.arg(0), cb.arg(1), 1, (1 << 16) + 3))
    await stream.run(cb, target, source)
    assert target.array.sum() == 3
    assert [event.kind for _, event in recorder.of(Misuse)] == ["truncated-transfer"]


@pytest.mark.parametrize(
    "old",
    [
        pytest.param(name == "v73", marks=pytest.mark.accelemu(f"hexagon-{name}"))
        for name in ("v73", "v75")
    ],
)
async def test_before_v75_an_oversize_stride_eats_completions(machine, device, stream, rng, old):
    """DMAQ-5, as in BUG-2."""
    stride, seen = 69_632, []

    async def op(htp, source, target):
        htp.dma_queue.push(Copy(VTCM, source, 1 << 17))  # Contiguous, so one descriptor will do.
        htp.dma_queue.push(Copy(target, source, 128, 4, src_stride=stride))
        seen.extend([await htp.dma_queue.pop(), await htp.dma_queue.pop()])

    source = await device.upload(rng.integers(0, 256, (4, stride), np.uint8))
    target = await device.buffer((4, 128))
    await run_op(machine, stream, op, source, target)
    last_row = (target.address + 3 * 128, source.address + 3 * stride)
    both = [(VTCM, source.address), (target.address, source.address)]
    assert seen == ([last_row, (0, 0)] if old else both)
    assert (target.array == source.array[:, :128]).all()


async def test_dma_cannot_reach_past_4_gib(device, stream):
    """DMAQ-10"""
    buffer, cb = await device.buffer(4096), HexagonBuilder()
    await device.bind(bo_handle=buffer.handle, va=1 << 32, size=4096)
    cb.dma_push(Copy(VTCM, 1 << 32, 16))
    with pytest.raises(JobError, match="32 bits"):
        await stream.run(cb)


def fill(address, value, count=1024):
    return Vector(VectorOp.FILL, Tile(address, DType.I32), 1, count, scalar=value)


@pytest.mark.parametrize(
    ("remedy", "expected"), [(None, 1), ("other range", 1), ("flush", 2), ("cached", 2)]
)
async def test_bypassing_dma_misses_dirty_lines(device, stream, remedy, expected):
    """DMAQ-8, DMAQ-9, CACHE-1, CACHE-2, as in BUG-3."""
    data, copied = await device.upload(np.ones(2048, np.int32)), await device.buffer(1024, np.int32)
    cb = HexagonBuilder()
    cb.run(fill(cb.arg(0), 2))
    if remedy in ("flush", "other range"):
        cb.cache_flush(cb.arg(0) + 4096 * (remedy != "flush"), 4096)
    cb.dma_push(Copy(VTCM, cb.arg(0), 4096), cached=remedy == "cached")
    cb.dma_push(Copy(cb.arg(1), VTCM, 4096))
    cb.dma_flush()
    await stream.run(cb, data, copied)
    assert set(copied.array) == {expected}
    assert set(data.array[:1024]) == {2}  # The end of the batch wrote it back.


@pytest.mark.parametrize("flush", [False, True])
async def test_hvx_reads_stale_lines_after_bypassing_dma(device, stream, flush):
    """DMAQ-9"""
    data, seen = await device.upload(np.ones(1024, np.int32)), await device.buffer(1024, np.int32)
    cb = HexagonBuilder()
    cb.run(Copy(VTCM + 4096, cb.arg(0), 2048))
    cb.run(fill(VTCM, 2))
    cb.dma_push(Copy(cb.arg(0), VTCM, 4096))
    cb.dma_pop()
    if flush:
        cb.cache_flush()
    cb.run(Copy(cb.arg(1), cb.arg(0), 4096))
    await stream.run(cb, data, seen)
    assert seen.array.tolist() == [2 if flush else 1] * 512 + [2] * 512


@pytest.mark.accelemu(overrides={"cache.bytes": 600})
async def test_cached_accesses_always_see_the_latest_cached_write(device, stream, rng):
    """Random strided copies through a cache that keeps overflowing, against plain numpy."""
    model = rng.integers(0, 256, 2048, np.uint8)
    memory, cb = await device.upload(model), HexagonBuilder()
    for _ in range(300):
        size, rows = (int(n) for n in rng.integers(1, 28, 2))
        dst, src, dst_stride, src_stride = (
            int(n) for n in rng.integers([0, 0, size, 1], [900, 900, 40, 40])
        )
        cb.run(Copy(cb.arg(0) + dst, cb.arg(0) + src, size, rows, dst_stride, src_stride))
        grid = np.arange(rows)[:, None], np.arange(size)
        model[dst + grid[0] * dst_stride + grid[1]] = model[src + grid[0] * src_stride + grid[1]]
        if rng.random() < 0.1:
            cb.cache_flush(cb.arg(0) + dst, 10)
    await stream.run(cb, memory)
    assert (memory.array == model).all()


@pytest.mark.parametrize(("size", "threads"), [(2048, 1), (1 << 19, 6)])
async def test_a_flush_takes_a_cycle_for_16_dirty_bytes(device, stream, recorder, size, threads):
    """CACHE-2"""
    cb = HexagonBuilder()
    cb.run(fill(cb.arg(0), 1, size // 4))
    cb.cache_flush(cb.arg(0), size)
    await stream.run(cb, await device.buffer(size))
    [time] = [end - stall.start for end, stall in recorder.of(Stall) if stall.cause == "cache"]
    assert time == pytest.approx(size / 16 / threads / 2112e6 * 1e12, abs=1)


@pytest.mark.parametrize(("writer_first", "expected"), [(True, 1), (False, 2)])
async def test_a_reader_with_no_wait_gets_the_bytes_it_did_not_want(
    device, stream, writer_first, expected
):
    """A short transfer ends during a long HMX job that reads its target, pushed before or after."""
    twos, out = await device.upload(np.full(1024, 2), "f2"), await device.buffer((32, 32), "f4")
    a, b, c = (Tile(VTCM + (n << 20), DType.F16, Layout.HMX) for n in range(3))
    b, cb = b._replace(layout=Layout.HMX_WEIGHT), HexagonBuilder()
    cb.run(Vector(VectorOp.FILL, a, 32, 16384, scalar=1))
    cb.run(Vector(VectorOp.FILL, b, 16384, 32))
    cb.run(Vector(VectorOp.FILL, b, 32, 32, scalar=1 / 32))
    cb.hmx_flush()
    pushes = [
        lambda: cb.dma_push(Copy(a.address, cb.arg(0), 2048, 1)),
        lambda: cb.hmx_push(Matmul(c, a, b, 32, 32, 16384)),
    ]
    cb.dma_push(Copy(VTCM + (3 << 20), VTCM + (4 << 20), 1 << 16))  # Until HMX has started.
    for push in pushes if writer_first else reversed(pushes):
        push()
    cb.hmx_pop()
    cb.run(Vector(VectorOp.MOVE, Tile(cb.arg(1), DType.F32), 32, 32, c))
    await stream.run(cb, twos, out)
    assert set(out.array.ravel()) == {expected}
