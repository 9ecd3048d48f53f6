"""What the compiler asks of a device family."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from accelemu.umd.compiler.codegen import Launch
from accelemu.umd.compiler.ir.nodes import Function
from accelemu.umd.compiler.manager import Pass
from accelemu.umd.compiler.pipeline import STANDARD
from accelemu.umd.compiler.runtime import run_native
from accelemu.umd.compiler.target import Target
from accelemu.umd.device import Device
from accelemu.umd.native.device import NativeDevice

if TYPE_CHECKING:
    from accelemu.umd.compiler.program import Program


class Backend:
    """It keeps figures and not the device, so a program suits any device with the same figures."""

    target: Target

    def __init__(self, device: Any) -> None:
        raise NotImplementedError

    @classmethod
    def accepts(cls, device: Device) -> bool:
        raise NotImplementedError

    @functools.cached_property
    def key(self) -> tuple[type, str]:
        """Equal for back ends that compile alike. By default, all its attributes as text."""
        return type(self), repr(vars(self))

    def passes(self) -> Sequence[Pass]:
        return STANDARD

    def emit(self, function: Function, launch: Launch) -> Any:
        """The code of a function that has been through every pass: on a native device, bytes."""
        raise NotImplementedError

    def listing(self, function: Function) -> str | None:
        """That function in the style of the vendor's own language, if the back end has one."""
        return None

    async def launch(
        self, device: Device, program: "Program", arguments: Mapping[str, Any]
    ) -> None:
        """Run it and wait. `arguments` has an array, a buffer or an integer for each parameter."""
        assert isinstance(device, NativeDevice)
        await run_native(device, program, arguments)
