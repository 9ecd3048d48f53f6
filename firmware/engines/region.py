"""Strided byte ranges: the unit in which engines touch memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from accelemu.uapi.structs import Bytes


class Region(NamedTuple):
    """`rows` rows of `row_bytes`, which start `stride` bytes apart."""

    address: int
    row_bytes: int
    rows: int = 1
    stride: int = 0

    @property
    def size(self) -> int:
        return self.rows * self.row_bytes

    @property
    def span(self) -> int:
        """The bytes from its first to its last, gaps included."""
        _, row_bytes, rows, stride = self
        return (rows - 1) * stride + row_bytes if rows and row_bytes else 0

    def starts(self) -> Iterator[int]:
        return (self.address + row * self.stride for row in range(self.rows))

    def rows_of(self, span: Bytes) -> Bytes:
        """A view of the rows, given the bytes of its span."""
        return np.ndarray((self.rows, self.row_bytes), np.uint8, span, 0, (self.stride, 1))

    def near(self, other: "Region") -> bool:
        """Whether the spans overlap. The rows may still miss one another."""
        return (
            self.address < other.address + other.span and other.address < self.address + self.span
        )

    def shared(self, other: "Region") -> Iterator[tuple[int, int, int, int, int]]:
        """Each run of bytes in both, as (our row, offset, their row, offset, length)."""
        if not self.near(other):
            return
        stride = max(other.stride, 1)
        starts = self.address - other.address + np.arange(self.rows) * self.stride
        firsts = np.maximum((starts - other.row_bytes) // stride + 1, 0)
        lasts = np.minimum((starts + self.row_bytes - 1) // stride, other.rows - 1)
        for row in np.flatnonzero(firsts <= lasts).tolist():
            for theirs in range(firsts[row], lasts[row] + 1):
                shift = int(starts[row]) - theirs * other.stride
                begin, end = max(shift, 0), min(shift + self.row_bytes, other.row_bytes)
                if begin < end:
                    yield row, begin - shift, theirs, begin, end - begin
