"""Linux's `dma_resv`: the fences of whoever uses a buffer, which is how implicit sync works.

Kernel code between two awaits runs alone and cannot fail to allocate, so there is no lock to take
and no slot to reserve. Gather a job's dependencies and add its fence without an await between.
"""

import enum
from collections.abc import Callable

from accelemu.kmd.fence import Fence, FenceArray, FenceChain, FenceDomain, Sleeper


class Usage(enum.IntEnum):
    """Asking for a level gives its fences and those of all lower ones."""

    KERNEL = 0
    WRITE = 1
    READ = 2
    BOOKKEEP = 3

    @staticmethod
    def to_wait_for(*, write: bool) -> "Usage":
        """A new writer waits for readers and writers, a new reader only for writers."""
        return Usage.READ if write else Usage.WRITE

    @staticmethod
    def to_record(*, write: bool) -> "Usage":
        return Usage.WRITE if write else Usage.READ


class Reservation:
    __slots__ = ("entries",)

    def __init__(self) -> None:
        self.entries: list[tuple[Fence, Usage]] = []

    def add(self, fence: Fence, usage: Usage) -> None:
        """Record a plain fence, in place of the first one that it makes redundant."""
        assert not isinstance(fence, FenceArray | FenceChain), "flatten first"
        entries = self.entries
        for index, (old, old_usage) in enumerate(entries):
            if old.signaled or (
                old.context == fence.context
                and old_usage >= usage
                and (fence is old or fence.is_later(old))
            ):
                entries[index] = fence, usage
                return
        entries.append((fence, usage))

    def fences(self, usage: Usage) -> list[Fence]:
        """The pending fences up to that level."""
        return [fence for fence, level in self.entries if level <= usage and not fence.signaled]

    def is_idle(self, usage: Usage = Usage.BOOKKEEP) -> bool:
        return not self.fences(usage)

    def singleton(self, domain: FenceDomain, usage: Usage) -> Fence:
        """One fence for all that is pending now. Unlike `merge`, it keeps repeats."""
        fences = self.fences(usage)
        return FenceArray(fences) if len(fences) > 1 else fences[0] if fences else domain.stub

    async def wait(
        self, usage: Usage, caller: Sleeper | None = None, deadline: int | None = None
    ) -> bool:
        """Wait until no fence up to that level is pending. False if `deadline` comes first."""
        while fences := self.fences(usage):
            if not await fences[0].wait(caller, deadline):
                return False
        return True

    def when_idle(self, callback: Callable[[], object]) -> None:
        """Call back, at once if possible, when the fences now pending at any level have ended."""
        fences = self.fences(Usage.BOOKKEEP)

        def advance(_: Fence | None = None) -> None:
            while fences:
                if fences.pop().add_callback(advance):
                    return
            callback()

        advance()
