"""The geometry of strided ranges: where two meet, and which of many meet a given one."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np

from accelemu.firmware.engines.region import Region

T = TypeVar("T")


def normal(address: int, row_bytes: int, rows: int, stride: int) -> Region:
    """The same bytes, as one row unless there are gaps. The functions below need this form."""
    if rows == 1 or stride <= row_bytes:
        return Region(address, (rows - 1) * stride + row_bytes, 1, 0)
    return Region(address, row_bytes, rows, stride)


def end_of(region: Region) -> int:
    address, row_bytes, rows, stride = region
    return address + (rows - 1) * stride + row_bytes


def meet(a: Region, b: Region) -> bool:
    """Whether they share a byte."""
    if a[2] == 1:
        a, b = b, a
    start, width, rows, stride = a
    other, other_width, other_rows, other_stride = b
    shift = other - start
    if rows == 1:
        return -other_width < shift < width
    if other_rows == 1 or other_stride == stride:
        # Row i of a meets row j of b if (i - j) * stride lies in an open interval around `shift`.
        low = max((shift - width) // stride + 1, 1 - other_rows)
        return low < rows and low * stride < shift + other_width
    return bool(len(shared_runs(a, b)))


def shared_runs(a: Region, b: Region) -> np.ndarray[tuple[int, int], np.dtype[np.int64]]:
    """The start and the end of each run of bytes in both, in order."""
    if a.row_bytes > b.row_bytes:
        a, b = b, a
    starts = a.address + np.arange(a.rows) * a.stride
    pitch = b.stride or b.row_bytes
    first = (starts - b.address) // pitch
    rows = np.stack([first, first + 1], axis=1)  # The narrower row can touch no more than two.
    theirs = b.address + rows * pitch
    low = np.maximum(starts[:, None], theirs)
    high = np.minimum(starts[:, None] + a.row_bytes, theirs + b.row_bytes)
    kept = (low < high) & (rows >= 0) & (rows < b.rows)
    return np.stack([low[kept], high[kept]], axis=1)


def covers(a: Region, b: Region) -> bool:
    """True only if every byte of `b` is in `a`. It may miss a case where the strides differ."""
    if not a[0] <= b[0] <= end_of(b) <= end_of(a):
        return False
    return a[2] == 1 or ((b[2] == 1 or b[3] == a[3]) and (b[0] - a[0]) % a[3] + b[1] <= a[1])


class RegionIndex(Generic[T]):
    """Values by region. A search costs about as much as there are regions near the one sought.

    Regions are shelved by the size of their span, in buckets of that size. Strided ones are also
    shelved by the column that they start in, since the tiles of a matrix's band all span it.
    """

    def __init__(self) -> None:
        self.values: dict[Region, T] = {}
        self._shelves: dict[tuple[int, int, int], dict[int, dict[int, list[Region]]]] = {}

    def put(self, region: Region, value: T) -> None:
        if region not in self.values:
            address, row_bytes, rows, stride = region
            level = ((rows - 1) * stride + row_bytes).bit_length()
            narrowness = (row_bytes - 1).bit_length() if stride else 0
            shelf = self._shelves.setdefault((level, stride, narrowness), {})
            column = address % stride >> narrowness if stride else 0
            shelf.setdefault(address >> level, {}).setdefault(column, []).append(region)
        self.values[region] = value

    def meeting(self, region: Region) -> list[tuple[Region, T]]:
        start, row_bytes, rows, own_stride = region
        last = start + (rows - 1) * own_stride + row_bytes - 1
        found = []
        for (level, stride, narrowness), shelf in self._shelves.items():
            low, high = (start >> level) - 1, last >> level
            for key in range(low, high + 1) if high - low < len(shelf) else shelf:
                columns = shelf.get(key)
                if columns is None or not low <= key <= high:
                    continue
                narrow = len(columns) > 4 and own_stride in (0, stride)
                for column in _columns(region, stride, narrowness) if narrow else columns:
                    for other in columns.get(column, ()):
                        if meet(region, other):
                            found.append((other, self.values[other]))
        return found


def _columns(region: Region, stride: int, narrowness: int) -> Iterator[int]:
    """The columns in which a region of this stride and narrowness could start, and meet ours."""
    reach = (1 << narrowness) - 1
    first = (region.address - reach) % stride
    last = first + reach + region.row_bytes - 1
    yield from range(first >> narrowness, (min(last, stride - 1) >> narrowness) + 1)
    if last >= stride:
        yield from range(min((last - stride >> narrowness) + 1, first >> narrowness))
