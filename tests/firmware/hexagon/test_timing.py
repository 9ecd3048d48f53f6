"""The engines' rates, measured through the whole stack, against the published ones."""

import pytest

from accelemu.umd import VTCM, Copy, DType, HexagonBuilder, Layout, Matmul, Tile, Vector, VectorOp

MIB = 1 << 20


def gbps(size, picoseconds):
    return size / picoseconds * 1000


def product(m, n, k, types=(DType.F16, DType.F16, DType.F16)):
    layouts = (Layout.HMX, Layout.HMX, Layout.HMX_WEIGHT)
    return Matmul(*map(Tile, (VTCM, VTCM + 2 * MIB, VTCM + 4 * MIB), types, layouts), m, n, k)


def on(device, *values):
    return pytest.param(*values, marks=pytest.mark.accelemu(device, timing_only=True))


INT8 = (DType.I32, DType.U8, DType.I8)


@pytest.mark.parametrize(
    ("command", "cycles_per_tile"),
    [
        on("hexagon-v79", product(128, 256, 2048), 8.35),
        on("hexagon-v73", product(128, 256, 2048), 16.34),
        on("hexagon-v75", product(1024, 1024, 1024), 65_536 * 1944e6 / 12.03e12),
        on("hexagon-v79", product(128, 64, 2048, INT8), 2.17),
        on("hexagon-v79", product(128, 32, 2048, INT8), 3.42),
    ],
)
async def test_hmx_rates(device, stream, recorder, command, cycles_per_tile):
    cb = HexagonBuilder()
    cb.hmx_push(command)
    await stream.run(cb)
    cycles = recorder.span("hmx") * device.figures["dsp.clock_mhz"] / 1e6
    tiles = command.m * command.n * command.k / 32**3
    assert cycles / tiles == pytest.approx(cycles_per_tile, rel=0.002)


@pytest.mark.accelemu(timing_only=True)
@pytest.mark.parametrize(
    ("readers", "with_hmx", "measured"),
    [(1, False, 135.17), (6, False, 810.95), (1, True, 74.0), (6, True, 491.91)],
)
async def test_hmx_slows_readers_of_vtcm_and_is_not_slowed(
    stream, recorder, readers, with_hmx, measured
):
    """TIME-1"""
    cb = HexagonBuilder()
    cb.hmx_flush()
    if with_hmx:
        cb.hmx_push(product(1024, 1024, 1024))
        cb.delay(2e-6)
    with cb.fork(readers):
        source = Tile(VTCM + 6 * MIB, DType.F16)
        cb.run(Vector(VectorOp.ROW_MAX, source, 1, MIB, source))
    await stream.run(cb)
    assert gbps(readers * 2 * MIB, recorder.span("hvx")) == pytest.approx(measured, rel=0.08)
    if with_hmx:
        assert recorder.span("hmx") == pytest.approx(1024 * (32 * 8 + 22.4) / 2112 * 1e6)


@pytest.mark.accelemu(timing_only=True)
async def test_arithmetic_bound_work_loses_nothing_to_hmx(stream, recorder):
    """TIME-1"""
    cb, data = HexagonBuilder(), Tile(VTCM + 6 * MIB, DType.F16)
    cb.hmx_push(product(1024, 1024, 1024))
    cb.delay(3e-6)
    cb.run(Vector(VectorOp.EXP, data, 4096, 64, data))
    await stream.run(cb)
    assert recorder.span("hvx") * 2112 / 1e6 / 4096 == pytest.approx(20.4, rel=0.01)


@pytest.mark.accelemu(timing_only=True, overrides={"ddr.contended_ratio": 0.9})
@pytest.mark.parametrize(
    ("rings", "cached", "loaders", "measured"),
    [
        (1, False, 0, 63.3),
        (3, False, 0, 57),
        (6, False, 0, 57),
        (1, True, 0, 37.61),
        (0, False, 1, 26),
        (0, False, 6, 37),
        (1, False, 1, 60.5),
    ],
)
async def test_ddr_is_one_pool(device, stream, recorder, rings, cached, loaders, measured):
    """TIME-2, on the phone whose memory lost a tenth under contention."""
    cb, size = HexagonBuilder(), 4 * MIB
    with cb.fork(max(rings, loaders)) as thread:
        with cb.when(thread < rings):
            cb.dma_push(Copy(VTCM, cb.arg(0), size), cached=cached)
        with cb.when(thread < loaders):
            # Beside DMA, as much as it can take in the same time.
            cb.run(Copy(VTCM, cb.arg(0), size * 26 // 63 if rings else size))
        cb.dma_flush()
    await stream.run(cb, await device.buffer(size))
    moved = sum(op.ddr_bytes for _, _, op in recorder.ops())
    assert gbps(moved, recorder.span()) == pytest.approx(measured, rel=0.02)


@pytest.mark.accelemu(timing_only=True)
async def test_short_rows_cost_20_cycles_each(device, stream, recorder):
    cb = HexagonBuilder()
    cb.dma_push(Copy(VTCM, cb.arg(0), 4, 50_000, src_stride=8))
    await stream.run(cb, await device.buffer(MIB))
    assert recorder.span() * 2112 / 1e6 / 50_000 == pytest.approx(20, rel=0.01)


@pytest.mark.accelemu(timing_only=True)
async def test_threads_share_issue_slots(stream, recorder):
    """TIME-3: six take half as long again as one over all but the first packet of a vector."""
    cb, data = HexagonBuilder(), Tile(VTCM, DType.F16)
    with cb.fork(6):
        cb.run(Vector(VectorOp.EXP, data, 4096, 64, data))
    await stream.run(cb)
    assert recorder.span("hvx") * 2112 / 1e6 / 4096 == pytest.approx(2 + 18.4 * 1.5, rel=0.01)


@pytest.mark.accelemu(timing_only=True)
@pytest.mark.parametrize(("size", "moved"), [(MIB, MIB), (8 * MIB, 15 * MIB)])
async def test_stores_read_their_lines_and_evict_others(device, stream, recorder, size, moved):
    cb = HexagonBuilder()
    with cb.fork(4) as thread:
        cb.run(Copy(cb.arg(0) + thread * (size // 4), VTCM, size // 4))
    await stream.run(cb, await device.buffer(size))
    assert gbps(moved, recorder.span("hvx")) == pytest.approx(37.61, rel=0.02)
