"""A prepared graph's DDR: a few buffers, in which every plain block has an offset.

Constants and state are shared with the other graphs on the device that use them. What the host
touches in a run has a buffer of its own, so that a device that does not snoop syncs only that. The
other intermediates take turns in one buffer, by lifetime. Jobs are given bare addresses.
"""

import errno
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.uapi.host import available_memory
from accelemu.umd.arrays import Array
from accelemu.umd.graph.addresses import place
from accelemu.umd.graph.runlist import Block
from accelemu.umd.graph.tensor import Kind, Storage, Tensor
from accelemu.umd.mapped import MappedDevice
from accelemu.umd.native.device import NativeDevice

Progress: TypeAlias = Callable[[Collection[Any], str], Iterable[Any]]

_ARENA_BYTES = 1 << 30
"""The most that blocks are packed into one buffer (HOST-7)."""


@attrs.define(eq=False)
class _Arena:
    offsets: dict[Any, int]
    size: int
    buffer: Any = None
    users: int = 0


class _HostBuffer(NamedTuple):
    """For a device that has no buffers."""

    array: Array

    async def free(self) -> None:
        pass


class Memory:
    def __init__(self, device: Any, name: str, *, timing_only: bool) -> None:
        self._device, self._name, self._timing_only = device, name, timing_only
        self._on_host = not isinstance(device, MappedDevice)
        self._arenas: list[_Arena] = []
        self._places: dict[Block, _Arena] = {}

    @property
    def size(self) -> int:
        return sum(arena.size for arena in self._arenas)

    async def allocate(
        self, spans: Mapping[Block, tuple[int, int]], shown: Iterable[Block], progress: Progress
    ) -> None:
        """`spans` has the lifetimes of the blocks that ops use, and the host uses those `shown`."""
        device, shown = self._device, dict.fromkeys(shown)
        lasting = [b for b in {**spans, **shown} if isinstance(b, Storage) and b.lasting]
        new = [block for block in lasting if device not in block.homes]
        constants = [block for block in new if block.kind == Kind.CONSTANT]
        loaded = [block for block in constants if self._is_loaded(block)]
        taken = set(lasting)
        turns = place({b: span for b, span in spans.items() if b not in taken and b not in shown})
        arenas = [
            *_packed(constants),
            *_packed(block for block in new if block.kind == Kind.STATE),
            *_packed(block for block in shown if block not in taken),
            *[_Arena(turns.offsets, turns.size)] * bool(turns.offsets),
        ]
        size = sum(arena.size for arena in arenas)
        untouched = self._timing_only and not self._on_host
        self._check_room(size, sum(block.size for block in loaded) if untouched else size)
        for block in lasting:
            if device in block.homes:
                self._hold(block.homes[device])
        for arena in arenas:
            arena.buffer = await self._buffer(arena.size)
            self._hold(arena)
        for block in progress(loaded, "uploading"):
            self._load(block)
        await self.sync(new, for_device=True)
        for block in new:
            block.homes.setdefault(device, self._places[block])

    def address(self, block: Block) -> int:
        arena = self._places[block]
        return int(arena.buffer.address) + arena.offsets[block]

    def array(self, tensor: Tensor) -> Array:
        """The memory itself."""
        if tensor.block not in self._places:
            raise InputError(f"{tensor!r} is not a part of {self._name}")
        arena = self._places[tensor.block]
        return tensor.within(arena.buffer.array[arena.offsets[tensor.block] :])

    async def sync(self, blocks: Iterable[Block], *, for_device: bool) -> None:
        if not (self._on_host or self._device.coherent):
            for arena in dict.fromkeys(self._places[block] for block in blocks):
                await arena.buffer.sync(for_device=for_device)

    async def free(self) -> None:
        self._places.clear()
        while self._arenas:
            arena = self._arenas.pop()
            arena.users -= 1
            if not arena.users:
                for block in arena.offsets:
                    if isinstance(block, Storage) and block.homes.get(self._device) is arena:
                        del block.homes[self._device]
                await arena.buffer.free()

    def _hold(self, arena: _Arena) -> None:
        if arena not in self._arenas:
            arena.users += 1
            self._arenas.append(arena)
            self._places.update(dict.fromkeys(arena.offsets, arena))

    def _is_loaded(self, block: Storage) -> bool:
        """Indices steer the work, so a run that is only timed needs them too."""
        if self._timing_only:
            indices = block.dtype.kind in "iu" and block.dtype.itemsize > 1
            return indices and block.source is not None
        if block.source is None:
            raise InputError(f"'{block.name}' has no values, so {self._name} can only be timed")
        return True

    def _load(self, block: Storage) -> None:
        values = block.values()
        self.array(Tensor(block, values.shape))[...] = values

    def _check_room(self, on_device: int, on_host: int) -> None:
        device = self._device
        native = isinstance(device, NativeDevice)
        room = device.addresses.size - device.addresses.used if native else None
        for needed, left, where in (
            (on_device, room, f"a client of {device.name} can map"),
            (on_host, available_memory(), "this computer has free"),
        ):
            if left is not None and needed > left:
                raise InputError(
                    f"{self._name} needs {needed / 2**20:,.0f} MiB, which is more than the "
                    f"{left / 2**20:,.0f} MiB that {where}"
                )

    async def _buffer(self, size: int) -> Any:
        if self._on_host:
            return _HostBuffer(np.zeros(size, np.uint8))
        try:
            return await self._device.buffer(size)
        except OSError as error:
            if error.errno not in (errno.ENOMEM, errno.ENOSPC):
                raise
            raise InputError(
                f"{self._device.name} has no room for {size / 2**20:,.0f} MiB more of {self._name}"
            ) from None


def _packed(blocks: Iterable[Block]) -> list[_Arena]:
    arenas: list[_Arena] = []
    for block in blocks:
        if not arenas or arenas[-1].size + block.room > _ARENA_BYTES:
            arenas.append(_Arena({}, 0))
        arenas[-1].offsets[block] = arenas[-1].size
        arenas[-1].size += block.room
    return arenas
