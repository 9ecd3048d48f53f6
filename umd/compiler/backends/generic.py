"""The back end of the generic device, and so of users' own: one engine and one scratchpad."""

from accelemu.uapi.cmd.tiles import VTCM
from accelemu.umd.compiler.backends.base import Backend
from accelemu.umd.compiler.backends.blocking import emit_blocking
from accelemu.umd.compiler.codegen import Launch
from accelemu.umd.compiler.ir.nodes import Function
from accelemu.umd.compiler.target import GLOBAL, Memory, Path, Pipe, Scope, Target, VectorUnit
from accelemu.umd.device import Device
from accelemu.umd.native.plain import GenericDevice

_ALIGNMENT = 32


class GenericBackend(Backend):
    def __init__(self, device: GenericDevice) -> None:
        figures = device.figures
        memory = Memory("scratchpad", VTCM, figures["engines.scratchpad_bytes"], _ALIGNMENT)
        self.target = Target(
            device.name,
            {"local": Scope(memory, fill_pipe="compute")},
            {"compute": Pipe(blocking=True)},
            (
                Path(GLOBAL, "local", "compute"),
                Path("local", GLOBAL, "compute"),
                Path("local", "local", "compute", converts=True, transposes=True),
            ),
            VectorUnit("compute", "local", multiplies=True),
            command_bytes=round(figures["engines.latency_ns"] * figures["engines.memory_gbps"]),
        )

    @classmethod
    def accepts(cls, device: Device) -> bool:
        return isinstance(device, GenericDevice)

    def emit(self, function: Function, launch: Launch) -> bytes:
        return emit_blocking(function, self.target, launch)
