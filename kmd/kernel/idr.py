"""Handle tables, as Linux's `idr`: a new entry takes the lowest free number."""

import errno
import heapq
from collections.abc import ItemsView, ValuesView
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_HANDLES = 1 << 18


class Idr(Generic[T]):
    """Numbers from `first` for things called `what`. Using an unknown one raises `missing`."""

    __slots__ = ("_entries", "_first", "_free", "_full", "_limit", "_missing", "_what")

    def __init__(
        self,
        what: str,
        limit: int = MAX_HANDLES,
        *,
        first: int = 1,
        missing: int = errno.ENOENT,
        full: int = errno.ENOSPC,
    ) -> None:
        self._what = what
        self._limit = limit
        self._first = first
        self._missing = missing
        self._full = full
        self._entries: dict[int, T] = {}
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, handle: int) -> bool:
        return handle in self._entries

    def __getitem__(self, handle: int) -> T:
        try:
            return self._entries[handle]
        except KeyError:
            raise OSError(self._missing, f"no {self._what} {handle}") from None

    def get(self, handle: int) -> T | None:
        return self._entries.get(handle)

    def check_room(self) -> None:
        """Fail as `add` would, before there is anything to undo."""
        if len(self._entries) >= self._limit:
            raise OSError(self._full, f"the limit is {self._limit} {self._what}s")

    def add(self, entry: T) -> int:
        self.check_room()
        handle = heapq.heappop(self._free) if self._free else self._first + len(self._entries)
        self._entries[handle] = entry
        return handle

    def remove(self, handle: int, missing: int | None = None) -> T:
        if handle not in self._entries:
            raise OSError(missing or self._missing, f"no {self._what} {handle}")
        heapq.heappush(self._free, handle)
        return self._entries.pop(handle)

    def drain(self) -> list[T]:
        """Remove every entry, and return them in the order of their numbers."""
        return [self.remove(handle) for handle in sorted(self._entries)]

    def items(self) -> ItemsView[int, T]:
        return self._entries.items()

    def values(self) -> ValuesView[T]:
        return self._entries.values()
