"""Fences that stand for several: `dma_fence_array`, `dma_fence_chain`, and merging.

A chain is a timeline: each link holds one point's fence and the link before it. Linux walks it from
the newest link for every lookup. Here consecutive links also share an index, so a lookup gives the
same answer as that walk but costs the same with ten pending points or a hundred thousand.
"""

import bisect
import operator
from collections.abc import Iterable, Iterator, Sequence

from accelemu.kmd.fence.dma_fence import Fence, FenceDomain, Timeline
from accelemu.uapi.probe import Mark
from accelemu.uapi.trace.fence import FenceMember


class _Container(Fence):
    """Signals when all its members have."""

    __slots__ = ("_waiting",)

    def __init__(self, timeline: Timeline, seqno: int, members: Sequence[Fence | None]) -> None:
        Fence.__init__(self, timeline, seqno)
        trace, callback = timeline.domain.trace, self._member_signaled
        if trace.probe:
            self.mark = trace.probe.mark([member.mark for member in members if member])
        self._waiting = 0
        for member in members:
            if member is None:
                continue
            if trace.detailed:
                trace.emit(FenceMember(self.context, seqno, member.context, member.seqno))
            if not member.signaled and callback not in member.callbacks:
                member.callbacks[callback] = None
                self._waiting += 1

    def _member_signaled(self, member: Fence) -> None:
        self._waiting -= 1
        if not self._waiting:
            self.timeline.domain.signal_container(self)


class FenceArray(_Container):
    """Plain fences as one. It takes the first error among them, and still waits for the rest."""

    __slots__ = ("fences",)

    def __init__(self, fences: Sequence[Fence]) -> None:
        assert fences, "an array needs a member"
        assert not any(isinstance(fence, _Container) for fence in fences), "flatten first"
        timeline = fences[0].timeline.domain.timeline("dma_fence_array", "unbound")
        super().__init__(timeline, 1, fences)
        self.fences = tuple(fences)
        self.error = next((fence.error for fence in fences if fence.status < 0), 0)
        if not self._waiting:
            self.signal()

    def __str__(self) -> str:
        pending = ", ".join(str(fence) for fence in self.fences if not fence.signaled)
        return f"fence {self.context}:{self.seqno} (array, behind {pending or 'nothing'})"

    def _member_signaled(self, member: Fence) -> None:
        self.error = self.error or member.error
        super()._member_signaled(member)

    def pass_deadline(self, deadline: int) -> None:
        for fence in self.fences:
            fence.set_deadline(deadline)


class FenceChain(_Container):
    """The link for the points above `prev_seqno` up to `seqno`. It never takes on an error.

    Links of rising points share a context. Any other point starts a new one, which still waits
    for everything before it.
    """

    __slots__ = ("_index", "_prev", "fence", "prev_seqno")

    def __init__(self, prev: Fence | None, fence: Fence, seqno: int) -> None:
        assert not isinstance(fence, FenceChain), "flatten first"
        index = None
        self.prev_seqno = 0
        if isinstance(prev, FenceChain) and seqno > prev.seqno:
            timeline, self.prev_seqno = prev.timeline, prev.seqno
            index = prev._index if prev._index.ends_with(prev) else None
        else:
            timeline = fence.timeline.domain.timeline("dma_fence_chain", "unbound")
            seqno = max(seqno, prev.seqno) if isinstance(prev, FenceChain) else seqno
        _Container.__init__(self, timeline, seqno, (fence, prev))
        self.fence = fence
        self._prev = prev
        self._index: _Index = index or _Index()
        self._index.append(self)
        if not self._waiting:
            self.signal()

    def __str__(self) -> str:
        behind = next((str(part) for part in unwrap(self) if not part.signaled), "nothing")
        return f"fence {self.context}:{self.seqno} (timeline point, behind {behind})"

    def is_later(self, other: Fence) -> bool:
        return self.seqno > other.seqno

    def signal(self, error: int = 0) -> None:
        self._prev = None
        Fence.signal(self, error)

    def pass_deadline(self, deadline: int) -> None:
        for part in unwrap(self):
            part.set_deadline(deadline)

    def older(self) -> Fence | None:
        """The next older entry whose own fence is pending. The links between are unlinked."""
        passed, found = [self], self._prev
        while isinstance(found, FenceChain) and found.fence.signaled:
            passed.append(found)
            found = found._prev
        if found is not None and found.signaled:
            found = None
        for link in passed:
            link._prev = found
        return found

    def find(self, point: int) -> Fence | None:
        """What to wait for to reach `point`, which is 1 to `seqno`. None if that is nothing."""
        entry: Fence | None = self
        while isinstance(entry, FenceChain) and entry.context == self.context:
            if entry.prev_seqno < point:
                break
            entry = entry._index.oldest_above(point, entry).older()
        return entry

    def reached(self) -> int:
        """The highest point that this context has reached."""
        last = self
        entry: Fence | None = self
        while isinstance(entry, FenceChain) and entry.context == self.context:
            last = entry._index.oldest_above(0, entry)
            entry = last.older()
        return last.seqno if last.signaled else last.prev_seqno


