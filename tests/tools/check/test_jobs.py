"""Order between jobs, and between jobs and the host. Timing is made to hide every race here."""

import os
import select

import numpy as np
import pytest
import trio

from accelemu.uapi.structs import abi
from accelemu.umd import CommandBuilder, Copy, DType, JobError, Tile, Vector, VectorOp

pytestmark = pytest.mark.accelemu("gpu", "gpu", check=True, allow_findings=True)
LONG = 0.01


def fill(offset=0, rows=1, columns=64, stride=0):
    cb = CommandBuilder()
    tile = Tile(cb.arg(0) + offset, DType.U8, stride=stride)
    cb.run(Vector(VectorOp.FILL, tile, rows, columns, scalar=1))
    return cb


def kinds(machine):
    return [finding.kind for finding in machine.findings]


@pytest.fixture
async def buffer(device):
    return await device.buffer(4096)


@pytest.mark.parametrize("pause", [0, LONG])
@pytest.mark.parametrize(
    "order", [None, "earlier point", "queue", "event", "host wait", "query", "timeline", "relay"]
)
async def test_two_jobs_on_one_buffer(machine, device, stream, buffer, order, pause):
    other, timeline, wait = await device.stream(), await device.timeline(), []
    await stream.launch(fill(2048), buffer, signal=[timeline.at(1)])
    first = await stream.launch(fill(), buffer, signal=[timeline.at(2)], name="first")
    await trio.sleep(pause)
    if order == "host wait":
        await first.wait()
    while order == "query" and not await first.done():
        pass
    if order == "relay":
        wait = [await (await device.stream()).launch(fill(1024), buffer, wait=[first])]
    points = {"event": first, "timeline": timeline.at(2), "earlier point": timeline.at(1)}
    wait += [points[order]] if order in points else []
    second = await (stream if order == "queue" else other).launch(fill(32), buffer, wait=wait)
    await second.wait()
    await first.wait()
    if order not in (None, "earlier point"):
        assert machine.findings == []
        return
    (race,) = machine.findings
    assert (race.kind, race.start, race.end) == ("race", 32, 64)
    assert {access.job for access in race.accesses} == {first.job, second.job}
    assert f"must wait for job {first.job} 'first'" in race.missing


async def test_a_wait_on_a_finished_job_orders_the_waiter_and_not_the_host(machine, device, buffer):
    first = await (await device.stream()).launch(fill(), buffer)
    await trio.sleep(LONG)
    await (await device.stream()).launch(fill(1024), buffer, wait=[first])
    assert buffer.array[0] == 1
    assert kinds(machine) == ["race"]


@pytest.mark.parametrize(("offset", "races"), [(16, False), (15, True), (48, False), (49, True)])
async def test_interleaved_columns(machine, device, buffer, offset, races):
    for start in (0, offset):
        await (await device.stream()).launch(fill(start, 8, 16, 64), buffer)
    await trio.sleep(LONG)
    assert kinds(machine) == ["race"] * races


async def test_repeats_fold_into_one(machine, device, buffer):
    streams = [await device.stream() for _ in range(2)]
    for at in range(10):
        for stream in streams:
            await stream.launch(fill(64 * at), buffer)
    await trio.sleep(LONG)
    assert [finding.count for finding in machine.findings] == [10]


async def test_races_survive_the_sweeping_of_old_accesses(machine, device, stream):
    buffer, cb = await device.buffer(1 << 16), CommandBuilder()
    with cb.loop(1, 600) as at:
        cb.store(cb.arg(0) + cb.arg(1) + 8 * at, 1)
    await (await device.stream()).launch(fill(columns=4), buffer)
    for round_ in range(4):
        await stream.run(cb, buffer, 8192 * round_)
    assert machine.findings == []
    await stream.run(fill(columns=4), buffer)
    assert kinds(machine) == ["race"]


HOST_ACCESSES = {
    "index": (lambda b: b.array[3], True),
    "index elsewhere": (lambda b: b.array[64], False),
    "assignment": (lambda b: b.array.__setitem__(slice(60, 70), 2), True),
    "assignment elsewhere": (lambda b: b.array.__setitem__(slice(64, None), 2), False),
    "scattered": (lambda b: b.array[[500, 9]], True),
    "scattered elsewhere": (lambda b: b.array[[500, 90]], False),
    "columns": (lambda b: b.array.reshape(-1, 128)[:, 63:].sum(), True),
    "columns elsewhere": (lambda b: b.array.reshape(-1, 128)[::-1, 64:].sum(), False),
    "comparison": (lambda b: b.array == 1, True),
    "function": (lambda b: np.allclose(b.array, 1), True),
    "method": (lambda b: b.array.view(np.int32).tolist(), True),
    "conversion": (lambda b: np.array(b.array), True),
    "description": (lambda b: (b.array.shape, len(b.array), np.zeros_like(b.array)), False),
}


