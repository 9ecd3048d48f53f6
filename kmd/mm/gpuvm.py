"""The mappings of one device address space, after Linux's `drm_gpuvm` (VM-1 to VM-7).

This is book-keeping only. A request is first turned into a list of operations ("split and merge"),
which the driver carries out on its page tables and then applies here, one by one:

    for op in vm.map_ops(Mapping(address, size, bo, offset)):
        ...  # update the page tables
        vm.apply(op)

It knows nothing of buffers beyond their identity, so any driver's type will do. Start addresses are
kept in a sorted list, which stands in for the kernel's interval tree as mappings never overlap.
"""

import errno
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeAlias, TypeVar

import attrs
from sortedcontainers import SortedList

BO = TypeVar("BO", bound=Hashable)


@attrs.frozen
class Mapping(Generic[BO]):
    """`size` bytes at `address` that show `bo` from `offset` on: Linux's `drm_gpuva`."""

    address: int
    size: int
    bo: BO | None
    """None for a sparse mapping."""
    offset: int = 0
    flags: int = 0
    """The driver's own. The pieces of a split mapping inherit them."""

    @property
    def end(self) -> int:
        return self.address + self.size

    def clip(self, start: int, end: int) -> "Mapping[BO] | None":
        """The piece from `start` to `end`, with its offset moved along (VM-4), if not empty."""
        if start >= end:
            return None
        return Mapping(start, end - start, self.bo, self.offset + start - self.address, self.flags)


@attrs.frozen
class MapOp(Generic[BO]):
    """Add `mapping`."""

    mapping: Mapping[BO]


@attrs.frozen
class UnmapOp(Generic[BO]):
    """Remove all of `mapping`."""

    mapping: Mapping[BO]
    keep: bool
    """The request maps the same pages again, so page-table entries may stay (VM-3).

    As in Linux, flags are not compared.
    """


@attrs.frozen
class RemapOp(Generic[BO]):
    """Replace `mapping` with the pieces of it that lie before and after the request."""

    mapping: Mapping[BO]
    keep: bool
    prev: Mapping[BO] | None
    next: Mapping[BO] | None

    @property
    def hole(self) -> tuple[int, int]:
        """The address and size of the part that goes."""
        start = self.prev.end if self.prev else self.mapping.address
        end = self.next.address if self.next else self.mapping.end
        return start, end - start


Op: TypeAlias = MapOp[BO] | UnmapOp[BO] | RemapOp[BO]


@attrs.define(eq=False)
class VmBo(Generic[BO]):
    """The one link between a VM and a buffer (VM-6): Linux's `drm_gpuvm_bo`."""

    vm: "GpuVm[BO]"
    bo: BO
    mappings: dict[int, Mapping[BO]] = attrs.Factory(dict)
    """By address."""
    refs: int = 0
    """One for each mapping, and one for each `GpuVm.obtain` that has not been put."""

    def put(self) -> None:
        self.refs -= 1
        if not self.refs:
            self.vm._unlink(self)

    def set_evicted(self, evicted: bool) -> None:
        """Put the buffer on, or take it off, the list that the next submit revalidates."""
        if evicted:
            self.vm.evicted[self.bo] = self
        else:
            self.vm.evicted.pop(self.bo, None)


