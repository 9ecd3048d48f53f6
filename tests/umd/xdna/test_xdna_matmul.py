"""The matmul graph: its values against numpy, and its times against published measurements."""

import ml_dtypes
import numpy as np
import pytest

from accelemu.tools.machine import open_machine
from accelemu.uapi import InputError
from accelemu.uapi.trace.engine import EngineOp
from accelemu.uapi.trace.queue import JobEnd, JobStart
from accelemu.umd.xdna import Target, compile_matmul
from accelemu.umd.xdna.dataflow import compile_graph
from accelemu.umd.xdna.matmul import matmul_graph

RNG = np.random.default_rng(0)


def int8(*shape):
    return RNG.integers(-128, 128, shape, np.int8)


async def multiply(profile, a, b, *, timing_only=False, **options):
    """The product, the device's time in picoseconds, and what its engines did."""
    events = []
    sinks = [lambda now, event: events.append((now, event))]
    async with open_machine(profile, timing_only=timing_only, sinks=sinks) as machine:
        c = await (await machine.open_device()).matmul(a, b, **options)
    start, end = (now for now, event in events if isinstance(event, JobStart | JobEnd))
    return c, end - start, [(now, event) for now, event in events if isinstance(event, EngineOp)]


@pytest.mark.parametrize(
    ("profile", "columns"),
    [("xdna-npu1", 1), ("xdna-npu1", 4), ("xdna-npu1", 5), ("xdna-npu4", 3), ("xdna-npu4", 8)]
    + [("xdna-npu4-spatial", columns) for columns in (1, 2, 5, 6, 7)],
)
async def test_int8_is_exact_at_every_width_and_uses_every_core(virtual_clock, profile, columns):
    a, b = int8(70, 45), int8(45, 131)
    c, _, ops = await multiply(profile, a, b, columns=columns, tile=(16, 24, 8))
    assert c.dtype == np.int32
    assert np.array_equal(c, a.astype(int) @ b)
    assert len({op.engine for _, op in ops if op.op == "matmul"}) == 4 * columns


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (1, 999, 3), (301, 7, 1), (257, 129, 515)])
@pytest.mark.parametrize("out", ["int32", "int8"])
async def test_any_shape_with_the_chosen_tile(virtual_clock, m, k, n, out):
    a, b = int8(m, k) // 16, int8(k, n) // 16
    c, _, _ = await multiply("xdna-npu4", a, b, out=out)
    assert np.array_equal(c, (a.astype(int) @ b).clip(np.iinfo(out).min, np.iinfo(out).max))


async def test_bf16_rounds_its_inputs_and_sums_in_float32(virtual_clock):
    a, b = RNG.standard_normal((50, 300), np.float32), RNG.standard_normal((300, 70), np.float32)
    c, _, _ = await multiply("xdna-npu1", a, b)
    rounded = [x.astype(ml_dtypes.bfloat16).astype(float) for x in (a, b)]
    assert np.allclose(c, rounded[0] @ rounded[1], atol=1e-4)
    assert not np.allclose(c, a @ b, atol=1e-3)


async def test_a_tile_with_no_room_for_wide_sums_saturates_at_each_step(virtual_clock):
    a, b = int8(144, 216) // 24, int8(216, 144) // 24
    c, _, _ = await multiply("xdna-npu4", a, b, out="int8", tile=(144, 72, 144))
    expected = 0
    for at in range(0, 216, 72):
        expected = (expected + a[:, at : at + 72].astype(int) @ b[at : at + 72]).clip(-128, 127)
    assert np.array_equal(c, expected)


async def test_timing_only_gives_the_same_times(virtual_clock):
    a, b = int8(200, 300), int8(300, 400)
    runs = [await multiply("xdna-npu4", a, b, timing_only=flag) for flag in (False, True)]
    first, second = ([(now - ops[0][0], op.engine) for now, op in ops] for _, _, ops in runs)
    assert runs[0][1] == runs[1][1]
    assert first == second
    assert not runs[1][0].any()


async def test_a_broadcast_reads_dram_once(virtual_clock):
    m, k, n = 128, 64, 512
    _, _, ops = await multiply("xdna-npu4", int8(m, k), int8(k, n), tile=(16, 32, 16))
    expected = m * k * n // (16 * 8) + m * k * n // (16 * 4) + 4 * m * n
    assert sum(op.ddr_bytes for _, op in ops) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "fp16"}, "int8 or bf16"),
        ({"out": "fp32"}, "int32 or int16 or int8"),
        ({"tile": (128, 128, 128)}, "tile 128x128x128 is too large.*131,072 bytes"),
        ({"tile": (8, 0, 8)}, "whole numbers"),
    ],
)
def test_impossible_requests_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        compile_matmul(Target(4), 256, 256, 256, **options)


@pytest.mark.slow
@pytest.mark.accelemu("xdna-npu1", timing_only=True)
async def test_reads_of_56_elements_give_the_published_rate(device, recorder):
    """One band of the row that reaches 3.12 TOPS when several steps' inputs are read at once."""
    shape = (384, 4032, 4224)
    graph = matmul_graph(shape, (96, 56, 96), "bf16", "bf16", "bf16", stage=1, cores=(4, 4))
    program = compile_graph(graph, device.target())
    buffers = [await device.buffer(tensor.matrix.size) for tensor in program.tensors]
    await (await device.warm_context(program)).run(program, *buffers)
    [(start, end)] = recorder.jobs().values()
    assert 2 * np.prod(shape) / (end - start) == pytest.approx(1.27, rel=0.08)


@pytest.mark.slow
async def test_a_deep_narrow_tile_starves_on_dram(virtual_clock):
    """Published: 17.86 TOPS with the tile that suits a core alone, 30.77 with a balanced one."""
    a, b = np.zeros((512, 4320), np.int8), np.zeros((4320, 4096), np.int8)
    _, time, _ = await multiply(
        "xdna-npu4", a, b, timing_only=True, out="int16", tile=(64, 216, 64)
    )
    assert 2 * len(a) * b.size / time < 0.7 * 30.77
