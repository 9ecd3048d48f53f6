"""The Hexagon back end: one core, with VTCM in three layouts, a DMA ring, HVX and HMX."""

from collections.abc import Sequence

from accelemu.uapi.cmd.tiles import TILE, VTCM, DType, Layout
from accelemu.umd.compiler.backends.base import Backend
from accelemu.umd.compiler.backends.hexagon import library
from accelemu.umd.compiler.backends.hexagon.emitter import HexagonEmitter
from accelemu.umd.compiler.backends.hexagon.offset_int8 import keep_integers_on_hvx, offset_int8
from accelemu.umd.compiler.backends.hexagon.overlap_hmx import overlap_hmx
from accelemu.umd.compiler.codegen import Launch
from accelemu.umd.compiler.ir.nodes import Function
from accelemu.umd.compiler.manager import Pass, insert
from accelemu.umd.compiler.passes.combine import read_products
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
from accelemu.umd.hexagon.device import HexagonDevice
from accelemu.umd.hexagon.target import REGION_ALIGNMENT, VECTOR_BYTES

_HMX_TYPES = {DType.F16: DType.F16, DType.U8: DType.I32}
"""By the type of the left operand. With U8, `offset_int8` sees to it that the right is I8."""


class HexagonBackend(Backend):
    def __init__(self, device: HexagonDevice) -> None:
        figures = device.figures
        self.threads: int = figures["hvx.threads"]
        self.stride_limit: int = 1 << figures["dma.field_bits"]
        self.depths: dict[str, int] = {
            "dma": figures["dma.ring_capacity"] - 1,
            "hmx": figures["hmx.queue_capacity"] - 2,  # The batch's own WAKEUP takes an entry.
        }
        fork_ns = figures["hvx.fork_ns"] + figures["hvx.join_ns"]
        cycles_per_ns = figures["dsp.clock_mhz"] / 1000
        self.fork_bytes = int(fork_ns * cycles_per_ns / figures["hvx.alu_cycles"] * VECTOR_BYTES)
        """What one thread gets through in the time that a fork and a join take."""
        self.library = library.target_of(figures)
        vtcm = Memory("VTCM", VTCM, figures["vtcm.bytes"], REGION_ALIGNMENT)
        scopes = {
            "vtcm": Scope(vtcm, fill_pipe="hvx"),
            "hmx": Scope(vtcm, Layout.HMX, None),
            "hmx_weight": Scope(vtcm, Layout.HMX_WEIGHT, None),
        }
        moves = [
            Path(source, goal, "hvx", converts=True, transposes=source == "vtcm")
            for source in scopes
            for goal in scopes
        ]
        self.target = Target(
            device.name,
            scopes,
            {"dma": Pipe(ordered=False), "hvx": Pipe(blocking=True), "hmx": Pipe()},
            (Path(GLOBAL, "vtcm", "dma"), Path("vtcm", GLOBAL, "dma"), *moves),
            VectorUnit("hvx", "vtcm", also=("hmx", "hmx_weight"), multiplies=True),
            MatrixUnit("hmx", "hmx", "hmx_weight", "hmx", _HMX_TYPES, False, TILE),
            command_bytes=int(fork_ns / 2 * figures["ddr.gbps"]),
            burst_bytes=int(figures["dma.row_cycles"] / cycles_per_ns * figures["ddr.gbps"]),
        )

    @classmethod
    def accepts(cls, device: Device) -> bool:
        return isinstance(device, HexagonDevice)

    def passes(self) -> Sequence[Pass]:
        offset = Pass("offset_int8", offset_int8, off=keep_integers_on_hvx)
        passes = insert(STANDARD, offset, after="blockify")
        passes = insert(passes, Pass("read_products", read_products), after="check_overflow")
        return insert(passes, Pass("overlap_hmx", overlap_hmx), after="multibuffer")

    def emit(self, function: Function, launch: Launch) -> bytes:
        emitter = HexagonEmitter(self, function, launch)
        emitter.run()
        return bytes(emitter.cb)
