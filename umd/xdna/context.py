"""A hardware context, and the commands that run in it, in the calling convention of XRT."""

import struct
from typing import Any, NamedTuple, Self

import numpy as np
import trio

from accelemu.uapi.cmd.aie import IMAGE_HEADER
from accelemu.uapi.errors import InputError
from accelemu.uapi.structs import Struct, abi
from accelemu.umd.errors import JobError
from accelemu.umd.xdna.dataflow import Program, Target
from accelemu.umd.xdna.dataflow.graph import MAX_TENSORS
from accelemu.umd.xdna.memory import Buffer, HeapBlock, Memory

MAX_PROGRAMS = 32

_PACKET_WORDS = 1024
_QUEUE_DEPTH = 4
_FOREVER = 2**63 - 1
_STATES = {
    getattr(abi, f"ERT_CMD_STATE_{name}"): name
    for name in ("NEW", "COMPLETED", "ERROR", "ABORT", "TIMEOUT")
}


class _Loaded(NamedTuple):
    cu: int
    overlay: HeapBlock
    control: HeapBlock


class Context:
    """Columns of the array, perhaps shared with other contexts. Make one with `device.context`."""

    def __init__(self, memory: Memory, created: Struct, target: Target, preemptible: bool) -> None:
        self.memory = memory
        self.handle: int = created.handle
        self.syncobj: int = created.syncobj_handle
        """Command n signals its point n."""
        self.target = target
        """What to compile its programs for."""
        self.pending: list[Command] = []
        self.spare_packets: list[Buffer] = []
        self._preemptible = preemptible
        self._loaded: dict[Program, _Loaded] = {}
        self._configured = self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def load(self, *programs: Program) -> None:
        """Give the context its programs. The driver allows this only once."""
        memory, programs = self.memory, tuple(dict.fromkeys(programs))
        if not 1 <= len(programs) <= MAX_PROGRAMS:
            raise InputError(f"a context loads 1 to {MAX_PROGRAMS} programs, not {len(programs)}")
        await memory.process.clock.gate()
        self._check_open()
        if self._configured:
            raise InputError("a context's programs are loaded once, all together")
        self._configured = True
        config = bytes(abi.amdxdna_hwctx_param_config_cu(num_cus=len(programs)))
        loaded = {}
        for cu, program in enumerate(programs):
            if probe := memory.process.trace.probe:
                probe.load(program.overlay)
                probe.load(program.control)
            overlay = await memory.store(program.overlay)
            loaded[program] = _Loaded(cu, overlay, await memory.store(program.control))
            config += bytes(abi.amdxdna_cu_config(cu_bo=overlay.handle))
        await memory.ioctl(
            abi.DRM_IOCTL_AMDXDNA_CONFIG_HWCTX,
            handle=self.handle,
            param_type=abi.DRM_AMDXDNA_HWCTX_CONFIG_CU,
            param_val=config,
            param_val_size=len(config),
        )
        self._loaded = loaded

    async def launch(self, program: Program, *arguments: Buffer | int) -> "Command":
        """Queue a run of `program`. It blocks while the context has four unfinished commands."""
        memory = self.memory
        await memory.process.clock.gate()
        self._check_open()
        if program not in self._loaded:
            raise InputError("the program is not one of those that this context has loaded")
        _check_arguments(program, arguments, memory)
        buffers = tuple(each for each in arguments if isinstance(each, Buffer))
        loaded = self._loaded[program]
        if self.spare_packets:
            packet = self.spare_packets.pop()
        else:
            packet = await memory.allocate(abi.AMDXDNA_BO_CMD, (_PACKET_WORDS,), np.dtype("<u4"))
        words = np.frombuffer(self._encode(loaded, arguments), "<u4")
        packet.array[: len(words)] = words
        handles = [loaded.control.handle, *dict.fromkeys(buffer.handle for buffer in buffers)]
        sent = await memory.ioctl(
            abi.DRM_IOCTL_AMDXDNA_EXEC_CMD,
            hwctx=self.handle,
            cmd_handles=packet.handle,
            cmd_count=1,
            args=np.array(handles, np.uint32),
            arg_count=len(handles),
        )
        command = Command(self, sent.seq, packet, loaded.control, buffers)
        if sent.seq == 0:
            await command.pin_fence()
        await self.settle(sent.seq - _QUEUE_DEPTH)
        return command

    async def run(self, program: Program, *arguments: Buffer | int) -> None:
        """Launch a program and wait for it."""
        await (await self.launch(program, *arguments)).wait()

    async def close(self) -> None:
        """Give up the columns, even if cancelled. Unfinished commands may run on for 2 s."""
        with trio.CancelScope(shield=True):
            await self._close()

    async def _close(self) -> None:
        memory = self.memory
        await memory.process.clock.gate()
        if self._closed or memory.fd < 0:
            return
        self._closed = True
        await memory.ioctl(abi.DRM_IOCTL_AMDXDNA_DESTROY_HWCTX, handle=self.handle)
        while self.pending:
            await self.pending[0].ended()
        await memory.ioctl(abi.DRM_IOCTL_SYNCOBJ_DESTROY, handle=self.syncobj)
        for _, overlay, control in self._loaded.values():
            await memory.release(overlay.handle)
            await memory.release(control.handle)
        while self.spare_packets:
            await self.spare_packets.pop().free()

    async def settle(self, seq: int) -> None:
        """Command `seq` is known to have ended, and so then have all before it."""
        for command in [each for each in self.pending if each.seq <= seq]:
            await command.settle()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("the context has been closed")

    def _encode(self, loaded: _Loaded, arguments: tuple[Buffer | int, ...]) -> bytes:
        address, size = loaded.control.address, len(loaded.control.data)
        opcode, payload = abi.ERT_START_CU, struct.pack("<I", 1 << loaded.cu)
        if self._preemptible:
            opcode = abi.ERT_START_NPU_PREEMPT
            payload += bytes(abi.amdxdna_cmd_preempt_data(inst_buf=address, inst_size=size))
        payload += struct.pack("<QQI", abi.AMDXDNA_OPERATION_TXN, address, size)
        words = [each.address if isinstance(each, Buffer) else each % 2**64 for each in arguments]
        payload += struct.pack(f"<{len(words)}Q", *words)
        header = abi.ERT_CMD_STATE_NEW | opcode << abi.AMDXDNA_CMD_OPCODE_SHIFT
        return (
            struct.pack("<I", header | len(payload) // 4 << abi.AMDXDNA_CMD_COUNT_SHIFT) + payload
        )


class Command:
    """A run that has been launched."""

    def __init__(
        self,
        context: Context,
        seq: int,
        packet: Buffer,
        control: HeapBlock,
        buffers: tuple[Buffer, ...],
    ) -> None:
        self.seq = seq
        self.state: str | None = None
        """Once it is known to have ended: COMPLETED, ERROR, TIMEOUT or ABORT."""
        self._context = context
        self._packet = packet
        self._control = control
        self._syncobj = context.syncobj
        self._report = ""
        self._listed_in = [context.pending, *(buffer.users for buffer in buffers)]
        for commands in self._listed_in:
            commands.append(self)

    async def wait(self) -> None:
        """Raises `JobError` unless it completes. The context stays usable either way."""
        await self.ended()
        if self.state != "COMPLETED":
            reason = self._report or "the driver's log says why"
            raise JobError(f"command {self.seq} ended in {self.state}: {reason}")

    async def ended(self) -> None:
        """Wait, whatever the outcome."""
        memory = self._context.memory
        await memory.process.clock.gate()
        if self.state is None and memory.fd >= 0:
            await memory.ioctl(
                abi.DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT,
                handles=np.array([self._syncobj], np.uint32),
                points=np.array([self.seq], np.uint64),
                count_handles=1,
                timeout_nsec=_FOREVER,
            )
        await self._context.settle(self.seq)

    async def pin_fence(self) -> None:
        """Point 0 means "the newest" (XDNA-28), so the first command keeps its fence elsewhere."""
        memory = self._context.memory
        own = (await memory.ioctl(abi.DRM_IOCTL_SYNCOBJ_CREATE)).handle
        await memory.ioctl(abi.DRM_IOCTL_SYNCOBJ_TRANSFER, src_handle=self._syncobj, dst_handle=own)
        self._syncobj = own

    async def settle(self) -> None:
        """Take its outcome from its packet, which is then free for another."""
        context, is_open = self._context, self._context.memory.fd >= 0
        if self.state is not None:
            return
        state = int(self._packet.array[0]) & abi.AMDXDNA_CMD_STATE_MASK if is_open else None
        self.state = _STATES.get(state, "ABORT")
        if self.state in ("ERROR", "TIMEOUT"):
            self._report = _read_report(self._control.data.tobytes())
        for commands in self._listed_in:
            commands[:] = [command for command in commands if command is not self]
        context.spare_packets.append(self._packet)
        if is_open and self._syncobj != context.syncobj:
            await context.memory.ioctl(abi.DRM_IOCTL_SYNCOBJ_DESTROY, handle=self._syncobj)


def _check_arguments(program: Program, buffers: tuple[Any, ...], memory: Memory) -> None:
    if program.tensors and len(buffers) != len(program.tensors):
        names = ", ".join(tensor.name for tensor in program.tensors)
        raise InputError(f"the program takes a buffer for each of {names}, not {len(buffers)}")
    if len(buffers) > MAX_TENSORS:
        raise InputError(f"a command takes at most {MAX_TENSORS} buffers, not {len(buffers)}")
    for buffer in buffers:
        if isinstance(buffer, int) and not program.tensors:
            continue
        if not isinstance(buffer, Buffer) or buffer.memory is not memory:
            raise InputError("a command takes buffers of its own device: use `device.upload`")
    for tensor, buffer in zip(program.tensors, buffers, strict=False):
        if buffer.array.nbytes < tensor.matrix.size:
            raise InputError(
                f"tensor {tensor.name} has {tensor.matrix.size:,} bytes, and its buffer only "
                f"{buffer.array.nbytes:,}"
            )


def _read_report(control: bytes) -> str:
    magic, _, size, _, _ = IMAGE_HEADER.unpack_from(control.ljust(IMAGE_HEADER.size))
    if magic != abi.ACCELEMU_AIE_CONTROL_MAGIC:
        return ""
    text = control[IMAGE_HEADER.size + size :].rstrip(b"\0").decode(errors="replace")
    return text.replace("\n", "\n  ")
