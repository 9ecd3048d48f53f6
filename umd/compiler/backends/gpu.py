"""The GPU's back end: each block is a workgroup, whose tiles lie in its lanes' registers.

As in Triton, only the matrix unit's operands pass through shared memory. Nothing is double
buffered, and there are no flags: the hardware hides latency, with other workgroups. So every block
is launched, and a workgroup gets at most half of a compute unit, which leaves room for a second.
"""

import functools
from collections.abc import Sequence

from accelemu.uapi.cmd.gpu import MATRIX_SIDE, MATRIX_TYPES, REGISTER_BYTES, REGISTERS, SHARED
from accelemu.uapi.cmd.packets import Gather
from accelemu.uapi.cmd.tiles import ITEM_BYTES
from accelemu.umd.cmd.gpu import RESERVED_REGISTERS, GpuBuilder
from accelemu.umd.compiler.backends.base import Backend
from accelemu.umd.compiler.backends.blocking import BlockingEmitter
from accelemu.umd.compiler.codegen import Launch
from accelemu.umd.compiler.ir.nodes import Function, Op
from accelemu.umd.compiler.manager import Pass, insert
from accelemu.umd.compiler.passes.blockify import launch_every_block
from accelemu.umd.compiler.passes.simt import SIMT_GATHER, simt
from accelemu.umd.compiler.pipeline import STANDARD
from accelemu.umd.compiler.target import (
    GLOBAL,
    MatrixUnit,
    Memory,
    Path,
    Pipe,
    Scope,
    Target,
    VectorUnit,
)
from accelemu.umd.device import Device
from accelemu.umd.native.plain import GpuDevice

_ALIGNMENT = 16
_RESIDENT = 2
"""Workgroups that fit on a compute unit, at the least."""
_LANE_ELEMENTS = 8
"""Of its largest tile, that a lane gets if there are threads enough."""


class GpuBackend(Backend):
    def __init__(self, device: GpuDevice) -> None:
        figures = device.figures
        self._wave: int = figures["simt.warp"]
        words = figures["simt.register_file_bytes"] // REGISTER_BYTES // _RESIDENT
        threads = min(
            figures["gpu.workgroup_threads"],
            figures["simt.max_threads"] // _RESIDENT,
            words // (2 * RESERVED_REGISTERS),
        )
        self._max_threads: int = self._wave << max((threads // self._wave).bit_length() - 1, 0)
        per_lane = min(words // self._max_threads, figures["gpu.lane_registers"])
        self._lane_words: int = max(per_lane - RESERVED_REGISTERS, 1)
        tile_bytes = self._max_threads * self._lane_words * REGISTER_BYTES
        registers = Memory("register file", REGISTERS, tile_bytes, _ALIGNMENT)
        shared = Memory(
            "shared memory", SHARED, figures["gpu.shared_bytes"] // _RESIDENT, _ALIGNMENT
        )
        scopes = {"registers": registers, "shared": shared}
        blocks = figures["gpu.compute_units"] * _RESIDENT
        self.target = Target(
            device.name,
            {name: Scope(memory, fill_pipe="simd") for name, memory in scopes.items()},
            dict.fromkeys(("simd", "matrix", "memory"), Pipe(blocking=True)),
            (
                *(Path(GLOBAL, scope, "memory") for scope in scopes),
                *(Path(scope, GLOBAL, "memory") for scope in scopes),
                *(
                    Path(source, target, "simd", converts=True, transposes=True)
                    for source in scopes
                    for target in scopes
                ),
            ),
            VectorUnit("simd", "registers", also=("shared",), multiplies=True),
            MatrixUnit("matrix", "shared", "shared", "registers", MATRIX_TYPES, True, MATRIX_SIDE),
            blocks=blocks,
            command_bytes=round(
                figures["gpu.memory_latency_ns"] * figures["gpu.memory_gbps"] / blocks / 4
            ),
            burst_bytes=figures["simt.line_bytes"],
        )

    @classmethod
    def accepts(cls, device: Device) -> bool:
        return isinstance(device, GpuDevice)

    def passes(self) -> Sequence[Pass]:
        every_block = Pass("blockify", launch_every_block, off=launch_every_block)
        passes = [every_block if each.name == "blockify" else each for each in STANDARD]
        gathers = Pass("simt", functools.partial(simt, strided=True))
        return insert(passes, gathers, after="infer_scopes")

    def emit(self, function: Function, launch: Launch) -> bytes:
        words = -(-self._top(function, "registers") // REGISTER_BYTES)
        largest = max((each.rows * each.columns for each in function.buffers.values()), default=0)
        wanted, threads = max(largest / _LANE_ELEMENTS, words / self._lane_words), self._wave
        while threads < min(wanted, self._max_threads):
            threads *= 2
        cb = GpuBuilder(
            threads,
            shared_bytes=self._top(function, "shared"),
            registers=RESERVED_REGISTERS + -(-words // threads),
        )
        _Emitter(cb, function, self.target, launch).run()
        return bytes(cb)

    def _top(self, function: Function, scope: str) -> int:
        """The bytes of a scope that the function's tiles reach."""
        return max(
            (
                (buffer.address or 0) + self.target.size(buffer) * (buffer.copies or 1)
                for buffer in function.buffers.values()
                if buffer.scope == scope
            ),
            default=0,
        )


class _Emitter(BlockingEmitter[GpuBuilder]):
    def extension(self, op: Op) -> None:
        if op.name != SIMT_GATHER:
            super().extension(op)
        (table_rows, columns), (rows, _) = map(self.shape, op.reads)
        dst, table, indices = map(self.tile, (*op.writes, *op.reads))
        addresses = (dst.address, table.address, indices.address)
        row_bytes = columns * ITEM_BYTES[table.dtype]
        self.cb.run(Gather(*addresses, row_bytes, rows, table_rows, dst.stride, table.stride))
