"""`abi`: the headers' constants and structures as Python names.

    wait = abi.drm_syncobj_wait(handles=np.uint32([handle]), count_handles=1)
    await process.ioctl(fd, abi.DRM_IOCTL_SYNCOBJ_WAIT, wait)

The ABI passes pointers as 64-bit integers, but an address means something only in one process. So a
pointer field may be given the object itself. The `Struct` remembers it, and the process that makes
the call supplies the address for as long as the call lasts.
"""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from accelemu.uapi.errors import did_you_mean
from accelemu.uapi.headers import Headers, Request

Bytes: TypeAlias = npt.NDArray[np.uint8]
Pointee: TypeAlias = "Struct | StructArray | npt.NDArray[Any] | bytearray | bytes"

_headers = Headers()
ffi: Any = _headers.ffi
constants = _headers.constants


class Struct:
    """One C structure, zeroed unless given. Fields are attributes, and `memory` is its bytes.

    A pointer field takes an address, or a `Struct`, a list of them, a numpy array, a `bytearray` or
    `bytes`. A {stride, count, array} field takes a list of `Struct`s or a numpy array.
    """

    __slots__ = ("_cdata", "_ctype", "memory", "pointees")
    _cdata: Any
    _ctype: Any
    memory: memoryview
    pointees: dict[int, Pointee]
    """What the pointer at each byte offset refers to."""

    def __init__(self, ctype: Any, fields: dict[str, Any]) -> None:
        cdata = ffi.new(ctype)
        _set_cdata(self, cdata)
        _set_ctype(self, ctype.item)
        _set_memory(self, memoryview(ffi.buffer(cdata)))
        _set_pointees(self, {})
        for name, value in fields.items():
            if value.__class__ is int and hasattr(cdata, name):
                setattr(cdata, name, value)
            else:
                self.__setattr__(name, value)

    @property
    def fields(self) -> Any:
        """As cffi data, which is quicker to use but takes only numbers for pointers."""
        return self._cdata

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cdata, name)

    def __setattr__(self, name: str, value: Any) -> None:
        layout = _layout(self._ctype)
        if name not in layout:
            hint = did_you_mean(name, layout)
            raise AttributeError(f"{self._ctype.cname} has no field '{name}'; {hint}")
        offset, kind = layout[name]
        if kind == "pointer" and not isinstance(value, int | np.integer):
            self.pointees[offset] = StructArray(value) if isinstance(value, list) else value
        elif kind == "obj_array" and not isinstance(value, dict):
            items = StructArray(value) if isinstance(value, list | tuple) else value
            setattr(self._cdata, name, (items.itemsize, len(items), 0))
            self.pointees[offset + 8] = items
            if not len(items):
                del self.pointees[offset + 8]
        else:
            self.pointees.pop(offset + 8 if kind == "obj_array" else offset, None)
            setattr(self._cdata, name, value)

    def __bytes__(self) -> bytes:
        return bytes(self.memory)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in _layout(self._ctype))
        return f"{self._ctype.cname.removeprefix('struct ')}({fields})"


# `Struct.__setattr__` is for C fields, so its own slots are set through their descriptors.
_set_cdata, _set_ctype, _set_memory, _set_pointees = (
    vars(Struct)[slot].__set__ for slot in ("_cdata", "_ctype", "memory", "pointees")
)


class StructArray:
    """Structures laid end to end. They move into it, so they show what the kernel writes."""

    __slots__ = ("itemsize", "memory", "pointees")
    memory: memoryview
    pointees: dict[int, Pointee]

    def __init__(self, items: Sequence[Struct]) -> None:
        for item in items:
            if not isinstance(item, Struct):
                raise TypeError("a list must hold structures; pass integers as a numpy array")
        self.itemsize = size = len(items[0].memory) if items else 0
        if len(items) == 1:  # The usual case, and it need not move.
            self.memory, self.pointees = items[0].memory, items[0].pointees
            return
        joined = bytearray().join([item.memory for item in items])
        self.memory, self.pointees = memoryview(joined), {}
        base = ffi.from_buffer(joined)
        for index, item in enumerate(items):
            start = index * size
            _set_memory(item, self.memory[start : start + size])
            _set_cdata(item, ffi.cast(pointer_type(item._ctype), base + start))
            for offset, pointee in item.pointees.items():
                self.pointees[start + offset] = pointee

    def __len__(self) -> int:
        return len(self.memory) // self.itemsize if self.itemsize else 0


_STRUCTURES = Struct, StructArray
_store_pointer = struct.Struct("<Q").pack_into


def link(root: Pointee, place: Callable[[memoryview], int]) -> int:
    """Give `root` and all it points to an address from `place`, and fill in the pointers."""
    if not isinstance(root, _STRUCTURES):
        view = memoryview(root)  # type: ignore[arg-type, unused-ignore]
        return place(view.cast("B")) if view.nbytes else 0
    memory = root.memory
    for offset, pointee in root.pointees.items():
        _store_pointer(memory, offset, link(pointee, place))
    return place(memory)


@functools.cache
def pointer_type(ctype: Any) -> Any:
    """cffi's type for a pointer to `ctype`, which is a cffi type or its name in C."""
    return ffi.typeof(ffi.getctype(ctype, "*"))


def overlay(name: str, memory: Any) -> Any:
    """`struct name` as cffi data that reads and writes the start of `memory` in place.

    Pass a bytearray or an ndarray. CPython 3.11 can crash collecting a cycle with a memoryview.
    """
    return ffi.from_buffer(pointer_type(f"struct {name}"), memory)


def request_struct(request: Request, fields: dict[str, Any]) -> Struct:
    """The argument that an ioctl takes, with these fields."""
    return Struct(pointer_type(request.ctype), fields)


def sizeof(name: str) -> int:
    """The size of `struct name` in bytes."""
    return int(ffi.sizeof(f"struct {name}"))


@functools.cache
def _layout(ctype: Any) -> dict[str, tuple[int, str]]:
    def kind(field: Any) -> str:
        if field.cname.endswith("_obj_array"):
            return "obj_array"
        return "pointer" if field.cname == "uint64_t" else "value"

    return {name: (field.offset, kind(field.type)) for name, field in ctype.fields}


class _Abi:
    """Each macro and enumerator by its name, and each structure as a constructor."""

    def __init__(self) -> None:
        vars(self).update(constants)
        for name in ffi.list_types()[1]:
            vars(self)[name] = self._constructor(pointer_type(f"struct {name}"))

    @staticmethod
    def _constructor(ctype: Any) -> Callable[..., Struct]:
        return lambda **fields: Struct(ctype, fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the headers define no '{name}'; {did_you_mean(name, vars(self))}")


abi = _Abi()
