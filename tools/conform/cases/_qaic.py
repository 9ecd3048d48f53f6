"""A user of the qaic driver, with the small workloads that its cases need."""

import contextlib
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from accelemu.tools.conform.case import Failure, expect_equal
from accelemu.tools.conform.client import Client
from accelemu.tools.conform.target import Target
from accelemu.tools.families.aic100 import Aic100Hardware
from accelemu.uapi import Struct, Syscalls, abi, qaic
from accelemu.uapi.clock import MS
from accelemu.uapi.cmd.packets import Copy
from accelemu.uapi.qaic import FROM_DEVICE, TO_DEVICE, SemaphoreOp
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.qaic.card import Card, CardError, HostBuffer, Slice
from accelemu.umd.qaic.image import DATA, Program, build_image

PAGE = 4096
INPUT, OUTPUT, SPARE = DATA + PAGE, DATA + 2 * PAGE, DATA + 3 * PAGE
DATA_BYTES = 16 * PAGE
"""A workload's data starts with its doorbell, and the rest from SPARE is the case's to use."""

DONE = SemaphoreOp(abi.QAIC_SEM_INC, 0)
WHEN_DONE = SemaphoreOp(abi.QAIC_SEM_WAIT_GT_0, 0, presync=1)
NEVER = SemaphoreOp(abi.QAIC_SEM_WAIT_GT_0, 31, presync=1)
STATUS_QUERY = struct.pack("<II", 12, 8)
SMALL_SEGMENTS = {"qaic.segment_bytes": PAGE}


