"""The rules inside one job, what a finding says, and stops."""

import contextlib
import sys

import numpy as np
import pytest

from accelemu.tools import BlockingMachine
from accelemu.uapi.errors import InputError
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

pytestmark = pytest.mark.accelemu(check=True, allow_findings=True)
A, B, C = (
    Tile(VTCM + 2048 * at, DType.F16, layout)
    for at, layout in enumerate((Layout.HMX, Layout.HMX_WEIGHT, Layout.HMX))
)
PRODUCT = Matmul(C, A, B, 32, 32, 32)


def here(offset=0):
    return sys._getframe(1).f_lineno + offset


def fill(address, size):
    return Vector(VectorOp.FILL, Tile(address, DType.U8), 1, size)


def kinds(machine):
    return [finding.kind for finding in machine.findings]


async def run_op(machine, stream, op):
    cb = HexagonBuilder()
    cb.run(fill(VTCM, 4096))
    cb.call(machine.register_op(op))
    await stream.run(cb)


@pytest.mark.parametrize("wait", [None, "nowait", "pop"])
@pytest.mark.parametrize("delay", [0, 1e-3])
async def test_only_a_waiting_pop_orders_a_transfer(machine, device, stream, wait, delay):
    """DMAQ-6, DMAQ-9"""
    cb, line = HexagonBuilder(), here(1)
    cb.dma_push(Copy(VTCM, cb.arg(0), 256))
    cb.delay(delay)
    {None: cb.nop, "nowait": cb.dma_pop_nowait, "pop": cb.dma_pop}[wait]()
    with cb.source("kernel.py", 7):
        cb.run(Copy(VTCM + 1024, VTCM + 128, 128))
    cb.dma_flush()
    await stream.run(cb, await device.buffer(256))
    if wait == "pop":
        assert machine.findings == []
        return
    (race,) = machine.findings
    assert race.message == "read-after-write on VTCM [0x80, 0x100) (128 bytes)"
    lines = [(access.file, access.line) for access in race.accesses]
    assert lines == [(__file__, line), ("kernel.py", 7)]
    assert "pop of dma0" in race.missing


@pytest.mark.parametrize("delay", [0, 1e-3])
async def test_a_read_that_overtakes_its_write_is_only_a_race(machine, stream, delay):
    cb = HexagonBuilder()
    with cb.fork(2) as thread:
        with cb.when(thread == 0):
            cb.delay(delay)
            cb.run(fill(VTCM, 64))
        with cb.otherwise():
            cb.run(Copy(VTCM + 64, VTCM, 64))
    await stream.run(cb)
    assert kinds(machine) == ["race"]


async def test_unwritten_bytes_include_what_an_earlier_job_left(machine, stream):
    """VTCM-4"""
    first, second = HexagonBuilder(), HexagonBuilder()
    first.run(fill(VTCM, 256))
    second.run(Vector(VectorOp.FILL, Tile(VTCM, DType.U8, stride=64), 4, 48))
    second.run(Copy(VTCM + 1024, VTCM, 48, 4, src_stride=64))
    second.run(Copy(VTCM + 1024, VTCM, 256))
    for cb in (first, second):
        await stream.run(cb)
    (finding,) = machine.findings
    assert (finding.kind, finding.start, finding.end) == ("unwritten-read", 48, 256)
    assert "(64 bytes, with gaps)" in finding.message


@pytest.mark.parametrize(
    ("build", "kind", "faults"),
    [
        (lambda cb: cb.run(fill(cb.arg(0), 101)), "out-of-range", False),
        (lambda cb: cb.run(fill(cb.arg(0), 5000)), "out-of-range", True),
        (lambda cb: cb.run(fill(VTCM + (8 << 20) - 1, 2)), "out-of-range", True),
        (lambda cb: cb.store(cb.arg(0) + 2, 1), "misaligned", False),
        (lambda cb: cb.run(Vector(1, Tile(VTCM + 2, DType.F32), 1, 1)), "misaligned", False),
        (lambda cb: cb.dma_push(Copy(VTCM, cb.arg(0), 8)), "unconsumed-signal", False),
    ],
)
async def test_one_command_at_fault(machine, device, stream, build, kind, faults):
    cb = HexagonBuilder()
    build(cb)
    with pytest.raises(JobError) if faults else contextlib.nullcontext():
        await stream.run(cb, await device.buffer(100))
    (finding,) = machine.findings
    assert (finding.kind, finding.accesses[0].line) == (kind, build.__code__.co_firstlineno)


async def test_a_misaligned_hmx_operand_is_blamed_on_its_push(machine, stream):
    """TILE-1"""
    cb, line = HexagonBuilder(), here(1)
    cb.hmx_push(PRODUCT._replace(a=A._replace(address=VTCM + 128)))
    cb.hmx_pop()
    with pytest.raises(JobError):
        await stream.run(cb)
    assert [(each.kind, each.accesses[0].line) for each in machine.findings] == [
        ("misaligned", line)
    ]