class GpuVm(Generic[BO]):
    """The addresses from `start` to `start + size`, less the kernel's `reserved` (start, size).

    `on_link` and `on_unlink` bracket the life of each `VmBo`: the driver takes and drops its
    reference to the buffer there. `is_external` says whether a buffer has a reservation of its own.
    """

    def __init__(
        self,
        start: int,
        size: int,
        *,
        reserved: tuple[int, int] = (0, 0),
        is_external: Callable[[BO], bool] = lambda bo: True,
        on_link: Callable[[VmBo[BO]], object] = lambda link: None,
        on_unlink: Callable[[VmBo[BO]], object] = lambda link: None,
    ) -> None:
        self.start = start
        self.end = start + size
        self.links: dict[BO, VmBo[BO]] = {}
        self.external: dict[BO, VmBo[BO]] = {}
        """The links whose buffers need a submit's fence added one by one (VM-7)."""
        self.evicted: dict[BO, VmBo[BO]] = {}
        self._reserved = reserved
        self._is_external = is_external
        self._on_link = on_link
        self._on_unlink = on_unlink
        self._addresses: SortedList[int] = SortedList()
        self._mappings: dict[int, Mapping[BO]] = {}

    def __len__(self) -> int:
        return len(self._mappings)

    def __iter__(self) -> Iterator[Mapping[BO]]:
        """Every mapping, in address order."""
        return (self._mappings[address] for address in self._addresses)

    def find(self, address: int) -> Mapping[BO] | None:
        """The mapping that covers `address`."""
        for start in self._addresses.irange(maximum=address, reverse=True):
            mapping = self._mappings[start]
            return mapping if address < mapping.end else None
        return None

    def overlapping(self, address: int, size: int) -> list[Mapping[BO]]:
        """The mappings that touch a range, in address order."""
        found = []
        for start in self._addresses.irange(maximum=address + size - 1, reverse=True):
            mapping = self._mappings[start]
            if mapping.end <= address:
                break
            found.append(mapping)
        return found[::-1]

    def check_range(self, address: int, size: int) -> None:
        """EINVAL unless the range is wholly the user's (VM-1)."""
        end = address + size
        if not self.start <= address < end <= self.end:
            raise OSError(errno.EINVAL, f"range {address:#x}+{size:#x} is not inside the VM")
        reserved, reserved_size = self._reserved
        if reserved_size and address < reserved + reserved_size and reserved < end:
            raise OSError(errno.EINVAL, f"range {address:#x}+{size:#x} touches the kernel's range")

    def map_ops(self, request: Mapping[BO]) -> list[Op[BO]]:
        """What it takes for `request` to replace whatever it covers (VM-2). Changes nothing."""
        return [*self._clear(request), MapOp(request)]

    def unmap_ops(self, address: int, size: int) -> list[Op[BO]]:
        """What it takes to empty a range, which may have holes (VM-2). Changes nothing."""
        return self._clear(Mapping(address, size, None))

    def apply(self, op: Op[BO]) -> None:
        """Record one operation. A list must be applied in order, and before the next is made.

        If a map request replaces a buffer's last mapping with another of the same buffer, hold its
        link with `obtain` meanwhile, or the link will be dropped and made anew.
        """
        if isinstance(op, MapOp):
            self.insert(op.mapping)
        elif isinstance(op, UnmapOp):
            self.remove(op.mapping)
        else:
            link = None if op.mapping.bo is None else self.obtain(op.mapping.bo)
            self.remove(op.mapping)
            for piece in (op.prev, op.next):
                if piece is not None:
                    self._add(piece)
            if link is not None:
                link.put()

    def insert(self, mapping: Mapping[BO]) -> None:
        """Add a mapping where there is none: EEXIST otherwise (VM-1)."""
        self.check_range(mapping.address, mapping.size)
        if self.overlapping(mapping.address, mapping.size):
            raise OSError(errno.EEXIST, f"{mapping.address:#x}+{mapping.size:#x} is already mapped")
        self._add(mapping)

    def remove(self, mapping: Mapping[BO]) -> None:
        assert self._mappings.get(mapping.address) is mapping, "a stale operation (VM-4)"
        del self._mappings[mapping.address]
        self._addresses.remove(mapping.address)
        if mapping.bo is not None:
            link = self.links[mapping.bo]
            del link.mappings[mapping.address]
            link.put()

    def obtain(self, bo: BO) -> VmBo[BO]:
        """A reference to the link to `bo`, made if need be. A queued bind holds one until done."""
        link = self.links.get(bo)
        if link is None:
            link = self.links[bo] = VmBo(self, bo)
            if self._is_external(bo):
                self.external[bo] = link
            self._on_link(link)
        link.refs += 1
        return link

    def _add(self, mapping: Mapping[BO]) -> None:
        self._mappings[mapping.address] = mapping
        self._addresses.add(mapping.address)
        if mapping.bo is not None:
            self.obtain(mapping.bo).mappings[mapping.address] = mapping

    def _unlink(self, link: VmBo[BO]) -> None:
        del self.links[link.bo]
        self.external.pop(link.bo, None)
        self.evicted.pop(link.bo, None)
        self._on_unlink(link)

    def _clear(self, request: Mapping[BO]) -> list[Op[BO]]:
        self.check_range(request.address, request.size)
        ops: list[Op[BO]] = []
        for old in self.overlapping(request.address, request.size):
            keep = (
                old.bo is not None
                and old.bo is request.bo
                and old.offset - old.address == request.offset - request.address
            )
            before = old.clip(old.address, request.address)
            after = old.clip(request.end, old.end)
            ops.append(RemapOp(old, keep, before, after) if before or after else UnmapOp(old, keep))
        return ops