@pytest.mark.parametrize("name", HOST_ACCESSES)
async def test_the_host_touches_a_buffer_without_waiting(machine, stream, buffer, name):
    access, races = HOST_ACCESSES[name]
    await stream.run(fill(), buffer)
    access(buffer)
    assert machine.findings == []
    await stream.launch(fill(), buffer)
    await trio.sleep(LONG)
    access(buffer)
    assert kinds(machine) == ["race"] * races
    for finding in machine.findings:
        assert finding.accesses[1].line == access.__code__.co_firstlineno


@pytest.mark.parametrize("gated", [True, False])
async def test_the_host_fills_an_input_after_the_launch(machine, device, stream, buffer, gated):
    cb, gate = CommandBuilder(), await device.timeline()
    cb.run(Copy(cb.arg(0) + 64, cb.arg(0), 64))
    event = await stream.launch(cb, buffer, wait=[gate.at(1)] * gated)
    buffer.array[:64] = 5
    await gate.signal(1)
    await event.wait()
    assert buffer.array[64] == 5
    assert kinds(machine) == ["race"] * (not gated)


@pytest.mark.parametrize(("awaited", "races"), [(1, True), (2, False)])
async def test_a_poll_follows_the_store_that_it_needs(machine, device, buffer, awaited, races):
    producer, consumer = CommandBuilder(), CommandBuilder()
    for count in (1, 2):
        producer.run(Copy(producer.arg(0) + 64 * count, producer.arg(0) + 1024, 64))
        producer.store(producer.arg(0), count)
    consumer.poll(consumer.arg(0), awaited)
    consumer.run(Copy(consumer.arg(0) + 2048, consumer.arg(0) + 128, 64))
    for cb in (producer, consumer):
        await (await device.stream()).launch(cb, buffer)
        await trio.sleep(LONG)
    assert kinds(machine) == ["race"] * races


async def test_a_flag_that_a_command_clears_orders_again(machine, device, stream, buffer):
    producer, consumer, other = fill(64), CommandBuilder(), await device.stream()
    producer.store(producer.arg(0), 1)
    consumer.poll(consumer.arg(0), 1)
    consumer.run(Copy(consumer.arg(0) + 128, consumer.arg(0) + 64, 64))
    consumer.run(Copy(consumer.arg(0), consumer.arg(0) + 1024, 4))
    for _ in range(2):
        await stream.launch(producer, buffer)
        await other.run(consumer, buffer)
    assert machine.findings == []


class Client:
    """Raw submits on one device, to a buffer that it imports."""

    @classmethod
    async def open(cls, machine, index, process, dma_buf):
        self = cls()
        device = self.device = await machine.open_device(index, process=process)
        self.handle = (await device.ioctl(abi.DRM_IOCTL_PRIME_FD_TO_HANDLE, fd=dma_buf)).handle
        self.address = device.addresses.allocate(4096)
        await device.bind(bo_handle=self.handle, va=self.address, size=4096)
        self.stream, self.code = await device.stream(), bytes(fill())
        self.program = await device.load(self.code)
        return self

    async def fill(self, access=0, syncs=()):
        submit = abi.drm_accelemu_queue_submit(
            stream_addr=self.program.address,
            stream_size=len(self.code),
            args=[self.address],
            arg_count=1,
            syncs=list(syncs),
            bos=[abi.drm_accelemu_bo_access(handle=self.handle, flags=access)] * bool(access),
        )
        request, group = abi.DRM_IOCTL_ACCELEMU_GROUP_SUBMIT, self.stream._group
        await self.device.ioctl(request, group_handle=group, queue_submits=[submit])


