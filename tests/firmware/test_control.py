"""The scalar control stream, and what a bad command buffer can and cannot do."""

import operator
import struct

import numpy as np
import pytest

from accelemu.uapi import InputError, abi
from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.encoding import pack
from accelemu.umd import (
    VTCM,
    CommandBuilder,
    Copy,
    DType,
    HexagonBuilder,
    JobError,
    Tile,
    Vector,
    VectorOp,
    maximum,
    minimum,
)

OPERATORS = "add sub mul floordiv mod and_ or_ xor eq ne lt le gt ge"


@pytest.mark.parametrize(("a", "b"), [(7, 3), (-7, 3), (5, 5), (2**62, -6), (-(2**63), -1)])
async def test_arithmetic_is_pythons_wrapped_to_64_bits(device, stream, a, b):
    functions = [*(getattr(operator, name) for name in OPERATORS.split()), minimum, maximum]
    out, cb = await device.buffer((len(functions), 3), np.int64), CommandBuilder()
    x, y = cb.arg(1), cb.arg(2)
    for row, function in enumerate(functions):
        for column, operands in enumerate([(x, y), (a, y), (x, b)]):
            cb.store(cb.arg(0) + 24 * row + 8 * column, function(*operands), 8)
    await stream.run(cb, out, a, b)
    expected = [(int(function(a, b)) + 2**63) % 2**64 - 2**63 for function in functions]
    assert out.array.tolist() == [[value] * 3 for value in expected]


