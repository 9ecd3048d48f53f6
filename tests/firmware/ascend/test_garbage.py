"""Nothing in a buffer is trusted: nonsense fails its own job, and the chip goes on."""

import contextlib
import os
import random

import numpy as np
import pytest
from ascend_rig import A2, A5, F16, F32, add_kernel, run

from accelemu.uapi.cmd import ascend, packets
from accelemu.uapi.cmd.tiles import DType, Layout, Tile
from accelemu.umd import JobError
from accelemu.umd.ascend import L0A, L0B, L0C, L1, SSBUF, UB, UB1, AscendBuilder, TaskType, vreg

NUMBERS = [0, 0, 1, 1, 2, 3, 4, 5, 16, 17, 32, 64, -1, 1 << 20, 1 << 62]
AIV, AIC, MIX = TaskType


def sound_packets(gm):
    """Each with the kind of block that can run it."""
    a1, b0 = Tile(L1, F16, Layout.NZ), Tile(L0B, F16, Layout.ZN)
    a0, sums, x = Tile(L0A, F16, Layout.ZZ), Tile(L0C, F32, Layout.NZ16), Tile(UB, F32)
    slopes = Tile(L1, F32, Layout.PER_COLUMN)
    return [
        (AIV, packets.Copy(UB, gm, 64, 2)),
        (AIV, packets.Vector(packets.VectorOp.ADD, x, 4, 16, x, x)),
        (AIV, packets.Gather(UB, UB, UB, 32, 2, 4)),
        (AIV, ascend.CopyPad(UB, gm, 10, 3, 1, 4, 2)),
        (AIV, ascend.CopyPad(gm, UB, 10, 3)),
        (AIV, ascend.Move(a1, Tile(UB, F16), 20, 16)),
        (AIC, ascend.Move(a1, Tile(gm, F16), 20, 20)),
        (AIC, ascend.Move(a0, a1, 20, 20)),
        (AIC, ascend.Move(b0, a1, 20, 20)),
        (AIC, ascend.Move(Tile(UB, F16), a1, 20, 16)),
        (AIC, packets.Matmul(sums, a0, b0, 20, 20, 20, slopes)),
        (AIC, ascend.Fixpipe(Tile(gm, F16), sums, 20, 20, 0, 1, 0.5, 2.0, slopes)),
        (AIC, ascend.Fixpipe(x, sums, 32, 32, 1)),
        (AIV, ascend.BypassL2(gm, 64)),
        (AIV, ascend.AtomicAdd(5, gm, 1)),
        (AIV, ascend.Lock(1, 0)),
        (MIX, ascend.SetFlag(4, 5, 0)),
        (MIX, ascend.PipeBarrier(4)),
        (MIX, ascend.CrossSet(2, 4, 0)),
        (MIX, ascend.CrossWait(2, 4, 0)),
        (MIX, packets.Store(gm, 1, 4)),
    ]


def mutated(rng, value, gm, name=""):
    """A packet or a tile with one field changed."""
    if isinstance(value, tuple):
        name = rng.choice(value._fields)
        return value._replace(**{name: mutated(rng, getattr(value, name), gm, name)})
    if name in ("address", "dst", "src", "table", "indices"):
        return rng.choice([gm, UB, L1, L0A, L0B, L0C, UB1, SSBUF, vreg(1), -8, value + 2])
    kinds = {"dtype": list(DType), "layout": list(Layout), "op": list(packets.VectorOp)}
    return np.nan if isinstance(value, float) else rng.choice(kinds.get(name, NUMBERS))


@pytest.mark.accelemu(each=[A2, A5], overrides={"aicore.count": 1, "recovery.timeout_ms": 1})
async def test_random_packets_fault_only_their_own_job(device):
    rng, memory = random.Random(0), await device.buffer(1 << 16)
    for _ in range(int(os.environ.get("FUZZ_EXAMPLES", "150"))):
        task, packet = rng.choice(sound_packets(memory.address))
        for _ in range(rng.randint(1, 3)):
            packet = mutated(rng, packet, memory.address)
        cb = AscendBuilder(task, vector_barriers=False)
        if rng.random() < 0.1:
            cb.emit(ascend.BeginFunction(rng.choice([0, 64])))
        (cb.post if isinstance(packet, packets.COMMANDS) else cb.emit)(packet)
        print(packet)
        stream = await device.stream()
        with contextlib.suppress(JobError):
            await stream.run(cb)
        await stream.close()
    reset = AscendBuilder()  # A fault clears the events that earlier jobs left up.
    reset.delay(1e-6)
    reset.load(0)
    with pytest.raises(JobError, match="page fault"):
        await (await device.stream()).run(reset, blocks=2)
    ones = np.ones((3, 512), np.float16)
    *_, z = await run(await device.stream(), add_kernel(512, 128, 2), *ones, blocks=2)
    assert (z == 2).all()
