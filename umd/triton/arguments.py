"""Turns a launch's arrays into tensors and pointers.

A Triton kernel gets the address of an array's first element, and its strides as plain integers. So
a view cannot be packed: the device gets all the memory that it spans. Arrays that overlap become
one tensor, so that a store through one pointer is seen through the other.
"""

import contextlib
from collections.abc import Container, Iterator, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler.frontend.signature import array_of
from accelemu.umd.compiler.frontend.values import as_dtype
from accelemu.umd.compiler.ir.nodes import Function, Tensor
from accelemu.umd.triton.lowering import Pointer

_TYPES = {
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32)},
}
_SAME_BITS = {"uint16": np.int16, "uint32": np.int32}
_UNWRITTEN = -0x7A5C_3E19
"""Stands on the device for an int64 of an output that is too large, such as `np.empty` leaves."""


@attrs.frozen(eq=False)
class Arrays:
    pointers: dict[str, Pointer] = attrs.Factory(dict)
    tensors: list[Tensor] = attrs.Factory(list)
    held: list[Any] = attrs.Factory(list)
    """The array or the buffer for each tensor."""
    _wide: dict[str, tuple[Any, Any]] = attrs.Factory(dict)
    """By tensor: an array of int64, and the one of int32 that the device gets."""

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Arrays":
        self, names = cls(), Function("")
        for group in _overlapping({n: v for n, v in arguments.items() if array_of(v) is not None}):
            tensor, first = names.fresh(next(iter(group))), next(iter(group.values()))
            for name, value in group.items():
                type_of(name, value)
            whole = first if not isinstance(first, np.ndarray) else _spanned(group)
            start = byte_bounds(array := array_of(whole))[0]
            for name, value in group.items():
                offset = array_of(value).ctypes.data - start if array.size else 0
                self.pointers[name] = Pointer(tensor, offset // array.itemsize)
            array = array_of(whole := self._for_device(tensor, whole))
            self.tensors.append(Tensor(tensor, as_dtype(array.dtype), array.shape))
            self.held.append(whole)
        return self

    @contextlib.contextmanager
    def narrowed(self, read: Container[str], written: Container[str]) -> Iterator[None]:
        """Around a run of a program that reads and writes these tensors."""
        for name, (wide, narrow) in self._wide.items():
            narrow[...] = wide
            if (lost := narrow != wide).any() and name in read:
                raise InputError(
                    f"{name} has {wide[lost][0]}, and a device's integers have 32 bits"
                )
            if name in written and not wide.flags.writeable:
                raise InputError(f"the kernel writes {name}, which is read-only")
            narrow[lost] = _UNWRITTEN
        yield
        for name, (wide, narrow) in self._wide.items():
            if name in written:
                np.copyto(
                    wide, narrow, where=(narrow != _UNWRITTEN) | (wide.astype(np.int32) == wide)
                )

    def _for_device(self, name: str, value: Any) -> Any:
        dtype = array_of(value).dtype
        if dtype.name not in (*_SAME_BITS, "int64"):
            return value
        if not isinstance(value, np.ndarray):
            raise InputError(f"{name}: a Buffer cannot be of {dtype}; use int32")
        if dtype.name in _SAME_BITS:
            return value.view(_SAME_BITS[dtype.name])
        self._wide[name] = value, value.astype(np.int32)
        return self._wide[name][1]


def type_of(name: str, value: Any) -> str:
    """In Triton's spelling. What is neither an array nor a number is a constant."""
    if (array := array_of(value)) is not None:
        if array.dtype.name not in _TYPES or not array.dtype.isnative:
            known = ", ".join(_TYPES)
            raise InputError(f"{name} is an array of {array.dtype}; the types are {known}")
        return f"*{_TYPES[array.dtype.name]}"
    if hasattr(value, "data_ptr"):
        raise InputError(
            f"{name} is a PyTorch tensor; pass {name}.numpy(), which shares its memory"
        )
    if isinstance(value, bool):
        return "i1"
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise InputError(f"{name} must be a 64-bit integer, not {value}")
        return "i32" if -(2**31) <= value < 2**31 else "i64"
    return "fp32" if isinstance(value, float) else "constexpr"


def _overlapping(arrays: Mapping[str, Any]) -> list[dict[str, Any]]:
    """In the order of the parameters."""
    spans = {name: byte_bounds(array_of(value)) for name, value in arrays.items()}
    groups: list[set[str]] = []
    end = 0
    for name in sorted(arrays, key=spans.__getitem__):
        if not groups or spans[name][0] >= end:
            groups.append(set())
        groups[-1].add(name)
        end = max(end, spans[name][1])
    ordered = [{name: value for name, value in arrays.items() if name in each} for each in groups]
    return sorted(ordered, key=lambda group: [*arrays].index(next(iter(group))))


def _spanned(group: Mapping[str, Any]) -> Any:
    """A view of the memory from the lowest element of any of them to the highest."""
    arrays = [array_of(value) for value in group.values()]
    lowest = min(arrays, key=lambda array: (byte_bounds(array)[0], not array.flags.writeable))
    start, size = byte_bounds(lowest)[0], lowest.itemsize
    for name, array in zip(group, arrays, strict=True):
        if array.dtype != lowest.dtype:
            raise InputError(f"{' and '.join(group)} share memory, so they must have one type")
        if any(step % size for step in (*array.strides, array.ctypes.data - start)):
            raise InputError(f"{name}'s strides are not whole elements; pass a copy of it")
    if len(arrays) == 1 and lowest.flags.c_contiguous:
        return lowest
    forwards = lowest[(*(slice(None, None, -1 if step < 0 else 1) for step in lowest.strides), ...)]
    count = (max(byte_bounds(array)[1] for array in arrays) - start) // size
    bits = as_strided(forwards.view(f"u{size}"), (count,), (size,))
    return bits.view(lowest.dtype)
