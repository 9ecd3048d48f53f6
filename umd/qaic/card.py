"""An open Cloud AI 100: the qaic ioctls and the card's passthrough commands, as methods."""

import errno
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from accelemu.uapi import Mapping, Struct, Syscalls, abi, qaic
from accelemu.uapi.qaic import SemaphoreOp
from accelemu.uapi.structs import Bytes, StructArray, sizeof
from accelemu.uapi.syscalls import drm_ioctl
from accelemu.umd.qaic.image import qaic_sem

_ERRNOS = {
    abi.ACCELEMU_QAIC_BUSY: errno.EBUSY,
    abi.ACCELEMU_QAIC_NO_MEMORY: errno.ENOMEM,
    abi.ACCELEMU_QAIC_NO_NSP: errno.ENOSPC,
}
_DMA_ADDRESS_AT = 16


class CardError(OSError):
    """The card refused a command. `status` and `reason` are its own."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(_ERRNOS.get(status, errno.EINVAL), f"the card refused: {reason}")
        self.status = status
        self.reason = reason


class HostBuffer(NamedTuple):
    handle: int
    mapping: Mapping


class Slice(NamedTuple):
    """`size` bytes at `offset` in a buffer and at `address` on the card, and their signals."""

    address: int = 0
    size: int = 0
    offset: int = 0
    semaphores: Sequence[SemaphoreOp] = ()
    doorbell: int = 0
    """The address of a 32-bit word to set to 1 afterwards."""

    def entry(self) -> Struct:
        entry: Struct = abi.qaic_attach_slice_entry(
            dev_addr=self.address,
            size=self.size,
            offset=self.offset,
            db_addr=self.doorbell,
            db_data=1,
            db_len=32 if self.doorbell else 0,
            **{f"sem{at}": qaic_sem(op) for at, op in enumerate(self.semaphores)},
        )
        return entry


def command(number: int, argument: int = 0, **fields: int) -> bytes:
    """A passthrough transaction."""
    request = abi.accelemu_qaic_request(command=number, argument=argument, **fields)
    return qaic.passthrough(abi.QAIC_TRANS_PASSTHROUGH_FROM_USR, bytes(request))


def activation(queue_size: int, **fields: int) -> bytes:
    name, kind = "qaic_manage_trans_activate_to_dev", abi.QAIC_TRANS_ACTIVATE_FROM_USR
    return qaic.transaction(name, kind, b"", queue_size=queue_size, **fields)


def deactivation(dbc: int, **fields: int) -> bytes:
    name, kind = "qaic_manage_trans_deactivate", abi.QAIC_TRANS_DEACTIVATE_FROM_USR
    return qaic.transaction(name, kind, b"", dbc_id=dbc, **fields)


class Card:
    """One file of the driver, and so one user of the card."""

    def __init__(self, process: Syscalls, fd: int) -> None:
        self.process = process
        self.fd = fd
        self.buffers: list[HostBuffer] = []
        self.images: dict[int, int] = {}
        """What this file last activated on each DBC. After a crash a DBC may go to another."""

    # The control path.

    async def resources(self) -> Any:
        """A `struct accelemu_qaic_resources`."""
        _, body = await self._command(command(abi.ACCELEMU_QAIC_RESOURCES))
        return qaic.parse("accelemu_qaic_resources", body)

    async def load_image(self, image: bytes) -> int:
        return await self._load(abi.ACCELEMU_QAIC_LOAD_IMAGE, image)

    async def load_constants(self, constants: bytes | Bytes) -> int:
        return await self._load(abi.ACCELEMU_QAIC_LOAD_CONSTANTS, constants)

    async def unload_image(self, image: int) -> None:
        await self._command(command(abi.ACCELEMU_QAIC_UNLOAD_IMAGE, image))

    async def unload_constants(self, constants: int) -> None:
        await self._command(command(abi.ACCELEMU_QAIC_UNLOAD_CONSTANTS, constants))

    async def activate(self, image: int, constants: int = 0, queue_size: int = 64) -> int:
        """Start an image on idle NSPs, and return its DBC."""
        request = command(abi.ACCELEMU_QAIC_ACTIVATE, image, constants=constants)
        dbc, _ = await self._command(request + activation(queue_size))
        self.images[dbc] = image
        return dbc

    async def deactivate(self, dbc: int, *, if_idle: bool = False) -> None:
        """With `if_idle`, a workload that is busy stays, and the error says what it waits for."""
        flags = abi.ACCELEMU_QAIC_IF_IDLE if if_idle else 0
        request = command(abi.ACCELEMU_QAIC_DEACTIVATE, dbc, flags=flags)
        await self._command(deactivation(dbc) + request)

    async def last_crash(self) -> str:
        return _text((await self._command(command(abi.ACCELEMU_QAIC_STATUS)))[1])

    # The data path.

    async def create_buffer(self, size: int) -> HostBuffer:
        created = await self._ioctl(abi.DRM_IOCTL_QAIC_CREATE_BO, abi.qaic_create_bo(size=size))
        handle = created.handle
        where = await self._ioctl(abi.DRM_IOCTL_QAIC_MMAP_BO, abi.qaic_mmap_bo(handle=handle))
        self.buffers.append(
            HostBuffer(handle, await self.process.mmap(self.fd, size, where.offset))
        )
        return self.buffers[-1]

    async def destroy_buffer(self, buffer: HostBuffer) -> None:
        self.buffers.remove(buffer)
        await self.process.munmap(buffer.mapping)
        await self._ioctl(abi.DRM_IOCTL_GEM_CLOSE, abi.drm_gem_close(handle=buffer.handle))

    async def attach(self, handle: int, dbc: int, direction: int, slices: Sequence[Slice]) -> None:
        header = {"count": len(slices), "dbc_id": dbc, "handle": handle, "dir": direction}
        entries = [each.entry() for each in slices]
        request = abi.qaic_attach_slice(hdr=header, data=entries)
        await self._ioctl(abi.DRM_IOCTL_QAIC_ATTACH_SLICE_BO, request)

    async def execute(self, dbc: int, *handles: int) -> None:
        entries = [abi.qaic_execute_entry(handle=handle) for handle in handles]
        request = abi.qaic_execute(hdr={"count": len(entries), "dbc_id": dbc}, data=entries)
        await self._ioctl(abi.DRM_IOCTL_QAIC_EXECUTE_BO, request)

    async def wait(self, dbc: int, handle: int, timeout_ms: int = 0) -> None:
        request = abi.qaic_wait(handle=handle, timeout=timeout_ms, dbc_id=dbc)
        await self._ioctl(abi.DRM_IOCTL_QAIC_WAIT_BO, request)

    async def _load(self, number: int, data: bytes | Bytes) -> int:
        name, kind = "qaic_manage_trans_dma_xfer", abi.QAIC_TRANS_DMA_XFER_FROM_USR
        dma = qaic.transaction(name, kind, tag=1, size=len(data))
        return (await self._command(dma + command(number, 1), lent=data))[0]

    async def _command(
        self, request: bytes, lent: bytes | Bytes | None = None
    ) -> tuple[int, bytes]:
        """The id and the body of the reply to the one passthrough in `request`.

        With `lent`, the first transaction is a DMA, and is given that memory's address.
        """
        data = StructArray([])
        data.memory = memoryview(bytearray(request.ljust(qaic.MAX_MESSAGE, b"\0")))
        if lent is not None:
            data.pointees[_DMA_ADDRESS_AT] = np.frombuffer(lent, np.uint8)
        count = len(list(qaic.transactions(request)))
        message = abi.qaic_manage_msg(len=len(request), count=count, data=data)
        try:
            # After a signal the card still carries the message out, so it must not be sent again.
            await self.process.ioctl(self.fd, abi.DRM_IOCTL_QAIC_MANAGE, message)
        except OSError as error:
            if error.errno != errno.ECANCELED:  # With that, the reply is there, and says more.
                raise
        _, answer = next(qaic.transactions(bytes(data.memory[: message.len])))
        payload = qaic.payload_of(answer)
        reply = qaic.parse("accelemu_qaic_reply", payload)
        body = payload[sizeof("accelemu_qaic_reply") :]
        if reply.status:
            raise CardError(reply.status, _text(body))
        return reply.id, body

    async def _ioctl(self, request: int, argument: Struct) -> Struct:
        return await drm_ioctl(self.process, self.fd, request, argument)


def _text(body: bytes) -> str:
    return body.rstrip(b"\0").decode(errors="replace")
