"""The vector unit's repeats, its functions on registers, and SIMT."""

import numpy as np
import pytest
from ascend_rig import A2, A5, F32, MTE2, MTE3, V, on, run, then

from accelemu.firmware.engines.region import Region
from accelemu.firmware.engines.simt import SimtConfig
from accelemu.uapi.clock import US
from accelemu.uapi.cmd.ascend import UB, vreg
from accelemu.uapi.cmd.packets import Copy, Gather, Vector, VectorOp
from accelemu.uapi.cmd.tiles import Tile
from accelemu.umd import JobError
from accelemu.umd.cmd.ascend import AscendBuilder

pytestmark = on(A5)
X = Tile(UB, F32)


@on(A2)
@pytest.mark.parametrize(
    ("rows", "columns", "stride", "cycles"),
    [(1, 1, 0, 1), (1, 65, 0, 2), (10, 8, 64, 10), (1, 255 * 64, 0, 255), (1, 256 * 64, 0, 276)],
)
async def test_a_repeat_is_256_bytes(rows, columns, stride, cycles, stream, recorder):
    """ASC-11: the 256th repeat needs a second instruction, which takes 20 cycles to start."""
    cb = AscendBuilder()
    cb.post(Vector(VectorOp.FILL, Tile(UB, F32, stride=stride), rows, columns))
    await stream.run(cb)
    assert recorder.span("aiv0.vector") * 1850 / US == pytest.approx(20 + cycles, abs=0.01)


async def test_a_function_keeps_values_in_registers(stream, recorder, rng):
    """ASC-36: registers from 32 on are spilt."""
    x = rng.standard_normal(8192).astype(np.float32)
    for label, between in (("ub", UB + 32768), ("register", vreg(31)), ("spilt", vreg(32))):
        cb, held = AscendBuilder(), Tile(between, F32)
        cb.label(label)
        cb.post(Copy(UB, cb.arg(0), x.nbytes))
        then(cb, MTE2, V)
        with cb.vector_function():
            cb.post(Vector(VectorOp.MUL, held, 1, x.size, X, scalar=2.0))
            for _ in range(4):
                cb.post(Vector(VectorOp.ADD, held, 1, x.size, held, scalar=1.0))
            cb.post(Vector(VectorOp.MAX, X, 1, x.size, held))
        then(cb, V, MTE3)
        cb.post(Copy(cb.arg(0), UB, x.nbytes))
        [out] = await run(stream, cb, x)
        assert (out == np.maximum(2 * x + 1 + 1 + 1 + 1, 0)).all()
    ub, register, spilt = (
        sum(end - start for start, end, _ in recorder.ops("aiv0.vector", label))
        for label in ("ub", "register", "spilt")
    )
    assert register < 0.75 * ub
    assert spilt == ub


@pytest.mark.parametrize(
    ("threads", "ub_bytes", "address", "message"),
    [
        (0, 0, vreg(64), "one of 64 registers"),
        (2048, 0, vreg(16), "one of 16 registers"),
        (2049, 0, UB, "up to 2048 SIMT threads.*ASC-37"),
        (32, (216 << 10) + 1, UB, "at most 221,184 bytes.*ASC-38"),
        (32, 200 << 10, UB + (200 << 10), "its cache.*ASC-38"),
        pytest.param(0, 0, UB, "no vector registers", marks=on(A2)),
        pytest.param(32, 0, UB, "up to 0 SIMT threads", marks=on(A2)),
    ],
)
async def test_the_limits_of_functions(threads, ub_bytes, address, message, stream):
    """ASC-36, ASC-37, ASC-38."""
    cb = AscendBuilder(simt_ub_bytes=ub_bytes)
    with cb.vector_function(threads):
        cb.post(Vector(VectorOp.FILL, Tile(address, F32), 1, 8))
    with pytest.raises(JobError, match=message):
        await stream.run(cb)


async def test_simt_gathers_from_gm_faster_with_more_warps_or_more_cache(stream, recorder, rng):
    """ASC-37, ASC-38."""
    table = rng.standard_normal((8192, 3)).astype(np.float32)
    indices = rng.integers(0, len(table), 4096, np.int32)
    for threads, ub_bytes in ((32, 0), (1024, 216 << 10), (1024, 0)):
        cb = AscendBuilder(simt_ub_bytes=ub_bytes)
        with cb.vector_function(threads):
            cb.post(Gather(cb.arg(2), cb.arg(0), cb.arg(1), 12, len(indices), len(table)))
        *_, out = await run(stream, cb, table, indices, np.zeros((len(indices), 3), np.float32))
        assert (out == table[indices]).all()
    one_warp, small_cache, best = (end - start for start, end, _ in recorder.ops("aiv0.vector"))
    assert best < small_cache / 2
    assert best <= one_warp


def test_simt_registers_warps_and_lines():
    """ASC-37, ASC-38."""
    simt = SimtConfig(max_threads=2048, issue_cycles=1)
    assert [simt.registers(n) for n in (256, 257, 512, 1024, 2048)] == [127, 64, 64, 32, 16]
    assert [simt.cache_bytes(kb << 10) >> 10 for kb in (31, 32, 100, 248)] == [0, 32, 100, 128]
    assert [simt.cycles(4096, threads) for threads in (1, 32, 128, 2048)] == [4096, 128, 32, 32]
    assert simt.fetched(Region(0, 4, 32, 4)) == 128
    assert simt.fetched(Region(0, 4, 32, 128)) == 32 * 128
