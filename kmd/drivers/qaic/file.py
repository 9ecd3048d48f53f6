"""One user of the card, and the ioctls of the data path. Checks come in Linux's order."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from accelemu.kmd.drivers.qaic.buffer import QaicBuffer, Slice, Slicing
from accelemu.kmd.drivers.qaic.channel import Exchange
from accelemu.kmd.drivers.qaic.dbc import Submission
from accelemu.kmd.drm import DrmFile
from accelemu.kmd.drm.checks import check_pad
from accelemu.kmd.kernel import Process
from accelemu.uapi import abi, qaic
from accelemu.uapi.clock import MS, US
from accelemu.uapi.structs import ffi, sizeof

if TYPE_CHECKING:
    from accelemu.kmd.drivers.qaic.device import QaicDevice

_MAX_ENTRIES = 1 << 16


class QaicFile(DrmFile):
    """Its `client_id` is also the user handle that the card knows it by."""

    device: QaicDevice
    _terminated = False

    def create_bo(self, caller: Process, args: Any) -> None:
        check_pad(args)
        args.handle = self.add_buffer(QaicBuffer(self.device, args.size))

    def mmap_bo(self, caller: Process, args: Any) -> None:
        args.offset = self.buffers[args.handle].mmap_offset()

    def attach_slice_bo(self, caller: Process, args: Any) -> None:
        header = args.hdr
        if not header.count or not args.data:
            raise OSError(errno.EINVAL, "there are no slices")
        if header.dir not in (qaic.TO_DEVICE, qaic.FROM_DEVICE):
            raise OSError(errno.EINVAL, f"the direction must be 1 or 2, not {header.dir}")
        dbc = self.device.dbc(header.dbc_id)
        entries = _copy_entries(caller, "qaic_attach_slice_entry", args.data, header.count)
        buffer = self._buffer(header.handle)
        slices = [Slice(entry, buffer.size) for entry in entries]
        if buffer.slicing is not None:
            raise OSError(errno.EINVAL, f"{buffer} is already sliced, for {buffer.slicing.dbc}")
        dbc.check_user(self, errno.EINVAL)
        Slicing(buffer, dbc, header.dir, slices)

    def execute_bo(self, caller: Process, args: Any) -> None:
        self._execute(caller, args, partial=False)

    def partial_execute_bo(self, caller: Process, args: Any) -> None:
        self._execute(caller, args, partial=True)

    async def wait_bo(self, caller: Process, args: Any) -> None:
        check_pad(args)
        dbc = self.device.dbc(args.dbc_id)
        dbc.check_user(self, errno.EPERM)
        run = self._buffer(args.handle).run
        if run is None or not run.pending:
            return
        timeout_ms = args.timeout or self.device.config.wait_timeout_ms
        deadline = self.kernel.sim.now + timeout_ms * MS
        while run.pending:
            if not await caller.sleep_on(run.ended, run, deadline):
                if not run.overdue:
                    run.overdue = True
                    self.kernel.coredump(self.device.name, run)
                raise OSError(errno.ETIMEDOUT, f"waited {timeout_ms} ms for {run}")
        if run.error == errno.EPIPE:
            raise OSError(errno.EPIPE, f"the workload on {dbc} crashed")
        if run.error or dbc.blocked:
            raise OSError(errno.EPERM, f"{dbc} was taken away during the wait")

    def perf_stats_bo(self, caller: Process, args: Any) -> None:
        dbc = self.device.dbc(args.hdr.dbc_id)
        entries = _copy_entries(caller, "qaic_perf_stats_entry", args.data, args.hdr.count)
        for entry in entries:
            slicing = self._slicing(entry.handle)
            if slicing.dbc is not dbc:
                raise OSError(errno.EINVAL, f"{slicing.buffer} is sliced for {slicing.dbc}")
            run = slicing.buffer.run
            entry.num_queue_element = len(slicing.elements)
            entry.queue_level_before = run.level_before if run else 0
            entry.submit_latency_us = self.kernel.ioctl_cost // US if run else 0
            entry.device_latency_us = (run.processed - run.submitted) // US % 2**32 if run else 0
        caller.copy_to_user(args.data, b"".join(ffi.buffer(entry)[:] for entry in entries))

    def detach_slice_bo(self, caller: Process, args: Any) -> None:
        check_pad(args)
        slicing = self._slicing(args.handle)
        slicing.dbc.check_user(self, errno.EINVAL)
        if slicing.buffer.queued:
            raise OSError(errno.EBUSY, f"{slicing.buffer} is still queued")
        slicing.detach()

    async def flush(self, caller: Process) -> None:
        """The last close waits for the card to stop its DMA, and no signal cuts that short."""
        if self.refs == 1 and (exchange := self._terminate()):
            while exchange.pending:
                await exchange.ended.wait(exchange, latency=self.kernel.wakeup_cost)

    def postclose(self) -> None:
        self._terminate()

    def _terminate(self) -> Exchange | None:
        if self._terminated or self.device.dead:
            return None
        self._terminated = True
        kind = abi.QAIC_TRANS_TERMINATE_TO_DEV
        part = qaic.transaction("qaic_wire_terminate", kind, handle=self.client_id)
        exchange = self.device.channel.send(self.client_id, [part])
        exchange.on_end = self._release_dbcs
        return exchange

    def _release_dbcs(self, _: Exchange) -> None:
        for dbc in self.device.dbcs:
            if dbc.owner is self:
                dbc.release()

    def _execute(self, caller: Process, args: Any, *, partial: bool) -> None:
        if not args.hdr.count:
            raise OSError(errno.EINVAL, "there are no buffers")
        name = "qaic_partial_execute_entry" if partial else "qaic_execute_entry"
        entries = _copy_entries(caller, name, args.data, args.hdr.count)
        dbc = self.device.dbc(args.hdr.dbc_id)
        dbc.check_user(self, errno.EPERM)

        def submissions() -> Iterator[Submission]:
            for entry in entries:
                slicing = self._slicing(entry.handle)
                if partial and entry.resize > slicing.buffer.size:
                    raise OSError(errno.EINVAL, f"{slicing.buffer} has no {entry.resize} bytes")
                yield Submission(entry.handle, slicing, entry.resize if partial else None)

        dbc.execute(submissions())

    def _buffer(self, handle: int) -> QaicBuffer:
        buffer = self.buffers[handle]
        assert isinstance(buffer, QaicBuffer)
        return buffer

    def _slicing(self, handle: int) -> Slicing:
        buffer = self._buffer(handle)
        if buffer.slicing is None:
            raise OSError(errno.EINVAL, f"{buffer} is not sliced")
        return buffer.slicing


def _copy_entries(caller: Process, name: str, address: int, count: int) -> list[Any]:
    if count > _MAX_ENTRIES:
        raise OSError(errno.ENOMEM, f"the limit is {_MAX_ENTRIES} elements, not {count}")
    size = sizeof(name)
    data = bytes(caller.copy_from_user(address, count * size))
    return [qaic.parse(name, data[at : at + size]) for at in range(0, len(data), size)]
