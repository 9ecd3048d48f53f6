"""An open amdxdna node.

Several tasks may use one device. Each call passes the clock's gate, or makes a system call, before
it touches shared state, so their order comes from the seed and not from Trio's shuffle.
"""

import contextlib
import struct
from collections.abc import AsyncIterator
from typing import Self

import numpy as np
import numpy.typing as npt
import trio

from accelemu.uapi.clock import MS
from accelemu.uapi.cmd.aie import CORE_ROWS
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.structs import Struct, abi
from accelemu.uapi.syscalls import Syscalls
from accelemu.umd.arrays import Array
from accelemu.umd.mapped import MappedDevice, checked_shape
from accelemu.umd.matmul import MatmulSpec, specify
from accelemu.umd.xdna.context import Context
from accelemu.umd.xdna.dataflow import Program, Target
from accelemu.umd.xdna.matmul import compile_matmul
from accelemu.umd.xdna.memory import Buffer, Memory

_PRIORITIES = {
    "low": abi.AMDXDNA_QOS_LOW_PRIORITY,
    "normal": abi.AMDXDNA_QOS_NORMAL_PRIORITY,
    "high": abi.AMDXDNA_QOS_HIGH_PRIORITY,
    "realtime": abi.AMDXDNA_QOS_REALTIME_PRIORITY,
}
_NPU1_TOP_MHZ = 1600
"""No ioctl names the generation, but each has its own table of clocks."""
_LOAD_TIME = 6 * MS
"""Enough to configure a whole array, which firmware does in the background and never announces."""

NO_OP = Program(overlay=bytes(8), control=struct.pack("<6B2xIII", 0, 1, 4, 6, 1, 1, 1, 20, 5))
"""TXN control code of one no-op, which needs no overlay."""


