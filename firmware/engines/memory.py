"""Memory as engines see it: the context's virtual memory, and scratchpads beside it."""

import itertools
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from accelemu.firmware.core import AddressSpace, Fault, PageFault
from accelemu.firmware.engines.region import Region
from accelemu.uapi.cmd.tiles import SPACE_SHIFT
from accelemu.uapi.structs import Bytes

OFFSET_MASK = (1 << SPACE_SHIFT) - 1


class Port(Protocol):
    """A way to memory: straight, or through a cache."""

    def read(self, region: Region) -> Bytes:
        """Its rows. They may be memory itself, so the caller must not change them."""

    def write(self, region: Region, rows: Bytes) -> None: ...


class Scratchpad:
    """On-chip memory. It starts as garbage, so that reading unwritten bytes gives wrong numbers."""

    _PATTERN_BYTES = 65521  # A prime, so that the garbage does not repeat at any tile pitch.

    def __init__(self, name: str, size: int, seed: int) -> None:
        self.name = name
        self.size = size
        self._seed = seed
        self._data: Bytes | None = None
        self._defined = 0
        """Bytes beyond this have not been touched since `forget`, and get garbage when they are."""

    def forget(self) -> None:
        """Make the contents undefined."""
        self._defined = 0

    def check(self, offset: int, size: int, access: str) -> None:
        if offset + size > self.size:
            raise Fault(
                f"{self.name} overflow: {access} of {size:,} bytes at offset {offset:,} needs "
                f"{offset + size:,} bytes, and {self.name} has {self.size:,}"
            )

    def view(self, offset: int, size: int) -> Bytes:
        if self._data is None:
            self._data = np.empty(self.size, np.uint8)
            self._garbage = np.random.default_rng(self._seed).integers(
                0, 256, self._PATTERN_BYTES, np.uint8
            )
        while self._defined < offset + size:
            fresh = self._data[self._defined : self._defined + self._PATTERN_BYTES]
            fresh[:] = self._garbage[: fresh.size]
            self._defined += fresh.size
        return self._data[offset : offset + size]


class Memory:
    """Every address that one context can name. It is the `Port` that goes past any cache."""

    def __init__(self, virtual: AddressSpace, scratchpads: Mapping[int, Scratchpad]) -> None:
        self.virtual = virtual
        self._scratchpads = scratchpads
        self.issue_order = itertools.count()
        """Numbers the commands that use this memory, in the order that they were issued."""
        self.bindings: dict[object, Any] = {}
        """What `operations` has worked out for recent commands."""
        self.sizes = {space: scratchpad.size for space, scratchpad in scratchpads.items()}

    def scratchpad(self, address: int) -> Scratchpad:
        if scratchpad := self._scratchpads.get(address >> SPACE_SHIFT):
            return scratchpad
        raise Fault(f"address {address % 2**64:#x} is in no scratchpad of this device")

    def check(self, region: Region, access: str) -> None:
        """Fault as the access would. `read` and `write` may follow only after this."""
        address, span = region.address, region.span
        if span == 0:
            return
        if address >> SPACE_SHIFT:
            self.scratchpad(address).check(address & OFFSET_MASK, span, access)
            return
        try:
            self.virtual.check(address, span, access)
        except PageFault:
            if region.stride <= region.row_bytes:
                raise
            for start in region.starts():  # The gaps need not be mapped.
                self.virtual.check(start, region.row_bytes, access)

    def read(self, region: Region) -> Bytes:
        rows = self._view(region, "read")
        if rows is None:
            data = b"".join(self.virtual.read(at, region.row_bytes) for at in region.starts())
            rows = np.frombuffer(data, np.uint8).reshape(region.rows, region.row_bytes)
        return rows

    def write(self, region: Region, rows: Bytes) -> None:
        target = self._view(region, "write")
        if target is not None:
            target[...] = rows
            return
        for start, row in zip(region.starts(), rows.copy(), strict=True):
            self.virtual.write(start, row.tobytes())

    def _view(self, region: Region, access: str) -> Bytes | None:
        address, span = region.address, region.span
        if span == 0:
            return np.empty((region.rows, region.row_bytes), np.uint8)
        if address >> SPACE_SHIFT:
            return region.rows_of(self.scratchpad(address).view(address & OFFSET_MASK, span))
        data = self.virtual.view(address, span, access)
        return None if data is None else region.rows_of(data)
