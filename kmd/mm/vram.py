"""Where a buffer lies for one device, and eviction from VRAM under pressure: TTM's job in Linux.

A move stops the buffer's users, takes the time of a copy, gives the buffer a new address, and has
the page tables rewritten; the old address faults from then on. The bytes keep their host storage,
since a numpy array that a process has mapped cannot be pointed elsewhere as a CPU page table can.
VRAM is counted and not laid out, as paging makes fragmentation harmless.
"""

import errno
import itertools
from collections.abc import Iterable
from typing import Protocol

import attrs

from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.profile import Section, figure
from accelemu.firmware.sim import Mutex
from accelemu.kmd.fence import Fence, FenceDomain, Sleeper
from accelemu.kmd.mm.resv import Reservation, Usage
from accelemu.uapi.clock import NS
from accelemu.uapi.structs import Bytes
from accelemu.uapi.syscalls import PAGE_SIZE
from accelemu.uapi.trace.queue import BufferMove


@attrs.frozen
class VramConfig(Section):
    TABLE = "vram"
    bytes: int = figure(default=0)
    move_gb_per_s: float = figure(low=0.001, default=25.0)
    """Between VRAM and system memory."""


class User(Protocol):
    """An address space that maps a buffer."""

    last_submit: int

    @property
    def busy(self) -> bool: ...

    def set_evicted(self, placement: "Placement", evicted: bool) -> None:
        """While any buffer is marked, it must call `Vram.validate` before it takes a job."""

    def next_evicted(self) -> "Placement | None": ...

    async def quiesce(self, caller: Sleeper) -> None:
        """Wait for the jobs that have fences, and preempt those that have none."""

    def rebind(self, placement: "Placement") -> None: ...

    def resume(self) -> None: ...


@attrs.define(eq=False)
class Placement:
    """A buffer's bytes as one device reaches them."""

    memory: Bytes
    resv: Reservation
    created: int
    address: int | None = None
    """In VRAM or an IOVA; None once released."""
    in_vram: bool = False
    displaced: bool = False
    """It belongs in VRAM, and is elsewhere or on the move."""
    users: dict[User, None] = attrs.Factory(dict)

    @property
    def busy(self) -> bool:
        return not self.resv.is_idle() or any(user.busy for user in self.users)

    def eviction_order(self) -> tuple[bool, int]:
        """Idle buffers first, and of those the least recently used."""
        last_use = max((user.last_submit for user in self.users), default=0)
        return self.busy, max(last_use, self.created)


class Vram:
    """Places a device's buffers. With a size of zero, all of them go to system memory."""

    def __init__(self, bus: BusDevice, fences: FenceDomain, config: VramConfig) -> None:
        self.size = config.bytes // PAGE_SIZE * PAGE_SIZE
        self.evictions = 0
        self._bus = bus
        self._sim = bus.sim
        self._rate = config.move_gb_per_s
        self._resident: dict[Placement, None] = {}
        self._moving: Placement | None = None
        self._lock = Mutex(bus.sim, f"the VRAM of {bus.name}")
        self._moves = fences.timeline("accelemu", "move") if self.size else None
        self._move_seqnos = itertools.count(1)

    @property
    def used(self) -> int:
        return self._bus.vram.mapped

    def check_fits(self, size: int) -> None:
        if size > self.size:
            raise OSError(errno.ENOSPC, f"{size} bytes are more than all of VRAM ({self.size})")

    def place(self, memory: Bytes, resv: Reservation) -> Placement:
        """Let the device reach a new buffer, in system memory."""
        return Placement(memory, resv, self._sim.now, self._bus.iommu.map(memory))

    async def admit(self, placement: Placement, caller: Sleeper) -> None:
        """Put a new buffer that fits into VRAM, evicting others if need be."""
        await self._lock.acquire(owner := _Holder(caller.pid))
        try:
            await self._make_room(len(placement.memory), self._resident, caller)
            self._relocate(placement, to_vram=True)
        finally:
            self._lock.release(owner)

    def release(self, placement: Placement) -> None:
        if placement.address is not None:
            (self._bus.vram if placement.in_vram else self._bus.iommu).unmap(placement.address)
            self._resident.pop(placement, None)
            placement.address = None

    async def validate(self, user: User, caller: Sleeper) -> None:
        """Before a submit: bring back what `user` lost, if that needs no job to end (EVICT-2).

        Whatever stays out is used from system memory. So a submit waits for other clients only
        while one of its own buffers is on the move.
        """
        if self._lock.owner is not None and not (self._moving and user in self._moving.users):
            return
        await self._lock.acquire(owner := _Holder(caller.pid))
        try:  # Held throughout, or two users could evict each other's buffers for ever.
            while placement := user.next_evicted():
                size = len(placement.memory)
                others = [each for each in self._resident if user not in each.users]
                if not placement.in_vram and self._would_fit(size, others):
                    idle = [each for each in others if not each.busy]
                    if placement.busy or not self._would_fit(size, idle):
                        return  # The next submit tries again.
                    await self._make_room(size, idle, caller)
                    await self._move(placement, caller, to_vram=True)
                user.set_evicted(placement, False)
        finally:
            self._lock.release(owner)

    def _would_fit(self, size: int, victims: Iterable[Placement]) -> bool:
        return self.used - sum(len(each.memory) for each in victims) + size <= self.size

    async def _make_room(self, size: int, victims: Iterable[Placement], caller: Sleeper) -> None:
        if self.used + size > self.size:
            for victim in sorted(victims, key=Placement.eviction_order):
                if self.used + size > self.size:
                    await self._move(victim, caller, to_vram=False)

    async def _move(self, placement: Placement, caller: Sleeper, *, to_vram: bool) -> None:
        """EVICT-1. A VM that maps the buffer meanwhile sees `displaced`, and marks it itself."""
        began, stopped = self._sim.now, list(placement.users)
        placement.displaced, self._moving = True, placement
        for user in stopped:
            user.set_evicted(placement, True)
        try:
            for user in stopped:
                await user.quiesce(caller)
            await placement.resv.wait(Usage.BOOKKEEP, caller)
            if placement.address is not None:
                await self._copy(placement, self._sim.now - began, to_vram=to_vram)
        finally:
            placement.displaced, self._moving = not placement.in_vram, None
            for user in stopped:
                user.resume()

    async def _copy(self, placement: Placement, waited: int, *, to_vram: bool) -> None:
        assert self._moves is not None
        size = len(placement.memory)
        duration = round(size / self._rate * NS)
        fence = Fence(self._moves, next(self._move_seqnos))
        placement.resv.add(fence, Usage.KERNEL)
        try:
            await self._sim.sleep(duration)
            if placement.address is None:  # Freed meanwhile.
                return
            self._relocate(placement, to_vram=to_vram)
            for user in placement.users:
                user.rebind(placement)
            self.evictions += not to_vram
            if self._sim.trace.on:
                to = "vram" if to_vram else "system"
                self._sim.trace.emit(BufferMove(self._bus.name, size, to, waited, duration))
        finally:
            fence.signal()

    def _relocate(self, placement: Placement, *, to_vram: bool) -> None:
        self.release(placement)
        placement.address = (self._bus.vram if to_vram else self._bus.iommu).map(placement.memory)
        placement.in_vram = to_vram
        if to_vram:
            self._resident[placement] = None


@attrs.frozen(eq=False)
class _Holder:
    """One call's claim to the lock. A process may make several at once."""

    pid: int

    def __str__(self) -> str:
        return f"process {self.pid}"