def echo_image(*, nsps: int = 1, seconds: float = 0, data_bytes: int = DATA_BYTES) -> bytes:
    """At each doorbell, its NSPs wait, copy a share each of INPUT to OUTPUT, and do DONE."""
    builder, share = HexagonBuilder(), -(-PAGE // nsps)
    builder.delay(seconds)
    builder.run(Copy(OUTPUT + builder.arg(0), INPUT + builder.arg(0), builder.arg(1)))
    starts = range(0, PAGE, share)
    programs = [Program(bytes(builder), (at, min(share, PAGE - at))) for at in starts]
    return build_image(programs, data_bytes, doorbell=DATA, after=[DONE])


class Echo(NamedTuple):
    """An active `echo_image`, with a buffer sliced for each direction."""

    user: "User"
    dbc: int
    source: HostBuffer
    result: HostBuffer

    async def start(self, fill: int = 1) -> None:
        self.source.mapping.data[:] = fill
        await self.user.execute(self.dbc, self.source.handle, self.result.handle)

    async def wait(self) -> None:
        await self.user.wait(self.dbc, self.result.handle)

    async def check(self, fill: int = 0x5A) -> None:
        """A page goes to the card and comes back."""
        await self.start(fill)
        await self.wait()
        expect_equal(set(self.result.mapping.data.tolist()), {fill}, "what came back")


class User(Card):
    def __init__(self, client: Client, target: Target) -> None:
        super().__init__(client.sys, client.fd)
        self.client = client
        self.call = client.call
        self.reply = b""
        self.reply_count = 0
        """What the latest `manage` left in its buffer and its count, whether or not it failed."""
        self._target = target

    @property
    def hardware(self) -> Aic100Hardware:
        hardware = self._target.machine.hardware[0]
        assert isinstance(hardware, Aic100Hardware)
        return hardware

    async def manage(self, *parts: bytes, **fields: Any) -> list[tuple[int, bytes]]:
        request = b"".join(parts)
        data = bytearray(request.ljust(qaic.MAX_MESSAGE, b"\0"))
        fields = {"len": len(request), "count": len(parts), "data": data, **fields}
        message = abi.qaic_manage_msg(**fields)
        try:
            await self.process.ioctl(self.fd, abi.DRM_IOCTL_QAIC_MANAGE, message)
        finally:
            self.reply, self.reply_count = bytes(data[: message.len]), message.count
        return list(qaic.transactions(self.reply))

    async def idle_dbc(self, queue_size: int = 64) -> int:
        return await self.activate(await self.load_image(echo_image()), queue_size=queue_size)

    async def echo(self, image: int = 0, **options: Any) -> Echo:
        """Activate the loaded `image`, or a new one made with `options`."""
        dbc = await self.activate(image or await self.load_image(echo_image(**options)))
        source = await self.sliced(dbc, TO_DEVICE, Slice(INPUT, PAGE, doorbell=DATA))
        result = await self.sliced(dbc, FROM_DEVICE, Slice(OUTPUT, PAGE, semaphores=[WHEN_DONE]))
        return Echo(self, dbc, source, result)

    async def sliced(
        self, dbc: int, direction: int, *slices: Slice, size: int = PAGE
    ) -> HostBuffer:
        buffer = await self.create_buffer(size)
        await self.attach(buffer.handle, dbc, direction, slices)
        return buffer

    async def stuck(self, dbc: int) -> int:
        """Queue a buffer that will never be answered, and return its handle."""
        buffer = await self.sliced(dbc, FROM_DEVICE, Slice(semaphores=[NEVER]))
        await self.execute(dbc, buffer.handle)
        return buffer.handle

    async def run(self, dbc: int, buffer: HostBuffer, timeout_ms: int = 0) -> None:
        await self.execute(dbc, buffer.handle)
        await self.wait(dbc, buffer.handle, timeout_ms)

    async def peek(self, dbc: int, address: int, size: int) -> bytes:
        buffer = await self.sliced(dbc, FROM_DEVICE, Slice(address, size), size=size)
        await self.run(dbc, buffer)
        return buffer.mapping.data.tobytes()

    async def attach_raw(self, entries: Sequence[Struct] | int, **header: int) -> None:
        count = 1 if isinstance(entries, int) else len(entries)
        fields = {"count": count, "dir": TO_DEVICE, **header}
        await self.call(abi.DRM_IOCTL_QAIC_ATTACH_SLICE_BO, hdr=fields, data=entries)

    async def execute_part(self, dbc: int, handle: int, resize: int) -> None:
        entry = abi.qaic_partial_execute_entry(handle=handle, resize=resize)
        header = {"count": 1, "dbc_id": dbc}
        await self.call(abi.DRM_IOCTL_QAIC_PARTIAL_EXECUTE_BO, hdr=header, data=[entry])

    async def detach(self, handle: int, pad: int = 0) -> None:
        await self.call(abi.DRM_IOCTL_QAIC_DETACH_SLICE_BO, handle=handle, pad=pad)

    async def stats(self, dbc: int, handle: int) -> Struct:
        entry: Struct = abi.qaic_perf_stats_entry(handle=handle)
        header = {"count": 1, "dbc_id": dbc}
        await self.call(abi.DRM_IOCTL_QAIC_PERF_STATS_BO, hdr=header, data=[entry])
        return entry

    async def free(self) -> tuple[int, int, int]:
        """The card's free NSPs, DBCs and bytes."""
        resources = await self.resources()
        return resources.free_nsps, resources.free_dbcs, resources.free_ddr_bytes

    async def state(self, dbc: int) -> int:
        node = self._target.node.rpartition("/")[2]
        return int(await self.client.read_file(f"/sys/class/accel/{node}/dbc{dbc}_state"))

    async def await_restart(self, dbc: int) -> None:
        while await self.state(dbc):
            await self.process.clock.sleep(MS)


async def open_user(t: Target, process: Syscalls | None = None) -> User:
    """The passthrough commands are ours, so no case runs on a real card."""
    user = User(await t.driver_client("qaic", process), t)
    t.emulated(user.process)
    return user


@contextlib.contextmanager
def expect_refusal(status: int) -> Iterator[None]:
    """The block must fail with this status from the card."""
    try:
        yield
    except CardError as error:
        expect_equal(error.status, status, "the card's status")
    else:
        raise Failure(f"the card agreed, expected status {status}")
