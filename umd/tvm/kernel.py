"""A function that was scheduled with TVM, as a kernel to run."""

from typing import Any

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler.backends import backend_for
from accelemu.umd.compiler.kernel import BaseKernel, Call, options_in
from accelemu.umd.compiler.program import Program
from accelemu.umd.device import Device
from accelemu.umd.tvm.lowering import lower
from accelemu.umd.tvm.reader import read


class TvmKernel(BaseKernel):
    """From TVM's `Schedule`, `IRModule` or `PrimFunc`, as it is now.

    Its methods take a device, and then an array or a `Buffer` for each of the function's buffers.
    """

    def __init__(self, scheduled: Any, name: str | None = None) -> None:
        self._nests, self._script = read(scheduled, name)
        super().__init__(self._nests.name)

    def _call(self, device: Device, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        backend, options = backend_for(device), options_in(keywords)
        if keywords:
            raise InputError(f"{self.name} takes its arrays in order, and no {min(keywords)}=")
        if options.dynamic or options.tiles:
            raise InputError("a TVM function has its own shapes, and its schedule gives its tiles")
        return Call(backend, (), options, list(args))

    def _compile(self, call: Call, rank: int = 0) -> Program:
        program = Program(
            lower(self._nests, call.backend.target), call.backend, call.context({}, 0)
        )
        program.sources["tir"] = self._script
        return program
