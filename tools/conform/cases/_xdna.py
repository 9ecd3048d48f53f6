"""An amdxdna client that speaks raw ioctls, as XRT does, for the cases to share."""

import mmap
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from accelemu.tools.conform.case import Skip
from accelemu.tools.conform.client import FOR_SUBMIT, Client
from accelemu.tools.conform.target import Target
from accelemu.tools.families.xdna import XdnaHardware
from accelemu.uapi import Mapping, Struct, Syscalls, abi
from accelemu.uapi.clock import SEC
from accelemu.uapi.structs import Bytes, overlay, sizeof

DRIVER = "amdxdna_accel_driver"
CHUNK = 64 << 20
HEAP_BASE = 0x4000000
INVALID = 2**64 - 1
MAP_FIXED, MAP_LOCKED = 0x10, 0x2000
SHARE, HEAP, DEV, CMD = 1, 2, 3, 4
NEW, COMPLETED, ERROR, ABORT, TIMEOUT = 1, 4, 5, 6, 8
START_CU, CHAIN, START_NPU, PREEMPT, PREEMPT_ELF = 0, 19, 20, 21, 22
NOOP, MARK, REGISTER_WRITE = 5, 6, 0
REALTIME, HIGH, NORMAL, LOW = 0x100, 0x180, 0x200, 0x280


class Bo(NamedTuple):
    handle: int
    address: int
    """As the device knows it."""
    data: Bytes

    @property
    def state(self) -> int:
        return int(self.data[0]) & 0xF

    def word(self, index: int) -> int:
        return int(self.data.view("<u4")[index])


class Context(NamedTuple):
    handle: int
    syncobj: int


def hardware(t: Target) -> XdnaHardware:
    found = t.machine.hardware[0]
    assert isinstance(found, XdnaHardware)
    return found


def stand_in(t: Target, seconds: float, function: Callable[..., object] = lambda *_: None) -> bytes:
    """An overlay whose commands take `seconds`, and then call `function` with their buffers."""
    image = f"overlay {t.machine.kernel.next_id('overlay')}.".encode()
    hardware(t).array.bind_stand_in(image, function, seconds)
    return image


def packet(opcode: int, payload: bytes, masks: Sequence[int] = (1,)) -> bytes:
    count, extra = len(masks) + len(payload) // 4, max(len(masks) - 1, 0)
    header = 3 << 28 | opcode << 23 | count << 12 | extra << 10 | NEW
    return struct.pack(f"<{1 + len(masks)}I", header, *masks) + payload


