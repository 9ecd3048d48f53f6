"""An op with its operands: checked, and ready to compile or run on any device.

An op is described before it is run so that a graph can hold it, and ask what it will produce.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from accelemu.uapi.cmd.tiles import NUMPY_TYPES, DType
from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import Kernel, Program
from accelemu.umd.device import Device

Operand: TypeAlias = Any
"""A numpy array, a buffer of the device, or a tensor of a graph."""


@attrs.frozen(eq=False)
class Call:
    kernel: Kernel
    """Its parameters are the result, then `inputs`, then `constants` by name."""
    inputs: tuple[Operand | None, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any] = attrs.field(converter=np.dtype)
    """Those of the result."""
    constants: Mapping[str, Any] = attrs.Factory(dict)

    def compile(self, device: Device, **options: Any) -> Program:
        """Its arguments are a result, and those of `inputs` that are not None."""
        out = np.broadcast_to(np.zeros((), self.dtype), self.shape)
        inputs = (_array(each) if _symbolic(each) else each for each in self.inputs)
        return self.kernel.compile(device, out, *inputs, **{**self.constants, **options})

    async def run(self, device: Device, out: Operand | None = None, **options: Any) -> Operand:
        """The result: in `out`, or a new array. `options` are tile sizes, and `Kernel.run`'s."""
        if any(map(_symbolic, (out, *self.inputs))):
            raise InputError("an op on a graph's tensors is not run by itself: use `graph.add`")
        if out is None:
            out = np.zeros(self.shape, self.dtype)
        elif (shape_of(out), dtype_of(out)) != (self.shape, self.dtype):
            raise InputError(
                f"out must be {self.dtype} of shape {self.shape}, not {dtype_of(out)} of shape "
                f"{shape_of(out)}"
            )
        if 0 not in self.shape:
            await self.kernel.run(device, out, *self.inputs, **{**self.constants, **options})
        return out


def _symbolic(operand: Operand) -> bool:
    return hasattr(operand, "stand_in")


def _array(operand: Operand) -> npt.NDArray[Any]:
    array = operand.stand_in() if _symbolic(operand) else getattr(operand, "array", operand)
    if not isinstance(array, np.ndarray):
        raise InputError(f"an op takes numpy arrays or buffers, not {type(operand).__name__}")
    return array


def shape_of(operand: Operand) -> tuple[int, ...]:
    return _array(operand).shape


def dtype_of(operand: Operand) -> np.dtype[Any]:
    return _array(operand).dtype


def expect(name: str, operand: Operand, *axes: int | str) -> tuple[int, ...]:
    """Its shape, which must have these axes. A number fixes a size, and a word only names one."""
    shape = shape_of(operand)
    if len(shape) != len(axes) or any(
        not isinstance(axis, str) and axis != size for axis, size in zip(axes, shape, strict=True)
    ):
        raise InputError(f"{name} must be [{', '.join(map(str, axes))}], not of shape {shape}")
    return shape


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of the devices' floats. bfloat16 comes last, being slow to import."""
    return any(dtype == NUMPY_TYPES[each] for each in (DType.F32, DType.F16, DType.BF16))


def expect_floats(name: str, operand: Operand) -> np.dtype[Any]:
    dtype = dtype_of(operand)
    if not is_float(dtype):
        raise InputError(f"{name} must hold float32, float16 or bfloat16, not {dtype}")
    return dtype


def axis_of(shape: tuple[int, ...], axis: int) -> int:
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"shape {shape} has no axis {axis}")
    return axis % len(shape)
