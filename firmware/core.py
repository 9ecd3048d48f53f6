"""The seam between queue firmware and whatever executes command buffers.

Queue firmware (rings, doorbells, slots) is the same for every family behind the native driver. A
family supplies a `Core`, which runs the jobs that the queues hand it. Nothing here is visible to
the kernel: it sees only the bytes that queue firmware writes.
"""

from typing import Protocol

import attrs

from accelemu.uapi.structs import Bytes


class Fault(Exception):
    """The job did something that the hardware refuses. It ends that job's context, and no other."""

    packet: object = None
    """The packet at fault, once that is known."""

    def locate(self, packet: object) -> None:
        """Add the packet at fault to the message, unless it names one already."""
        if self.packet is None:
            self.packet = packet
            self.args = (f"{self} ({packet})",)


class PageFault(Fault):
    """An access that the MMU could not translate, or did not allow."""

    def __init__(self, address: int, access: str, reason: str) -> None:
        super().__init__(f"page fault: {access} at {address:#x}: {reason}")
        self.address = address
        self.access = access
        """`read`, `write` or `execute`."""


class AddressSpace(Protocol):
    """Memory as one context sees it through the MMU. Bad accesses raise `PageFault`."""

    def view(self, address: int, size: int, access: str) -> Bytes | None:
        """The bytes themselves, or None unless one buffer backs them all and allows `access`."""

    def check(self, address: int, size: int, access: str) -> None:
        """Fault as the access would, without touching memory."""

    def read(self, address: int, size: int, access: str = "read") -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...


@attrs.define
class Job:
    """One command buffer, as a ring entry describes it."""

    id: int
    """Chosen by whoever wrote the entry, and only used to label trace events."""
    address: int
    size: int
    args: tuple[int, ...] = ()
    blocks: int = 1
    """How many times to run the buffer, each time with its own block index."""


class Slot(Protocol):
    """The hardware slot that a job occupies, which queue firmware may want back."""

    @property
    def preempt_requested(self) -> bool: ...

    async def preempt(self) -> None:
        """Give up the slot, and return once the queue has one again. Engines must be idle."""

    def retire(self) -> int | None:
        """End the running job, and let its work go on as the next. Gives that one's id, if any."""


class Context(Protocol):
    """The state that a core keeps for one hardware queue."""

    @property
    def progress(self) -> int:
        """Rises while commands get work done, and stands still while they only wait."""

    async def run(self, job: Job, slot: Slot) -> None:
        """Execute `job` in the calling model task, or raise `Fault`."""

    def explain(self) -> list[str]:
        """Who, inside the core, waits for what on behalf of this context."""

    def close(self) -> None:
        """Stop all its engine work and free what it holds. The caller kills any task in `run`."""


class Core(Protocol):
    """The engines of one device."""

    @property
    def rings(self) -> tuple[str, ...]:
        """The kinds of queue it serves, such as `compute` and `copy`."""

    def open(self, name: str, ring: str, memory: AddressSpace) -> Context: ...