async def test_loops_branches_and_blocks(device, stream):
    """Each block counts the Collatz steps of several numbers."""
    out, cb = await device.buffer((3, 4), np.int32), CommandBuilder()
    with cb.loop(3, -1, -1) as index:
        n, steps = cb.variable(cb.arg(1) + cb.block * cb.blocks + index), cb.variable()
        with cb.repeat_while(n != 1):
            with cb.when(n % 2):
                cb.assign(n, 3 * n + 1)
            with cb.otherwise():
                cb.assign(n, n // 2)
            cb.assign(steps, steps + 1)
        cb.store(cb.arg(0) + 4 * (4 * cb.block + index), steps)
    with cb.loop(0):
        cb.store(cb.arg(0), -1)
    await stream.run(cb, out, 1, blocks=3)
    assert out.array.tolist() == [[0, 1, 7, 2], [2, 5, 8, 16], [16, 3, 19, 6]]


async def test_a_buffer_rewritten_in_place_is_decoded_again(device, stream):
    out, cb = await device.buffer(1, np.int64), CommandBuilder()
    cb.store(cb.arg(0), 0x1111, 8)
    await stream.run(cb, out)
    words = device.programs[bytes(cb)].array.view(np.int64)
    words[words == 0x1111] = 0x2222
    await stream.run(cb, out)
    assert out.array[0] == 0x2222


def built(record):
    cb = HexagonBuilder()
    record(cb)
    return bytes(cb)


def spin(cb):
    with cb.repeat_while(1):
        cb.nop()


def count_for_ever(cb):
    with cb.loop(2**62):
        cb.run(Copy(VTCM, VTCM + 128, 128))


LOOP, END = pack(packets.Loop, [32, 0, 1, 1]), pack(packets.End, [])
F32 = Tile(VTCM, DType.F32)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (bytes(8), "offset 0x0: unknown opcode 0x0"),
        (pack(packets.Nop, []) + b"garbage!", "offset 0x8: unknown opcode"),
        (struct.pack("<HHI", abi.ACCELEMU_OP_COPY, 9, 0), "run past the end"),
        (pack(packets.Nop, [1]), "more than the 0 operands"),
        (pack(packets.If, [256], [0]), "no register 256"),
        (pack(packets.Load, [-1, 0, 4]), "no register -1"),
        (pack(packets.Alu, [99, 32]), "unknown ALU operation"),
        (pack(packets.Alu, [32, 32], [0]), "'op' must be immediate"),
        (LOOP, "has no END"),
        (END, "END with no block"),
        (LOOP + pack(packets.Else, []) + END, "ELSE with no IF"),
        (LOOP * 33 + END * 33, "nest more than 32"),
        (pack(packets.Loop, [32, 0, 1]) + END, "step 0"),
        (built(lambda cb: cb.store(VTCM, 1 // cb.arg(0))), "division by zero"),
        (built(lambda cb: cb.store(VTCM, 1, 3)), "1, 2, 4 or 8 bytes"),
        (built(lambda cb: cb.call(7)), "no Python op is registered as number 7"),
        (built(spin), r"step budget exceeded.*WHILE at"),
        (built(count_for_ever), r"step budget exceeded.*LOOP at"),
        (built(lambda cb: cb.run(Copy(VTCM, 0xDEAD000, 16))), "page fault: read at 0xdead000"),
        (built(lambda cb: cb.dma_push(Copy(0xDEAD000, VTCM, 16))), "page fault: write"),
        (built(lambda cb: cb.run(Copy(VTCM + 1, VTCM, 8 << 20))), "VTCM overflow: write"),
        (built(lambda cb: cb.run(Copy(-8, VTCM, 8))), "in no scratchpad"),
        (built(lambda cb: cb.run(Copy(VTCM, VTCM, -8))), "negative"),
        (built(lambda cb: cb.run(Vector(99, F32, 1, 1, F32))), "unknown vector operation"),
        (built(lambda cb: cb.run(Vector(VectorOp.ADD, F32, 1, 1))), "is absent"),
        (built(lambda cb: cb.run(Vector(VectorOp.FILL, F32, 2**40, 2**40))), "not within"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_buffer_faults_its_own_stream_and_no_other(device, stream, code, message):
    bystander, out, cb = await device.stream(), await device.buffer(1, np.int32), CommandBuilder()
    cb.store(cb.arg(0), 42)
    bad, good = await stream.launch(code), await bystander.launch(cb, out)
    with pytest.raises(JobError, match=message):
        await bad.wait()
    await good.wait()
    assert out.array[0] == 42


async def test_corrupting_a_real_program_only_ever_faults_it(device, rng):
    def record(cb):
        with cb.loop(2) as index, cb.fork(2) as thread:
            cb.dma_push(Copy(VTCM + 256 * thread, cb.arg(0) + index, 64, 2, 128))
            cb.dma_pop()
            cb.run(Vector(VectorOp.EXP, Tile(cb.arg(0), DType.F16), 4, 8, F32, F32, 1.0))
        cb.hmx_push(packets.Matmul(*(Tile(VTCM, DType.F16, n) for n in (4, 4, 5)), 32, 32, 32))
        cb.hmx_pop()
        cb.cache_flush()

    data, original, outcomes = await device.buffer(4096), built(record), set()
    for _ in range(300):
        words = np.frombuffer(original, np.int64).copy()
        words[rng.integers(len(words), size=2)] = rng.choice(
            [*range(-1, 10), 2**31, 2**62, VTCM], 2
        )
        stream = await device.stream()
        try:
            await stream.run(words.tobytes(), data)
            outcomes.add("ran")
        except JobError:
            outcomes.add("failed")
        await stream.close()
    assert outcomes == {"ran", "failed"}


@pytest.mark.accelemu(timing_only=True)
async def test_timing_only_refuses_to_steer_by_a_value_that_it_skipped(device, stream):
    count, cb = await device.upload([3], np.int32), CommandBuilder()
    with cb.loop(cb.load(cb.arg(0))):
        cb.run(Copy(VTCM, cb.arg(0), 4))
    await stream.run(cb, count)
    cb.load(VTCM)
    with pytest.raises(JobError, match="a timing-only run cannot read"):
        await stream.run(cb, count)


def test_the_builder_explains_its_misuses():
    cb = CommandBuilder()
    with cb.loop(3) as index:
        with pytest.raises(TypeError, match=r"builder\.when"):
            bool(index < 2)
        with pytest.raises(InputError, match="inside one of its own"):
            bytes(cb)
    with pytest.raises(InputError, match="after the `with` block"):
        cb.store(0, index)
    with pytest.raises(InputError, match="straight after"), cb.otherwise():
        pass
    with pytest.raises(InputError, match="there are 16"):
        cb.arg(16)
    with pytest.raises(InputError, match="out of registers"):
        [cb.variable() for _ in range(300)]
