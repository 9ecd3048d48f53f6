"""Mixed clients on every device of a machine, as a script for `accelemu explore --faults`.

It holds the stack to four things. Every result that is returned is right. A client fails only if a
fault could have reached it. Once all have gone, every fence has signalled and nothing is left. And
a device that is not dead then serves a new client.
"""

import random

import numpy as np
import trio

from accelemu.tools.faults import KINDS
from accelemu.uapi.clock import SEC, US
from accelemu.uapi.cmd.ascend import UB, CopyPad, Pipe
from accelemu.uapi.trace.fault import FaultInjected
from accelemu.umd import CommandBuilder, JobError
from accelemu.umd.ascend.device import AscendDevice
from accelemu.umd.cmd.ascend import AscendBuilder

# These harm one client. The others may cost every client of a device its work.
AIMED = {"hang", "mmu-fault", "kill"}
HARMLESS = {"eintr", "late-reply", *(name for name, kind in KINDS.items() if kind.legal)}
HARMLESS_ON_NATIVE = {"lost-irq", "lost-doorbell"}
# The card frees a client's memory when told to, and is told only once.
UNHEARD = {"lost-reply"}


async def compute(device, rng):
    if isinstance(device, AscendDevice):
        return await relay(device, rng)
    if not device.MATMUL_TYPES:
        return await pipeline(device, rng)
    numbers = np.random.default_rng(rng.randrange(2**32))
    a, b = numbers.integers(-4, 4, (2, 64, 64), np.int8)
    options = {"columns": rng.choice((1, 2))} if hasattr(device, "columns") else {}
    np.testing.assert_array_equal(await device.matmul(a, b, **options), a.astype(int) @ b)
    return None


async def relay(device, rng):
    """Each block takes a row through its core's UB, on two pipes."""
    rows = np.random.default_rng(rng.randrange(2**32)).integers(0, 256, (60, 256), np.uint8)
    cb = AscendBuilder()
    cb.post(CopyPad(UB, cb.arg(0) + 256 * cb.block, 256))
    cb.set_flag(Pipe.MTE2, Pipe.MTE3)
    cb.wait_flag(Pipe.MTE2, Pipe.MTE3)
    cb.post(CopyPad(cb.arg(1) + 256 * cb.block, UB, 256))
    rows = rows[: rng.choice((2, 8, 60))]
    source, result = await device.upload(rows), await device.buffer(rows.shape)
    await (await device.stream()).run(cb, source, result, blocks=len(rows))
    np.testing.assert_array_equal(result.array, rows)


async def idle(device, rng):
    await device.noop(rng.randint(1, 6))


async def pipeline(device, rng):
    """A value is handed from stream to stream."""
    streams = [await device.stream(priority=rng.choice(("low", "normal"))) for _ in range(2)]
    words, value, events = await device.buffer(4, np.int32), rng.randrange(1 << 30), []
    words.array[0] = value
    for step in range(3):
        cb = CommandBuilder()
        cb.store(cb.arg(0) + 4 * step + 4, cb.load(cb.arg(0) + 4 * step) + 1)
        events.append(await streams[step % 2].launch(cb, words, wait=events[-1:]))
    for event in events:
        await event.wait()
    assert words.array.tolist() == [value + step for step in range(4)]


async def misbehave(device, rng):
    """A job that hangs or faults, which must be its own client's loss alone."""
    cb, stream, word = CommandBuilder(), await device.stream(), await device.buffer(1, np.int32)
    if rng.random() < 0.5:
        cb.poll(cb.arg(0), 1)
    else:
        cb.store(16, 1)
    try:
        await stream.run(cb, word)
    except JobError:
        return
    raise AssertionError("a bad job was reported as a success")


async def give_up(device, rng):
    with trio.move_on_after(rng.choice((2e-5, 2e-4, 7e-3)) * rng.random()):
        await compute(device, rng)


async def when_there_is_room(act, device, rng):
    """XDNA refuses a context while partitions of other widths hold the columns (SOLVER-7)."""
    for attempt in range(20):
        try:
            return await act(device, rng)
        except OSError as error:
            if "no place for a partition" not in str(error):
                raise
        await trio.sleep(0.002 * 2**attempt)
    raise AssertionError("the columns were never given back")


def holdings(machine):
    buses = [hardware.device.bus for hardware in machine.hardware]
    return machine.kernel.allocated(), [bus.iommu.mapped for bus in buses]


async def main(machine):
    rng, kernel = random.Random(machine.sim.seed), machine.kernel
    at_boot, struck, failures = holdings(machine), [], []

    def note(_, event):
        if isinstance(event, FaultInjected):
            owner = kernel.owner_of(event.dev, event.target)
            struck.append((event, owner.name if owner else event.target))

    async def client(process, index, acts, rng):
        await machine.sim.sleep(rng.randrange(200 * US))
        try:
            device = await machine.open_device(index, process=process)
            for act in acts:
                await when_there_is_room(act, device, rng)
            if rng.random() < 0.5:
                await device.close()
        except (JobError, OSError) as error:
            failures.append((process.name, kernel.devices[index], error))
        await process.exit()

    machine.sim.trace.attach(note)
    async with trio.open_nursery() as nursery:
        for index, device in enumerate(kernel.devices):
            acts = [compute, compute, idle, give_up]
            acts += [pipeline, misbehave] * (device.driver == "accelemu")
            for number in range(3):
                process = machine.process(f"{device.name}-{number}")
                mine = rng.choices(acts, k=rng.randint(1, 2))
                nursery.start_soon(client, process, index, mine, random.Random(rng.random()))

    for name, device, error in failures:
        assert any(reaches(*each, name, device) for each in struck), f"innocent {name}: {error!r}"
    machine.sim.faults.disarm()
    await machine.sim.sleep(300 * SEC)
    assert not kernel.fences.pending, machine.dump()
    assert holdings(machine) == at_boot or any(each.dead for each in kernel.devices)
    assert set(kernel.allocated()) <= set(at_boot[0]), kernel.allocated()
    for index, device in enumerate(kernel.devices):
        if not device.dead:
            async with await machine.open_device(index) as fresh:
                if device.driver == "qaic" and not any(f.kind in UNHEARD for f, _ in struck):
                    left = await fresh.card.resources()
                    assert (left.free_nsps, left.free_ddr_bytes) == (left.nsps, left.ddr_bytes)
                elif hasattr(device, "solver"):
                    assert not device.solver.partitions
                await idle(fresh, rng)


def reaches(fault, victim, name, device):
    """Whether the fault, which struck the process `victim` if any, excuses a failure of `name`."""
    if fault.kind == "eintr" and device.driver == "qaic":
        return victim == name  # MANAGE cannot be restarted.
    if fault.kind in HARMLESS or fault.dev not in ("", device.name):
        return False
    if fault.kind in HARMLESS_ON_NATIVE and device.driver == "accelemu":
        return False
    # As in Linux, amdxdna times out whoever has a job while the whole device is quiet (XDNA-33).
    shared = fault.kind == "hang" and device.driver.startswith("amdxdna")
    return fault.kind not in AIMED or shared or victim == name
