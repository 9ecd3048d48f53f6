"""Memory that both sides see: a numpy array for the program, and an address for the device.

The native and XDNA runtimes allocate, sync and free it with ioctls of their own. What a program
sees of it is written once, here. A card with memory of its own, such as `aic100`, has none.
"""

import abc
from typing import Any, Generic, Self, TypeVar

import numpy as np
import numpy.typing as npt

from accelemu.uapi.errors import InputError
from accelemu.uapi.syscalls import Mapping, Syscalls
from accelemu.umd.arrays import Array
from accelemu.umd.device import Device


class MappedBuffer(abc.ABC):
    def __init__(
        self,
        process: Syscalls,
        handle: int,
        address: int,
        mapping: Mapping,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
    ) -> None:
        self.handle = handle
        self.address = address
        """Where the device sees it."""
        self._mapping = mapping
        self._array: Array | None = np.ndarray(shape, dtype, mapping.data)
        self._probe = process.trace.probe
        if self._probe:
            self._probe.buffer(self._array)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.free()

    @property
    def array(self) -> Array:
        """The memory itself, not a copy. Wait for a job before reading what it writes."""
        if self._array is None:
            raise InputError("the buffer has been freed")
        return self._probe.watch(self._array) if self._probe else self._array

    @abc.abstractmethod
    async def sync(self, *, for_device: bool) -> None:
        """Clean or invalidate the CPU's cache, for a device that does not snoop it."""

    @abc.abstractmethod
    async def free(self) -> None:
        """Release the memory, once the jobs that were given it have ended."""


B = TypeVar("B", bound=MappedBuffer)


class MappedDevice(Device, abc.ABC, Generic[B]):
    """A device that has buffers."""

    coherent: bool
    """Whether it is known to snoop the CPU's cache."""

    @abc.abstractmethod
    async def buffer(self, shape: int | tuple[int, ...], dtype: npt.DTypeLike = np.uint8) -> B:
        """New memory, zeroed."""

    async def upload(self, array: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> B:
        """A buffer with a copy of `array`, row by row and in the device's byte order."""
        array = np.asarray(array)
        stored = array.dtype if dtype is None else np.dtype(dtype)
        buffer = await self.buffer(
            array.shape, stored if stored.isnative else stored.newbyteorder()
        )
        buffer.array[...] = array
        return buffer


def checked_shape(
    shape: int | tuple[int, ...], dtype: npt.DTypeLike
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    shape, dtype = tuple(np.atleast_1d(shape).tolist()), np.dtype(dtype)
    if dtype.hasobject or not all(isinstance(side, int) and side >= 0 for side in shape):
        raise InputError(f"a buffer cannot have shape {shape} and type {dtype}")
    return shape, dtype