async def test_an_access_runs_out_of_an_allotment(machine, stream):
    cb = HexagonBuilder()
    cb.allot("a", VTCM, 100)
    cb.allot("b", VTCM + 100, 100)
    cb.run(fill(VTCM + 100, 100))
    cb.run(fill(VTCM + 50, 60))
    cb.allot("reused", VTCM, 200)
    cb.run(fill(VTCM, 200))
    await stream.run(cb)
    (finding,) = machine.findings
    assert (finding.start, finding.end) == (100, 110)
    assert "outside 'a'" in finding.message
    assert "overwrites 'b'" in finding.message


@pytest.mark.parametrize("result", ["discarded", "unread", "tested"])
async def test_a_refused_push(machine, stream, result):
    """DMAQ-2, HMXQ-5"""
    cb = HexagonBuilder()
    accepted = None if result == "discarded" else cb.variable()
    with cb.loop(258):
        cb.dma_push(Copy(VTCM, VTCM, 0), accepted)
        if result == "tested":
            with cb.when(accepted == 0):
                cb.dma_pop()
    cb.dma_flush()
    await stream.run(cb)
    expected = [("refused-push", 3)] * (result != "tested")
    assert [(finding.kind, finding.count) for finding in machine.findings] == expected


@pytest.mark.parametrize("retries", [False, True])
async def test_an_op_must_push_a_refused_job_again(machine, stream, retries):
    """HMXQ-3, HMXQ-5"""

    async def op(htp):
        await htp.hmx_queue.flush()
        for _ in range(16):
            while not htp.hmx_queue.push(PRODUCT) and retries:
                await htp.hmx_queue.pop()
        await htp.hmx_queue.flush()

    await run_op(machine, stream, op)
    assert kinds(machine) == ["refused-push"] * (not retries)


async def test_a_lapped_hmx_queue_loses_completions(machine, stream):
    """HMXQ-4, HMXQ-13"""

    async def op(htp):
        for _ in range(15):
            htp.hmx_queue.push(PRODUCT)
            await htp.spend(1e5)
        await htp.hmx_queue.flush()
        htp.read(C, 32, 32)

    await run_op(machine, stream, op)
    lost, race = machine.findings
    assert (lost.kind, lost.accesses[0].line) == ("lost-completion", here(-7))
    assert [access.line for access in race.accesses] == [here(-8), here(-5)]


@pytest.mark.parametrize("flushes", [False, True])
@pytest.mark.parametrize("first", ["read", "write"])
async def test_dma_writes_behind_the_data_cache(machine, device, stream, first, flushes):
    """DMAQ-9"""
    cb = HexagonBuilder()
    cb.run(Copy(VTCM, cb.arg(0), 256) if first == "read" else fill(cb.arg(0), 256))
    if flushes:
        cb.cache_flush(cb.arg(0), 256)
    cb.dma_push(Copy(cb.arg(0), cb.arg(1), 256))
    cb.dma_pop()
    cb.run(Copy(cb.arg(1), cb.arg(0), 256))
    buffers = await device.buffer(256), await device.upload(np.ones(256, np.uint8))
    await stream.run(cb, *buffers)
    assert buffers[1].array.all() == flushes
    assert kinds(machine) == ["stale-data"] * (not flushes)


async def test_stops_show_a_scratchpad_with_its_layout_undone(machine, device, stream, rng):
    matrix, cb = rng.integers(-9, 9, (32, 32)).astype(np.float16), HexagonBuilder()
    cb.run(Vector(VectorOp.MOVE, A, 32, 32, Tile(cb.arg(0), DType.F16)))
    cb.label("double")
    with cb.loop(3):
        cb.run(Vector(VectorOp.MUL, A, 32, 32, A, scalar=2))
        cb.delay(0.1)
    seen = []
    stops = {
        1: machine.stop_at(line=here(-7)),
        2: machine.stop_at(op="mul", then=lambda stop: seen.append(stop.command.scalar)),
        4: machine.stop_at(time=machine.now / 1e12 + 0.15),
        8: machine.stop_at(label="double", hit=3),
    }
    never = machine.stop_at(line="elsewhere.py:1")
    await stream.run(cb, await device.upload(matrix))
    for factor, stop in stops.items():
        assert np.array_equal(stop.read(A, 32, 32), factor * matrix)
    assert seen == [2]
    with pytest.raises(InputError, match="not been reached"):
        never.read(A, 32, 32)
    with pytest.raises(InputError, match="not within"):
        stops[1].read(A._replace(address=VTCM + (8 << 20)), 32, 32)


def test_findings_need_the_checker():
    with BlockingMachine() as machine, pytest.raises(InputError, match="check=True"):
        _ = machine.findings
