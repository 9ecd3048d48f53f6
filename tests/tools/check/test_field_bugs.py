"""Bugs from the field: each faulty form is diagnosed whatever the timing, and its fix is clean."""

import inspect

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

TILE = 2048
MIB = 1 << 20
timings = pytest.mark.parametrize("timing_only", [False, True])


def line_of(marker):
    lines = inspect.getsource(inspect.getmodule(line_of)).splitlines()
    (number,) = [at + 1 for at, text in enumerate(lines) if text.endswith(f"# {marker}")]
    return number


def attention_pipeline(blocks, *, swapped):
    """FA-3 on single tiles: the sum over blocks of (Q @ K) @ V, where Q and K are identities."""
    cb = HexagonBuilder()
    slots = iter(range(VTCM, VTCM + 32 * TILE, TILE))

    def pair(layout):
        return [Tile(next(slots), DType.F16, layout) for _ in range(2)]

    (q, _), scores, weights, sums = (pair(Layout.HMX) for _ in range(4))
    keys, values = pair(Layout.HMX_WEIGHT), pair(Layout.HMX_WEIGHT)
    identity, v, out = (Tile(cb.arg(at), DType.F16, stride=64) for at in range(3))

    def move(dst, src):
        cb.run(Vector(VectorOp.MOVE, dst, 32, 32, src))

    def push_scores(i):
        move(keys[i % 2], identity)
        cb.hmx_push(Matmul(scores[i % 2], q, keys[i % 2], 32, 32, 32))

    def push_update(i):
        update = Matmul(sums[1 - i % 2], weights[i % 2], values[i % 2], 32, 32, 32, sums[i % 2])
        cb.hmx_push(update)  # o-update

    move(q, identity)
    cb.run(Vector(VectorOp.FILL, sums[0], 32, 32))
    push_scores(0)
    for i in range(blocks):
        cb.run(Vector(VectorOp.MOVE, values[i % 2], 32, 32, v.at(32 * i)))  # v-tiling
        pushes = [(push_update, i - 1)] * (i > 0) + [(push_scores, i + 1)] * (i + 1 < blocks)
        for push, block in reversed(pushes) if swapped else pushes:
            push(block)
        cb.hmx_pop()
        move(weights[i % 2], scores[i % 2])
        if i > 0:
            cb.hmx_pop()
    push_update(blocks - 1)
    cb.hmx_pop()
    move(out, sums[blocks % 2])
    return cb


@pytest.mark.parametrize("swapped", [True, False])
@pytest.mark.parametrize(("cycles", "timing_only"), [(8, False), (8, True), (50_000, False)])
def test_a_pop_retires_the_wrong_job(cycles, timing_only, swapped, rng):
    """BUG-1"""
    v = rng.integers(-8, 8, (4, 32, 32)).astype(np.float16)
    options = {"overrides": {"hmx.fp16_cycles": cycles}, "timing_only": timing_only}
    with BlockingMachine(check=True, **options) as machine:
        device = machine.open_device()
        buffers = [device.upload(each, np.float16) for each in (np.eye(32), v, np.zeros((32, 32)))]
        device.stream().run(attention_pipeline(4, swapped=swapped), *buffers)
        right, findings = np.array_equal(buffers[2].array, v.sum(axis=0)), machine.findings
    if not swapped:
        assert findings == []
        assert right or timing_only
        return
    assert not (right and cycles > 8)
    assert {finding.kind for finding in findings} == {"race"}
    (race,) = [each for each in findings if each.accesses[1].line == line_of("v-tiling")]
    reader, writer = race.accesses
    assert race.message.startswith("write-after-read on VTCM")
    assert (race.start, race.end) == (10 * TILE, 11 * TILE)
    assert (reader.agent, reader.file, reader.line) == ("hmx", __file__, line_of("o-update"))
    assert (writer.action, writer.agent) == ("write", "hvx0")
    assert "HMX pop" in race.missing


@timings
@pytest.mark.parametrize("profile", ["hexagon-v73", "hexagon-v75"])
def test_the_dma_fallback_eats_completions(profile, timing_only):
    """BUG-2"""
    cb = HexagonBuilder()
    cb.dma_push(Copy(VTCM, cb.arg(0), 128))
    cb.dma_push(Copy(VTCM + TILE, cb.arg(0), 128, 4, src_stride=69_632))  # oversize
    for at in range(2):
        popped = cb.variable()
        cb.dma_pop(popped)
        cb.store(cb.arg(1) + 8 * at, popped, 8)
        cb.run(Copy(VTCM + 2 * TILE, popped, 128))  # use
    with BlockingMachine(profile, check=True, timing_only=timing_only) as machine:
        device = machine.open_device()
        source, pops = device.buffer(4 * 69_632), device.buffer(2, np.int64)
        if profile == "hexagon-v75":
            device.stream().run(cb, source, pops)
            assert pops.array.tolist() == [VTCM, VTCM + TILE]
            assert machine.findings == []
            return
        with pytest.raises(JobError, match=r"read at 0x0.*DMAQ-5"):
            device.stream().run(cb, source, pops)
        assert pops.array.tolist() == [VTCM + TILE + 3 * 128, 0]
        assert [(each.kind, each.accesses[0].line) for each in machine.findings] == [
            ("lost-completion", line_of("oversize")),
            ("out-of-range", line_of("use")),
        ]


