"""Copying in a `drm_accelemu_obj_array`, whose elements may be of a newer ABI than ours (PAN-2)."""

import errno
from collections.abc import Sequence
from typing import Any

from accelemu.kmd.drivers.native.limits import MAX_ARRAY_COUNT
from accelemu.kmd.kernel import Process
from accelemu.uapi.structs import ffi, sizeof
from accelemu.uapi.syscalls import PAGE_SIZE


class ArrayOf:
    """A reader of arrays of `struct name`. No element has grown yet, so none may be shorter."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._size = sizeof(name)
        self._ctype = ffi.typeof(f"struct {name}[]")

    def read(self, caller: Process, array: Any) -> Sequence[Any]:
        """The kernel's own copy. Its elements are valid only while it is kept."""
        count, stride, size = array.count, array.stride, self._size
        if not count:
            return ()
        if count > MAX_ARRAY_COUNT:
            raise OSError(errno.EINVAL, f"the limit is {MAX_ARRAY_COUNT} elements, not {count}")
        if stride < size:
            raise OSError(errno.EINVAL, f"a stride of {stride} is too short for {self._name}")
        if stride > PAGE_SIZE:
            raise OSError(errno.E2BIG, f"a stride of {stride} is more than a page")
        data = caller.copy_from_user(array.array, count * stride)
        if stride > size:
            starts = range(0, len(data), stride)
            if any(any(data[start + size : start + stride]) for start in starts):
                raise OSError(errno.E2BIG, f"{self._name} has fields that this driver lacks")
            data = bytearray().join(data[start : start + size] for start in starts)
        elements: Sequence[Any] = ffi.from_buffer(self._ctype, data)
        return elements
