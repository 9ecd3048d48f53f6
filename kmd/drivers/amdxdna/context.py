"""A hardware context (XDNA-16 to XDNA-22): columns, a queue of jobs, and a timeline."""

from __future__ import annotations

import contextlib
import errno
import struct
from typing import TYPE_CHECKING, Any

from accelemu.firmware.platform.xdna import CORE_ROWS
from accelemu.kmd.drivers.amdxdna.buffers import DevBuffer
from accelemu.kmd.drivers.amdxdna.link import FirmwareLink
from accelemu.kmd.drivers.amdxdna.queue import DEPTH, JobQueue, XdnaJob
from accelemu.kmd.drivers.amdxdna.solver import Qos
from accelemu.kmd.fence.syncobj import Syncobj
from accelemu.kmd.kernel import Process
from accelemu.uapi import abi
from accelemu.uapi.clock import SEC
from accelemu.uapi.structs import overlay, sizeof
from accelemu.uapi.trace.queue import QueueCreate

if TYPE_CHECKING:
    from accelemu.kmd.drivers.amdxdna.file import AmdxdnaFile

DRAIN_TIMEOUT = 2 * SEC
_CU_ENTRY = struct.Struct("<IB3s")


class HwContext:
    # Set by `create`.
    handle: int
    start: int
    width: int
    queue: JobQueue
    syncobj: Syncobj

    def __init__(self, file: AmdxdnaFile, tiles: int, qos: Qos) -> None:
        self.file = file
        self.device = file.device
        self.pid = file.opener.pid
        self.number = file.kernel.next_id("hwctx")
        self.name = f"hwctx{self.number}"
        self.qos = qos
        self.asked_width = tiles // CORE_ROWS
        self.chain_buffers: list[int] = []
        """Heap addresses: one for each job that the firmware may have."""
        self.link = FirmwareLink(self)
        self._tiles = tiles

    def __str__(self) -> str:
        return f"{self.name} of {self.file.opener}"

    async def create(self) -> int:
        """Take all that it needs, or nothing (SOLVER-11). Returns its syncobj's handle."""
        device, file = self.device, self.file
        if len(device.solver.levels) >= device.config.contexts:
            raise OSError(errno.ENOSPC, f"the device's limit is {device.config.contexts} contexts")
        if not file.heap.parts:
            raise OSError(errno.ENOENT, "the file has no heap: create and map one first")
        async with contextlib.AsyncExitStack() as undo:
            for _ in range(DEPTH):
                self.chain_buffers.append(await file.allocate_in_heap(abi.AIE2_CHAIN_SIZE))
                undo.callback(file.heap.free, self.chain_buffers[-1])
            file.check_heap_growth(file.heap.reach)
            solver = device.solver.admit(
                self.name, self.pid, self._tiles, self.qos, device.placement_policy
            )
            partition = solver.partition_of(self.name)
            self.start, self.width = partition.start, partition.width
            await self.link.open()
            undo.push_async_callback(self.link.close)
            file.syncobjs.check_room()
            device.power.follow(solver.default_level)
            undo.pop_all()
        device.solver = solver
        self.queue = JobQueue(self)
        self.syncobj = Syncobj(file.kernel)
        self.handle = file.add_context(self)
        if device.sim.trace.on:
            owner = file.client_id, self.pid, self.handle
            priority = self.queue.entity.priority
            device.sim.trace.emit(QueueCreate(device.name, self.name, *owner, "npu", int(priority)))
        return file.add_syncobj(self.syncobj.get())

    async def drain(self) -> None:
        """Take no more jobs, and give the last one 2 s. The device's lock is not held for this."""
        self.queue.close()
        if self.queue.jobs:
            await self.queue.jobs[-1].finished.wait(None, self.device.sim.now + DRAIN_TIMEOUT)

    async def destroy(self) -> None:
        device, file = self.device, self.file
        await self.link.close()
        for line in device.management.read_log():
            device.log(line)
        await self.queue.destroy()
        device.solver = device.solver.release(self.name)
        with contextlib.suppress(OSError):
            device.power.follow(device.solver.default_level)
        for address in self.chain_buffers:
            file.heap.free(address)
        self.syncobj.put()
        del file.contexts[self.handle]

    def configure_cus(self, block: bytearray) -> None:
        if self.link.cus:
            raise OSError(errno.EINVAL, f"the CUs of {self.name} have been configured already")
        fixed = sizeof("amdxdna_hwctx_param_config_cu")
        config = overlay("amdxdna_hwctx_param_config_cu", block.ljust(fixed, b"\0"))
        count, entries = config.num_cus, block[fixed : fixed + config.num_cus * _CU_ENTRY.size]
        if any(config.pad) or not 0 < count <= abi.AIE2_MAX_CUS:
            raise OSError(errno.EINVAL, f"give 1 to {abi.AIE2_MAX_CUS} CUs, and zero padding")
        if len(entries) < count * _CU_ENTRY.size:
            raise OSError(errno.EINVAL, f"{len(block)} bytes are too few for {count} CUs")
        words = []
        for handle, function, pad in _CU_ENTRY.iter_unpack(entries):
            if any(pad):
                raise OSError(errno.EINVAL, "a CU's padding must be 0")
            address = self._dev_buffer(handle).address
            words.append(address >> abi.AIE2_HEAP_SHIFT | function << abi.AIE2_CU_FUNCTION_SHIFT)
        self.link.configure(abi.aie2_config_cu(num_cus=count, cus=words))

    async def set_debug_buffer(self, caller: Process, handle: int, *, assign: bool) -> None:
        buffer = self._dev_buffer(handle)
        if assign and buffer.debugs is not None:
            raise OSError(errno.EBUSY, f"{buffer} is a debug buffer already")
        if not assign and buffer.debugs is not self:
            raise OSError(errno.EINVAL, f"{buffer} is not the debug buffer of {self.name}")
        await self.debug_call(caller, abi.MSG_OP_CONFIG_DEBUG_BO, buffer, buffer.size * assign)
        buffer.debugs = self if assign else None

    async def debug_call(self, caller: Process, opcode: int, buffer: DevBuffer, size: int) -> None:
        """Send a message as a job, behind those that are queued, and wait for it (XDNA-21)."""
        request = abi.aie2_debug_bo(address=buffer.address, size=size)
        job = XdnaJob(self.queue.entity, [buffer], (opcode, request))
        await self.queue.submit(caller, job)
        await job.finished.wait()
        if job.finished.error:
            raise OSError(errno.EINVAL, f"the firmware did not take {buffer}")

    def entry(self) -> Any:
        """Its `struct amdxdna_drm_hwctx_entry`, whose start is also `amdxdna_drm_query_hwctx`."""
        qos = self.qos
        return abi.amdxdna_drm_hwctx_entry(
            context_id=self.handle,
            start_col=self.start,
            num_col=self.width,
            pid=self.pid,
            command_submissions=self.queue.submissions,
            command_completions=self.queue.completions,
            priority=qos.priority,
            heap_usage=self.file.heap.usage,
            state=abi.AMDXDNA_HWCTX_STATE_ACTIVE,
            pasid=self.file.pasid,
            gops=qos.gops,
            fps=qos.fps,
            dma_bandwidth=qos.dma_bandwidth,
            latency=qos.latency,
            frame_exec_time=qos.frame_exec_time,
        )

    def _dev_buffer(self, handle: int) -> DevBuffer:
        buffer = self.file.buffers.get(handle)
        if not isinstance(buffer, DevBuffer):
            raise OSError(errno.EINVAL, f"handle {handle} is not a DEV buffer")
        return buffer
