"""The systolic array's back end: tiles in the unified buffer, and one command after another."""

from accelemu.uapi.cmd.tiles import VTCM, DType
from accelemu.umd.compiler.backends.base import Backend
from accelemu.umd.compiler.backends.blocking import emit_blocking
from accelemu.umd.compiler.codegen import Launch
from accelemu.umd.compiler.ir.nodes import Function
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
from accelemu.umd.systolic import SystolicDevice

_SUMS = dict.fromkeys((DType.F32, DType.F16, DType.BF16), DType.F32) | {DType.I8: DType.I32}
_ALIGNMENT = 64
_GRANULE = 16


class SystolicBackend(Backend):
    def __init__(self, device: SystolicDevice) -> None:
        unified = Memory(
            "the unified buffer", VTCM, device.figures["sram.unified_bytes"], _ALIGNMENT
        )
        self.target = Target(
            device.name,
            {"ub": Scope(unified, fill_pipe="vector")},
            {name: Pipe(blocking=True) for name in ("dma", "vector", "array")},
            (
                Path(GLOBAL, "ub", "dma"),
                Path("ub", GLOBAL, "dma"),
                Path("ub", "ub", "vector", converts=True, transposes=True),
            ),
            VectorUnit("vector", "ub", multiplies=True),
            MatrixUnit("array", "ub", "ub", "ub", _SUMS, True, _GRANULE),
        )

    @classmethod
    def accepts(cls, device: Device) -> bool:
        return isinstance(device, SystolicDevice)

    def emit(self, function: Function, launch: Launch) -> bytes:
        return emit_blocking(function, self.target, launch)