_PREV_SEQNO = operator.attrgetter("prev_seqno")


class _Index:
    """Consecutive links of a chain, from the oldest whose own fence is pending.

    Two sync objects can extend one link, and then the second branch starts an index of its own.
    """

    __slots__ = ("_links", "_start")

    def __init__(self) -> None:
        self._links: list[FenceChain] = []
        self._start = 0

    def ends_with(self, link: FenceChain) -> bool:
        return self._links[-1] is link

    def append(self, link: FenceChain) -> None:
        self._trim()
        self._links.append(link)

    def oldest_above(self, point: int, newest: FenceChain) -> FenceChain:
        """The oldest link up to `newest` that covers only points above `point`."""
        self._trim()
        links = self._links
        at = bisect.bisect_left(links, point, self._start, key=_PREV_SEQNO)
        return links[at] if at < len(links) and links[at].seqno < newest.seqno else newest

    def _trim(self) -> None:
        links, start = self._links, self._start
        while start < len(links) and links[start].fence.signaled:
            start += 1
        if start > len(links) // 2 + 1:
            del links[: start - 1]  # One stays, for `ends_with`.
            start = 1
        self._start = start


def unwrap(fence: Fence) -> Iterator[Fence]:
    """The plain fences in `fence`: all of an array or of the newest link, then pending links'."""
    entry: Fence | None = fence
    while entry is not None:
        held = entry.fence if isinstance(entry, FenceChain) else entry
        if isinstance(held, FenceArray):
            yield from held.fences
        else:
            yield held
        entry = entry.older() if isinstance(entry, FenceChain) else None


def merge(domain: FenceDomain, fences: Iterable[Fence]) -> Fence:
    """One fence for what is pending in `fences`: the latest of each context, in context order."""
    latest: dict[int, Fence] = {}
    timestamp = 0
    marks = []
    for fence in fences:
        marks.append(fence.mark)
        for part in unwrap(fence):
            if part.signaled:
                timestamp = max(timestamp, part.timestamp)
            elif part.context not in latest or part.is_later(latest[part.context]):
                latest[part.context] = part
    if not latest:
        return standing_for(domain.signaled_stub(timestamp), marks)
    parts = [latest[context] for context in sorted(latest)]
    return standing_for(parts[0] if len(parts) == 1 else FenceArray(parts), marks)


def standing_for(fence: Fence, marks: Iterable[Mark]) -> Fence:
    """`fence` is handed out for some fences, of which those that had signalled were left out.

    For the checker it must still follow them all. A plain fence keeps its own mark, since others
    share it and `marks` may follow it; the host counts as having seen what was left out instead.
    """
    if probe := fence.timeline.domain.probe:
        if fence.signaled or isinstance(fence, FenceArray):
            fence.mark = probe.mark([fence.mark, *marks])
        else:
            probe.observe_ended(marks)
    return fence