@timings
@pytest.mark.parametrize("fix", [None, "half", "early", "flush", "pieces", "all", "cached"])
def test_dma_reads_past_a_dirty_cache(fix, timing_only):
    """BUG-3"""
    cb = HexagonBuilder()
    data = cb.arg(0)
    if fix == "early":
        cb.cache_flush()
    cb.run(Vector(VectorOp.FILL, Tile(data, DType.U8), 1, 4096, scalar=7))  # rewrite
    ranges = {"half": [(data, 2048)], "flush": [(data, 4096)], "all": [(0, 0)]}
    ranges["pieces"] = [(data + 2048, 2048), (data, 2048)]
    for address, size in ranges.get(fix, ()):
        cb.cache_flush(address, size)
    cb.dma_push(Copy(VTCM, data, 4096), cached=fix == "cached")  # transfer
    cb.dma_pop()
    cb.run(Copy(cb.arg(1), VTCM, 4096))
    with BlockingMachine(check=True, timing_only=timing_only) as machine:
        device = machine.open_device()
        buffer, out = device.upload(np.ones(4096, np.uint8)), device.buffer(4096)
        device.stream().run(cb, buffer, out)
        seen, findings = set(out.array.tolist()), machine.findings
    if fix not in (None, "half", "early"):
        assert findings == []
        assert timing_only or seen == {7}
        return
    assert timing_only or fix == "half" or seen == {1}
    (stale,) = findings
    assert stale.kind == "stale-data"
    assert [(each.agent, each.line) for each in stale.accesses] == [
        ("hvx0", line_of("rewrite")),
        ("dma0", line_of("transfer")),
    ]
    assert "flush" in stale.missing


def budgeted_matmul(budget, *, requires):
    """MM-5 for Q4_0 with K 96 and chunks of 32, pipelined, beside another task."""
    sizes = [256, 2 * 32 * 96, *[3 * 640] * 2, *[2 * 32 * 96] * 2, *[2 * 32 * 32] * 2]
    starts = np.cumsum([0] + [size + -size % TILE for size in sizes]).tolist()
    cb = HexagonBuilder()
    cb.allot("softmax", VTCM + budget, 4096)
    with cb.confined("matmul", VTCM, budget):
        if requires:
            cb.require(VTCM, starts[-1])
        for start, size in zip(starts, sizes, strict=False):
            cb.run(Vector(VectorOp.FILL, Tile(VTCM + start, DType.U8), 1, size))  # region
    cb.run(Vector(VectorOp.FILL, Tile(VTCM + budget, DType.U8), 1, 4096))
    return cb


@timings
def test_the_vtcm_budget_omits_padding(timing_only):
    """BUG-4"""
    events = []
    sinks = [lambda _, event: events.append(type(event).__name__)]
    with BlockingMachine(check=True, timing_only=timing_only, sinks=sinks) as machine:
        device = machine.open_device()
        with pytest.raises(JobError, match="needs 28,672 bytes, and 'matmul' has 27,648"):
            device.stream().run(budgeted_matmul(27_648, requires=True))
        assert "EngineOp" not in events
    with BlockingMachine(check=True, timing_only=timing_only) as machine:
        stream = machine.open_device().stream()
        stream.run(budgeted_matmul(28_672, requires=True))
        assert machine.findings == []
        stream.run(budgeted_matmul(27_648, requires=False))
        (overrun,) = machine.findings
    assert (overrun.kind, overrun.start, overrun.end) == ("out-of-range", 27_648, 28_672)
    assert "overwrites 'softmax'" in overrun.message
    assert overrun.accesses[0].line == line_of("region")


@pytest.mark.parametrize("release", ["unmap", "free"])
@pytest.mark.accelemu(check=True, allow_findings=True, overrides={"dsp.map_bytes": 2048 * MIB})
async def test_unmapped_buffers_still_use_address_space(machine, device, stream, release):
    """BUG-5"""
    cb, buffers = HexagonBuilder(), []
    cb.store(cb.arg(0), 1)

    async def slide():
        for at in range(16):
            if at >= 4:
                await getattr(buffers[at - 4], release)()
            buffers.append(await device.buffer(256 * MIB))  # map
            await stream.run(cb, buffers[-1])

    if release == "free":
        await slide()
        assert machine.findings == []
        return
    with pytest.raises(InputError) as refusal:
        await slide()
    assert len(buffers) == 8
    assert str(refusal.value).count(f":{line_of('map')}: held by the device alone") == 5
    assert str(refusal.value).count("held by the host and the device") == 3
    assert [finding.kind for finding in machine.findings] == ["leaked-mapping"]