@pytest.mark.parametrize("pause", [0, LONG])
@pytest.mark.parametrize("order", [None, "both read", "implicit", "poll", "sync", "sync file"])
async def test_two_devices_share_a_dma_buf(machine, device, buffer, order, pause):
    process, request = device.process, abi.DRM_IOCTL_PRIME_HANDLE_TO_FD
    fd = (await device.ioctl(request, handle=buffer.handle, flags=os.O_RDWR)).fd
    first, second = [await Client.open(machine, at, process, fd) for at in range(2)]
    read, write = abi.DRM_ACCELEMU_BO_ACCESS_READ, abi.DRM_ACCELEMU_BO_ACCESS_WRITE
    await first.fill(read if order == "both read" else write)
    await trio.sleep(pause)
    syncs = []
    if order == "poll":
        await process.poll({fd: select.POLLOUT})
    elif order == "sync":
        await process.ioctl(fd, abi.DMA_BUF_IOCTL_SYNC, abi.dma_buf_sync(flags=abi.DMA_BUF_SYNC_RW))
    elif order == "sync file":
        exported = abi.dma_buf_export_sync_file(flags=abi.DMA_BUF_SYNC_RW)
        await process.ioctl(fd, abi.DMA_BUF_IOCTL_EXPORT_SYNC_FILE, exported)
        handle = (await second.device.timeline()).handle
        flags = abi.DRM_SYNCOBJ_FD_TO_HANDLE_FLAGS_IMPORT_SYNC_FILE
        request = abi.DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE
        await second.device.ioctl(request, handle=handle, fd=exported.fd, flags=flags)
        syncs = [abi.drm_accelemu_sync_op(handle=handle)]
    await second.fill({"implicit": write, "both read": read}.get(order, 0), syncs)
    await trio.sleep(LONG)
    assert kinds(machine) == ["race"] * (order in (None, "both read"))


@pytest.mark.parametrize("early", [True, False])
async def test_a_sw_sync_fence_follows_what_the_host_did_before_it(machine, device, buffer, early):
    process, request = device.process, abi.DRM_IOCTL_PRIME_HANDLE_TO_FD
    fd = (await device.ioctl(request, handle=buffer.handle, flags=os.O_RDWR)).fd
    client, gate = await Client.open(machine, 1, process, fd), await process.open("/dev/sw_sync")
    fence = abi.sw_sync_create_fence_data(value=1)
    await process.ioctl(gate, abi.SW_SYNC_IOC_CREATE_FENCE, fence)
    imported = abi.dma_buf_import_sync_file(flags=abi.DMA_BUF_SYNC_WRITE, fd=fence.fence)
    await process.ioctl(fd, abi.DMA_BUF_IOCTL_IMPORT_SYNC_FILE, imported)
    await client.fill(abi.DRM_ACCELEMU_BO_ACCESS_WRITE)
    buffer.array[: 64 * early] = 2
    await process.ioctl(gate, abi.SW_SYNC_IOC_INC, np.ones(1, np.uint32))
    buffer.array[: 64 * (not early)] = 2
    await trio.sleep(LONG)
    assert kinds(machine) == ["race"] * (not early)


@pytest.mark.parametrize("pause", [0, LONG])
async def test_a_buffer_is_freed_under_a_job_that_has_its_address(machine, stream, buffer, pause):
    cb = CommandBuilder()
    cb.delay(LONG / 2)
    cb.store(cb.arg(0), 1)
    event = await stream.launch(cb, buffer.address)
    await trio.sleep(pause)
    await buffer.free()
    if pause:
        await event.wait()
    else:
        with pytest.raises(JobError, match="page fault"):
            await event.wait()
    (finding,) = machine.findings
    assert finding.kind == "use-after-unmap"
    assert {access.job for access in finding.accesses} == {None, event.job}


@pytest.mark.accelemu("gpu", check=True, overrides={"host.coherent": False})
@pytest.mark.parametrize("forgotten", [None, "for the device", "for the CPU"])
async def test_a_missing_cpu_cache_sync(machine, stream, buffer, forgotten):
    cb = CommandBuilder()
    cb.run(Copy(cb.arg(0) + 1024, cb.arg(0), 64))
    buffer.array[:64] = 5
    if forgotten != "for the device":
        await buffer.sync(for_device=True)
    await stream.run(cb, buffer.address)  # Given the buffer itself, the runtime would sync it.
    if forgotten != "for the CPU":
        await buffer.sync(for_device=False)
    assert buffer.array[1024] == (0 if forgotten else 5)
    assert kinds(machine) == ["stale-data"] * bool(forgotten)
    for finding in machine.findings:
        assert forgotten in finding.missing
        assert [access.action for access in finding.accesses] == ["write", "read"]
