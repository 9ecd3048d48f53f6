"""The checker against a reference: on built-in kernels with each wait removed, and at random."""

import random

import numpy as np
import pytest
from reference_checker import Reference

from accelemu.firmware.control.decoder import decode
from accelemu.firmware.engines.region import Region
from accelemu.tools.check import regions
from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.encoding import HEADER
from accelemu.uapi.probe import Code, Line
from accelemu.umd import VTCM, Copy, DType, HexagonBuilder, Layout, Matmul, Tile
from accelemu.umd.hexagon.streaming import CopyKernel, SoftmaxKernel
from accelemu.umd.hexagon.target import Target

pytestmark = pytest.mark.accelemu(
    check=True, allow_findings=True, timing_only=True, overrides={"hvx.threads": 3}
)
NOP = HEADER.pack(packets.OPCODES[packets.Nop], 0, 0)


def matmul(m, n, k, dtype=np.float32, **options):
    return lambda device: device.matmul(np.ones((m, k), dtype), np.ones((k, n), dtype), **options)


def attention(queries, keys):
    q, kv = np.ones((2, queries, 64)), np.ones((1, keys, 64))
    return lambda device: device.attention(q, kv, kv, np.ones((queries, keys), bool))


def streaming(make):
    def run(device):
        cb = HexagonBuilder()
        make(Target.of(device.figures), cb.arg(1), cb.arg(0)).emit(cb)
        return device.compute(cb, "", (1 << 14,), np.uint8, [np.zeros(1 << 14, np.uint8)])

    return run


KERNELS = {
    "matmul": matmul(100, 128, 64, tile=(64, 64, 32)),
    "matmul-split-k": matmul(40, 96, 128, tile=(64, 64, 32), weights="q4_0"),
    "matmul-int8": matmul(70, 100, 64, np.int8, tile=(64, 64, 32)),
    "matmul-unpipelined": matmul(16, 96, 64, tile=(32, 64, 32)),
    "matmul-hvx": matmul(2, 640, 512),
    "attention": attention(40, 256),
    "attention-unpipelined": attention(40, 64),
    "attention-hvx": attention(2, 200),
    "softmax": streaming(lambda target, src, dst: SoftmaxKernel(target, 24, 64, src, dst, steps=4)),
    "copy": streaming(lambda _, src, dst: CopyKernel(1 << 14, src, dst, steps=4)),
}


def every_packet(block):
    for instruction in block:
        yield instruction
        yield from every_packet(instruction.body + instruction.orelse)


def without(code, at):
    size = HEADER.size + 8 * HEADER.unpack_from(code, at.offset)[1]
    return code[: at.offset] + NOP * (size // len(NOP)) + code[at.offset + size :]


async def compare(machine, device, code, buffers, name):
    """Run `code`, and return whether it races. Its "lines" are its packets' offsets."""
    code = Code(code)
    code.lines = {at.offset: (Line(name, at.offset),) for at in every_packet(decode(code))}
    stream = await device.stream()
    await stream.run(code, *buffers)
    await stream.close()
    reported = {
        frozenset(access.line for access in finding.accesses)
        for finding in machine.findings
        if finding.kind == "race" and finding.accesses[0].file == name
    }
    reference = Reference(bytes(code), [buffer.address for buffer in buffers])
    expected = reference.races()
    assert reported == expected or reference.races(latest=True) <= reported <= expected
    assert bool(reported) == bool(expected)
    return bool(expected)


@pytest.mark.parametrize("kernel", KERNELS)
async def test_removing_any_wait_from_a_built_in_kernel(machine, device, kernel, monkeypatch):
    verdicts = []

    async def compute(commands, _, shape, dtype, inputs):
        code = bytes(commands)
        buffers = [await device.buffer(shape, dtype), *[await device.upload(a) for a in inputs]]
        assert not await compare(machine, device, code, buffers, "whole")
        assert machine.findings == []
        for at in every_packet(decode(code)):
            if isinstance(at.packet, packets.Pop):
                mutant = without(code, at)
                verdicts.append(await compare(machine, device, mutant, buffers, str(at)))
        return buffers[0].array.copy()

    monkeypatch.setattr(device, "compute", compute)
    await KERNELS[kernel](device)
    assert verdicts
    assert any(verdicts) == (kernel != "copy")  # A copy's transfers share no bytes.


def random_kernel(draw):
    cb = HexagonBuilder()

    def copy(base=0):
        dst, src = (draw.choice([VTCM, VTCM, cb.arg(0)]) + draw.randrange(6000) for _ in range(2))
        width, strides = draw.randint(1, 24), [draw.choice([0, 64, 64, 100]) for _ in range(2)]
        return Copy(dst + base, src + base, width, draw.randint(1, 12), *strides)

    def tile(layout):
        return Tile(VTCM + 2048 * draw.randrange(12), DType.F16, layout)

    def step(base=0):
        draw.choice([cb.dma_pop, cb.dma_flush, lambda: cb.run(copy(base))])()
        if draw.random() < 0.6:
            cb.dma_push(copy(base))

    for _ in range(draw.randint(2, 12)):
        kind = draw.randrange(6)
        if kind == 0:
            with cb.fork(draw.randint(1, 3)) as thread:
                step(thread * draw.choice([8, 32, 500]))
        elif kind == 1:
            layouts = Layout.HMX, Layout.HMX, Layout.HMX_WEIGHT
            cb.hmx_push(Matmul(*map(tile, layouts), 32, 32, 32))
        elif kind == 2:
            cb.hmx_pop()
        else:
            step()
    return bytes(cb)


async def test_random_kernels_with_strided_ranges(machine, device):
    buffer, draw = await device.buffer(1 << 14), random.Random(0)
    racy = [
        await compare(machine, device, random_kernel(draw), [buffer], str(n)) for n in range(150)
    ]
    assert 20 < sum(racy) < 130


def test_geometry_agrees_with_sets_of_bytes():
    draw, index, every = random.Random(1), regions.RegionIndex(), {}
    for _ in range(600):
        sizes = draw.randint(1, 40), draw.randint(1, 6), draw.choice([0, 7, 48, 200, 200, 200])
        ours = regions.normal(draw.randrange(1500), *sizes)
        own = {
            at + byte for at in Region(ours.address, *sizes).starts() for byte in range(sizes[0])
        }
        met = [region for region, _ in index.meeting(ours)]
        assert sorted(met) == sorted(region for region, theirs in every.items() if own & theirs)
        for region in met[:5]:
            runs = regions.shared_runs(ours, region).tolist()
            assert [at for run in runs for at in range(*run)] == sorted(own & every[region])
            assert not regions.covers(ours, region) or own >= every[region]
        index.put(ours, None)
        every[ours] = own
