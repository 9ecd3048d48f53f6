"""Linux's `dma_resv`: the fences of whoever uses a buffer, which is how implicit sync works.

Kernel code between two awaits runs alone, so there is no lock to take: gather a job's dependencies
and add its fence without an await between. The table grows exactly as Linux's does, because that is
when signalled fences leave it, which decides whether a fence imported twice is counted twice.
"""

import enum
import itertools
from collections.abc import Callable

from accelemu.kmd.fence import Fence, FenceArray, FenceChain, FenceDomain, Sleeper
from accelemu.kmd.fence.containers import standing_for
from accelemu.uapi.probe import HostProbe, Mark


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
    __slots__ = ("_latest", "_room", "entries")

    def __init__(self) -> None:
        self.entries: list[tuple[Fence, Usage]] = []
        self._room = 0
        self._latest: dict[tuple[Usage, object], Fence] = {}
        """For the checker: by level and context, the latest fence, even if it has signalled."""

    def reserve(self, count: int) -> None:
        """Make room for `count` more fences at once. `add` makes its own room for one."""
        wanted = len(self.entries) + count
        if wanted > self._room:
            first = max(4, _power_of_two(count))
            self._room = _room_after_kmalloc(max(wanted, 2 * self._room) if self._room else first)
            self.entries = [entry for entry in self.entries if not entry[0].signaled]

    def add(self, fence: Fence, usage: Usage) -> None:
        """Record a plain fence, in place of the first one that it makes redundant."""
        assert not isinstance(fence, FenceArray | FenceChain), "flatten first"
        if probe := fence.timeline.domain.probe:
            self._remember(probe, fence, usage)
        self.reserve(1)
        entries = self.entries
        for index, (old, old_usage) in enumerate(entries):
            if old.signaled or (
                old.context == fence.context and old_usage >= usage and not old.is_later(fence)
            ):
                entries[index] = fence, usage
                return
        entries.append((fence, usage))

    def fences(self, usage: Usage) -> list[Fence]:
        """The pending fences up to that level."""
        return [fence for fence, level in self.entries if level <= usage and not fence.signaled]

    def marks(self, usage: Usage) -> list[Mark]:
        """For the checker: the fences up to that level, signalled ones included."""
        return [fence.mark for (level, _), fence in self._latest.items() if level <= usage]

    def observe(self, usage: Usage) -> None:
        """Userspace has learned that the fences up to that level have signalled."""
        for (level, _), fence in self._latest.items():
            if level <= usage and fence.signaled:
                fence.observe()

    def is_idle(self, usage: Usage = Usage.BOOKKEEP) -> bool:
        return not self.fences(usage)

    def singleton(self, domain: FenceDomain, usage: Usage) -> Fence:
        """One fence for all that is pending now. Unlike `merge`, it keeps repeats."""
        fences = self.fences(usage)
        stub = domain.signaled_stub(0) if domain.probe else domain.stub
        fence = FenceArray(fences) if len(fences) > 1 else fences[0] if fences else stub
        return standing_for(fence, self.marks(usage))

    async def wait(
        self, usage: Usage, caller: Sleeper | None = None, deadline: int | None = None
    ) -> bool:
        """Wait for the fences up to that level. False if `deadline` comes first.

        As in Linux, a fence that is added meanwhile may or may not be waited for.
        """
        entries = None
        while entries is not self.entries:
            entries = self.entries
            for fence, level in itertools.islice(entries, len(entries)):
                if level <= usage and not await fence.wait(caller, deadline):
                    return False
                if entries is not self.entries:
                    break
        if caller:
            self.observe(usage)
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

    def _remember(self, probe: HostProbe, fence: Fence, usage: Usage) -> None:
        latest = {key: old for key, old in self._latest.items() if not probe.observed(old.mark)}
        key = usage, fence.context or fence  # Stubs share a context, and have no order.
        if key not in latest or fence.is_later(latest[key]):
            latest[key] = fence
        self._latest = latest


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _room_after_kmalloc(count: int) -> int:
    """How many 8-byte slots fit, behind a 24-byte head, in the block that `count` of them gets."""
    size = 24 + 8 * count
    block = min(block for block in (96, 192, _power_of_two(size)) if block >= size)
    return (block - 24) // 8