class Npu(Client):
    def __init__(self, process: Syscalls, fd: int) -> None:
        super().__init__(process, fd)
        self.mappings: list[Mapping] = []
        self.heaps: list[Mapping] = []
        self._window = 0
        self._noop: Bo | None = None
        self._scratch: Bo | None = None

    @classmethod
    async def open(cls, t: Target, process: Syscalls | None = None, *, heap: bool = True) -> Self:
        client = await t.driver_client(DRIVER, process)
        npu = cls(client.sys, client.fd)
        if heap:
            await npu.add_heap()
        return npu

    @classmethod
    async def open_kind(cls, t: Target, *kinds: str, privileged: bool = False) -> Self:
        """Skips the case unless the device is one of `npu1`, `npu4` and `npu4-spatial` given."""
        npu = await cls.open(t, t.process(privileged=privileged))
        kind = "npu1"
        if await npu.columns() == 8:
            context = await npu.context()
            kind = "npu4" if await npu.place(context) == (0, 8) else "npu4-spatial"
            await npu.destroy(context)
        if kind not in kinds:
            raise Skip(f"not {' or '.join(kinds)}")
        return npu

    async def close(self) -> None:
        """Unmap first, since each mapping keeps the file open."""
        for mapping in self.mappings:
            await self.sys.munmap(mapping)
        await super().close()

    # Buffers.

    async def create(self, size: int, kind: int = SHARE, **fields: Any) -> int:
        made = await self.call(abi.DRM_IOCTL_AMDXDNA_CREATE_BO, size=size, type=kind, **fields)
        return int(made.handle)

    async def info(self, handle: int, **fields: Any) -> Struct:
        return await self.call(abi.DRM_IOCTL_AMDXDNA_GET_BO_INFO, handle=handle, **fields)

    async def map_bo(self, handle: int, size: int, flags: int = 0, address: int = 0) -> Mapping:
        offset, flags = (await self.info(handle)).map_offset, flags | mmap.MAP_SHARED
        mapping = await self.sys.mmap(self.fd, size, offset, flags=flags, address=address)
        self.mappings.append(mapping)
        return mapping

    async def free(self, handle: int) -> None:
        await self.call(abi.DRM_IOCTL_GEM_CLOSE, handle=handle)

    async def add_heap(self, size: int = CHUNK, skew: int = 0, flags: int = 0) -> int:
        """Map it after the last one, in a range that starts on a 64 MiB boundary, or `skew` on."""
        handle = await self.create(size, HEAP)
        await self.map_heap(handle, size, skew, flags)
        return handle

    async def map_heap(self, handle: int, size: int = CHUNK, skew: int = 0, flags: int = 0) -> None:
        if not self._window:
            anonymous = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            reserved = await self.sys.mmap(-1, 10 * CHUNK, prot=0, flags=anonymous)
            self._window = -(-reserved.address // CHUNK) * CHUNK
        self.heaps.append(await self.map_bo(handle, size, flags | MAP_FIXED, self._window + skew))
        self._window += skew + size

    async def buffer(self, content: bytes = b"", kind: int = SHARE, size: int = 4096) -> Bo:
        handle = await self.create(size, kind)
        if kind == DEV:
            info = await self.info(handle)
            heap = next(each for each in self.heaps[::-1] if each.address <= info.vaddr)
            made = Bo(handle, info.xdna_addr, heap.data[info.vaddr - heap.address :][:size])
        else:
            mapping = await self.map_bo(handle, size)
            made = Bo(handle, mapping.address, mapping.data)
        made.data[: len(content)] = np.frombuffer(content, np.uint8)
        return made

    async def sync(
        self, handle: int, offset: int = 0, size: int = 4096, direction: int = 0
    ) -> None:
        fields = {"offset": offset, "size": size, "direction": direction}
        await self.call(abi.DRM_IOCTL_AMDXDNA_SYNC_BO, handle=handle, **fields)

    # Contexts.

    async def create_context(self, **fields: Any) -> Struct:
        fields = {"qos_p": abi.amdxdna_qos_info(), "num_tiles": 4, **fields}
        return await self.call(abi.DRM_IOCTL_AMDXDNA_CREATE_HWCTX, **fields)

    async def context(self, columns: int = 1, image: bytes | None = None, **qos: int) -> Context:
        made = await self.create_context(num_tiles=4 * columns, qos_p=abi.amdxdna_qos_info(**qos))
        context = Context(made.handle, made.syncobj_handle)
        if image is not None:
            await self.configure(context, (await self.buffer(image, DEV)).handle)
        return context

    async def configure(self, context: Context, *overlays: int) -> None:
        block = struct.pack(f"<Q{len(overlays)}Q", len(overlays), *overlays)
        await self.config(context, 0, block, len(block))

    async def config(
        self, context: Context, kind: int, value: int | bytes, size: int = 0, pad: int = 0
    ) -> None:
        fields = {"param_type": kind, "param_val": value, "param_val_size": size, "pad": pad}
        await self.call(abi.DRM_IOCTL_AMDXDNA_CONFIG_HWCTX, handle=context.handle, **fields)

    async def destroy(self, context: Context, pad: int = 0) -> None:
        await self.call(abi.DRM_IOCTL_AMDXDNA_DESTROY_HWCTX, handle=context.handle, pad=pad)

    # Commands.

    async def code(self, *operations: int) -> Bo:
        """TXN control code of one-word operations."""
        count = len(operations)
        header = struct.pack("<6B2xII", 0, 1, 4, 6, 1, 1, count, 16 + 4 * count)
        return await self.buffer(header + struct.pack(f"<{count}I", *operations), DEV)

    async def command(
        self, opcode: int = START_CU, code: Bo | None = None, buffers: Sequence[int] = ()
    ) -> Bo:
        """A command buffer. Unless told otherwise it runs a no-op, and has one argument."""
        self._noop = self._noop or await self.code(NOOP)
        self._scratch = self._scratch or await self.buffer()
        address, buffers = (code or self._noop).address, buffers or [self._scratch.address]
        payload = struct.pack(f"<QQI{len(buffers)}Q", 3, address, 0, *buffers)
        if opcode != START_CU:
            payload = struct.pack("<Q8x" if opcode == START_NPU else "<Q32x", address) + payload
        return await self.buffer(packet(opcode, payload), CMD)

    async def chain(self, members: Sequence[Bo]) -> Bo:
        handles = [member.handle for member in members]
        payload = struct.pack(f"<I20x{len(handles)}Q", len(handles), *handles)
        return await self.buffer(packet(CHAIN, payload, ()), CMD)

    async def submit(
        self, context: Context, command: Bo, args: Sequence[int] = (), **fields: Any
    ) -> int:
        fields = {"cmd_handles": command.handle, "cmd_count": 1, "arg_count": len(args), **fields}
        fields = {"hwctx": context.handle, "args": np.array(args, np.uint32), **fields}
        return int((await self.call(abi.DRM_IOCTL_AMDXDNA_EXEC_CMD, **fields)).seq)

    async def finish(self, context: Context, seq: int = 0) -> None:
        await self.wait([context.syncobj], [seq], flags=FOR_SUBMIT, timeout=100 * SEC)

    async def run(self, context: Context, command: Bo | None = None) -> int:
        """Submit, wait, and return the command's state."""
        command = command or await self.command()
        await self.finish(context, await self.submit(context, command))
        return command.state

    # Queries.

    async def get(self, param: int, buffer: Any, size: int | None = None) -> int:
        """GET_INFO. Returns `buffer_size` as the driver left it."""
        size = len(bytes(buffer)) if size is None else size
        fields = {"param": param, "buffer": buffer, "buffer_size": size}
        return int((await self.call(abi.DRM_IOCTL_AMDXDNA_GET_INFO, **fields)).buffer_size)

    async def ask(self, param: int, name: str) -> Any:
        answer = bytearray(sizeof(name))
        await self.get(param, answer)
        return overlay(name, answer)

    async def array(self, param: int, buffer: Any, size: int, count: int, pad: int = 0) -> Struct:
        fields = {"buffer": buffer, "element_size": size, "num_element": count, "pad": pad}
        return await self.call(abi.DRM_IOCTL_AMDXDNA_GET_ARRAY, param=param, **fields)

    async def set(self, param: int, value: int) -> None:
        fields = {"param": param, "buffer": struct.pack("<Q", value), "buffer_size": 8}
        await self.call(abi.DRM_IOCTL_AMDXDNA_SET_STATE, **fields)

    async def listing(self) -> list[Any]:
        """Every context on the device."""
        data = bytearray(144 * 32)
        count = (await self.array(0, data, 144, 32)).num_element
        return [overlay("amdxdna_drm_hwctx_entry", data[144 * at :]) for at in range(count)]

    async def entry(self, context: Context) -> Any:
        wanted = self.sys.pid, context.handle
        return next(each for each in await self.listing() if (each.pid, each.context_id) == wanted)

    async def place(self, context: Context) -> tuple[int, int]:
        entry = await self.entry(context)
        return entry.start_col, entry.num_col

    async def columns(self) -> int:
        return int((await self.ask(1, "amdxdna_drm_query_aie_metadata")).cols)

    async def clock(self) -> int:
        clocks = await self.ask(3, "amdxdna_drm_query_clock_metadata")
        return int(clocks.h_clock.freq_mhz)

    async def resources(self) -> Any:
        return await self.ask(12, "amdxdna_drm_get_resource_info")

    async def heap_usage(self) -> str:
        return (await self.fdinfo())[f"{DRIVER}-heap-alloc"]
