"""A kernel, compiled for one kind of device."""

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import NUMPY_TYPES, DType
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.compiler.backends import backend_for
from accelemu.umd.compiler.backends.base import Backend
from accelemu.umd.compiler.codegen import LOG, Launch
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.signature import array_of
from accelemu.umd.compiler.frontend.values import as_dtype
from accelemu.umd.compiler.ir.nodes import Function, Module, Op
from accelemu.umd.compiler.ir.parser import parse
from accelemu.umd.compiler.ir.printer import to_text
from accelemu.umd.compiler.ir.scalars import Var
from accelemu.umd.compiler.ir.verifier import verify
from accelemu.umd.compiler.manager import Context, run_passes
from accelemu.umd.compiler.passes.plan_memory import describe_plan
from accelemu.umd.compiler.runtime import Running, launch_native
from accelemu.umd.device import Device

if TYPE_CHECKING:
    from accelemu.umd.native.stream import Stream
    from accelemu.umd.native.timeline import Point

FRONTEND = "frontend"


@attrs.frozen
class Step:
    """One launch."""

    function: Function
    launch: Launch
    code: Any


class Program:
    """Make one with `kernel.compile` or `Program.from_ir`.

    Its arguments are the kernel's arrays and then its integers, without the constants.
    """

    def __init__(self, module: Module, backend: Backend, context: Context) -> None:
        for function in module.functions:
            verify(function, backend.target)
        self.backend = backend
        self.modules = {m.after or FRONTEND: m for m in (module, *run_passes(module, context))}
        self.sources: dict[str, str] = {}
        """The text that another language's compiler made of the kernel, by its name for that."""
        self.sites: list[Op] = []
        self.steps = []
        for function in list(self.modules.values())[-1].functions:
            launch = Launch.of(function, backend.target, self.sites)
            self.steps.append(Step(function, launch, backend.emit(function, launch)))

    @classmethod
    def from_ir(
        cls,
        device: Device,
        text: str,
        *,
        disable: Collection[str] = (),
        path: str | os.PathLike[str] = "<ir>",
    ) -> "Program":
        """Take a dump, perhaps edited, through the passes that it has yet to go through."""
        backend = backend_for(device)
        context = Context(backend.target, backend.passes(), disable)
        for name in disable:
            context.position(name)
        return cls(parse(text, os.fspath(path)), backend, context)

    @property
    def passes(self) -> list[str]:
        """The passes that it went through, in order."""
        return list(self.modules)[1:]

    @property
    def tiles(self) -> dict[str, int]:
        """The tile sizes of its last launch."""
        return dict(self.steps[-1].function.tiles)

    def ir(self, after: str | None = None) -> str:
        """The IR after a pass or after `frontend`; by default, after the last pass."""
        if after in self.sources:
            return self.sources[after]
        if after is not None and after not in self.modules:
            hint = did_you_mean(after, [*self.sources, *self.modules])
            raise InputError(f"there is no pass '{after}'; {hint}")
        return to_text(self.modules[after] if after else list(self.modules.values())[-1])

    def memory_plan(self) -> str:
        plans = (describe_plan(step.function, self.backend.target) for step in self.steps)
        return "\n".join(filter(None, plans))

    def listing(self) -> str:
        """The program in the style of the vendor's language, or else as its last IR."""
        texts = [self.backend.listing(step.function) for step in self.steps]
        return "\n".join(filter(None, texts)) or self.ir()

    async def run(self, device: Device, *args: Any) -> None:
        """Run it and wait. Arrays that it writes are filled in; buffers are used where they are."""
        self._check_device(device)
        await self.backend.launch(device, self, self.bind(args))

    async def launch(self, stream: "Stream", *args: Any, wait: Sequence["Point"] = ()) -> Running:
        """Queue it on a stream, and return without waiting for it."""
        self._check_device(stream.device)
        return await launch_native(stream, self, self.bind(args), wait)

    def bind(self, args: Sequence[Any]) -> dict[str, Any]:
        return bind(self.steps[0].function, args)

    def only(self, step: Step) -> "Program":
        """One of its launches as a program, which takes its temporaries as arguments."""
        part = copy.copy(self)
        part.steps, part.sites = [step], step.launch.sites if LOG in step.launch.arguments else []
        return part

    def _check_device(self, device: Device) -> None:
        if backend_for(device).key != self.backend.key:
            raise InputError(f"this program was compiled for other figures than {device.name} has")


def bind(function: Function, args: Sequence[Any]) -> dict[str, Any]:
    """The value of each of the function's parameters, the sides of its tensors included."""
    tensors = [tensor for tensor in function.tensors.values() if not tensor.temporary]
    sides = {side.name for tensor in tensors for side in tensor.shape if isinstance(side, Var)}
    names = [*(tensor.name for tensor in tensors), *(n for n in function.scalars if n not in sides)]
    if len(args) != len(names):
        raise InputError(f"{function.name} takes {', '.join(names)}: not {len(args)} arguments")
    values: dict[str, Any] = dict(zip(names, args, strict=True))
    for name in names[len(tensors) :]:
        if not isinstance(values[name], int | np.integer) or not -(2**63) <= values[name] < 2**63:
            raise InputError(f"{name} must be a 64-bit integer, not {values[name]!r}")
        values[name] = int(values[name])
    for tensor in tensors:
        array = array_of(values[tensor.name])
        if (
            array is None
            or not _has_type(array, tensor.dtype)
            or not _fits(array, tensor.shape, values)
        ):
            given = (
                type(values[tensor.name]).__name__
                if array is None
                else f"{array.dtype}{list(array.shape)}"
            )
            wanted = f"{NUMPY_TYPES[tensor.dtype]}[{', '.join(map(str, tensor.shape))}]"
            raise InputError(f"{tensor.name} must be an array or a Buffer of {wanted}, not {given}")
    return values


def _has_type(array: Any, dtype: DType) -> bool:
    try:
        return as_dtype(array.dtype) == dtype
    except CompileError:
        return False


def _fits(array: Any, shape: Sequence[Any], values: dict[str, Any]) -> bool:
    return array.ndim == len(shape) and all(
        size == (values.setdefault(side.name, size) if isinstance(side, Var) else side)
        for size, side in zip(array.shape, shape, strict=True)
    )


def integers(values: Mapping[str, Any]) -> dict[str, int]:
    return {name: value for name, value in values.items() if isinstance(value, int)}