class XdnaDevice(MappedDevice[Buffer]):
    MATMUL_TYPES = ("int8", "bf16")

    def __init__(self, memory: Memory, columns: int, *, is_npu1: bool) -> None:
        super().__init__(memory.process, memory.fd, "XDNA" if is_npu1 else "XDNA2")
        self.coherent = False
        """No ioctl says that the device snoops the CPU's cache, so buffers must be synced."""
        self.columns = columns
        """In the whole array. On npu1 the first has no shim, and is left out unless asked for."""
        self._first_shim = int(is_npu1)
        self._preemptible = not is_npu1
        self._memory = memory

    @classmethod
    async def open(cls, process: Syscalls, fd: int) -> Self:
        memory = Memory(process, fd)

        async def query(param: int, answer: Struct) -> Struct:
            request = abi.DRM_IOCTL_AMDXDNA_GET_INFO
            await memory.ioctl(request, param=param, buffer=answer, buffer_size=len(answer.memory))
            return answer

        array = await query(
            abi.DRM_AMDXDNA_QUERY_AIE_METADATA, abi.amdxdna_drm_query_aie_metadata()
        )
        limits = await query(
            abi.DRM_AMDXDNA_QUERY_RESOURCE_INFO, abi.amdxdna_drm_get_resource_info()
        )
        await memory.map_heap()
        return cls(memory, array.cols, is_npu1=limits.npu_clk_max == _NPU1_TOP_MHZ)

    async def close(self) -> None:
        """Close the node, which destroys its contexts, and free every buffer."""
        await super().close()
        await self._memory.unmap_all()

    def target(self, columns: int | None = None) -> Target:
        """What to compile for, to run in a context of so many columns. By default, all usable."""
        if columns is None:
            return Target(self.columns - self._first_shim)
        if columns not in range(1, self.columns + 1):
            raise InputError(f"columns must be from 1 to {self.columns}, not {columns!r}")
        return Target(columns, self._first_shim if columns == self.columns else 0)

    async def buffer(self, shape: int | tuple[int, ...], dtype: npt.DTypeLike = np.uint8) -> Buffer:
        return await self._memory.allocate(abi.AMDXDNA_BO_SHARE, *checked_shape(shape, dtype))

    async def upload(self, array: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Buffer:
        """It is synced at once: as in XRT, a launch syncs nothing."""
        buffer = await super().upload(array, dtype)
        await buffer.sync(for_device=True)
        return buffer

    async def context(
        self,
        *programs: Program,
        columns: int | None = None,
        priority: str = "high",
        gops: int = 0,
        fps: int = 0,
        latency_ms: int = 0,
    ) -> Context:
        """A new context, with `programs` loaded if there are any.

        The last three are its QoS, from which the driver picks a clock. If the driver refuses, the
        `OSError` has Linux's errno.
        """
        if priority not in _PRIORITIES:
            raise InputError(
                f"unknown priority '{priority}'; {did_you_mean(priority, _PRIORITIES)}"
            )
        if columns is None and programs:
            columns = max(program.columns for program in programs) or None
        target = self.target(columns)
        qos = abi.amdxdna_qos_info(
            gops=gops, fps=fps, latency=latency_ms, priority=_PRIORITIES[priority]
        )
        created = await self._memory.ioctl(
            abi.DRM_IOCTL_AMDXDNA_CREATE_HWCTX, qos_p=qos, num_tiles=target.columns * CORE_ROWS
        )
        context = Context(self._memory, created, target, self._preemptible)
        if programs:
            async with _closing_on_failure(context):
                await context.load(*programs)
        return context

    async def matmul(
        self,
        a: npt.ArrayLike,
        b: npt.ArrayLike,
        *,
        dtype: str | None = None,
        weights: str | None = None,
        out: str | None = None,
        tile: tuple[int, int, int] | None = None,
        columns: int | None = None,
    ) -> Array:
        """As on any device, in a context of its own that has `columns` columns."""
        a, b = np.asarray(a), np.asarray(b)
        spec = specify(a, b, self.matmul_type(dtype, a, b), weights, out, tile)
        return await self._matmul(spec, a, b, columns)

    async def noop(self, jobs: int = 1) -> None:
        async with await self.warm_context(NO_OP) as context:
            for _ in range(jobs):
                last = await context.launch(NO_OP)
            if jobs > 0:
                await last.wait()

    def matmul_type(self, dtype: str | None, *matrices: Array) -> str:
        """By default, bf16 if either matrix is of floats."""
        floats = any(matrix.dtype.kind not in "biu" for matrix in matrices)
        return super().matmul_type(dtype or ("bf16" if floats else None), *matrices)

    async def _matmul(
        self, spec: MatmulSpec, a: Array, b: Array, columns: int | None = None
    ) -> Array:
        tile = spec.tile and (spec.tile[0], spec.tile[1], spec.tile[2])
        target = self.target(columns)
        kernel = compile_matmul(target, spec.m, spec.k, spec.n, spec.dtype, spec.out, tile)
        async with contextlib.AsyncExitStack() as stack:
            keep = stack.enter_async_context
            context = await keep(await self.warm_context(kernel.program))
            inputs = [await keep(await self.upload(array)) for array in kernel.pack(a, b)]
            result = await keep(await self.buffer(kernel.result_bytes))
            await context.run(kernel.program, *inputs, result)
            await result.sync(for_device=False)
            return kernel.unpack(result.array)

    async def warm_context(self, *programs: Program) -> Context:
        """Operators are timed as benchmarks time them, with the overlay already in the tiles."""
        context = await self.context(*programs)
        async with _closing_on_failure(context):
            await self.process.clock.sleep(_LOAD_TIME)
        return context


@contextlib.asynccontextmanager
async def _closing_on_failure(context: Context) -> AsyncIterator[None]:
    """Nobody else knows of it yet, so a cancellation would keep its columns from every client."""
    try:
        yield
    except (Exception, trio.Cancelled):
        await context.close()
        raise
