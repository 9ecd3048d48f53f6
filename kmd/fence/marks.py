"""For the checker: what each point of a timeline follows, after its link has left the chain."""

import bisect
from typing import NamedTuple

from accelemu.kmd.fence.containers import FenceChain
from accelemu.kmd.fence.dma_fence import Fence, FenceDomain
from accelemu.uapi.probe import HostProbe, Mark

_FIRST_TRIM = 64


class _Link(NamedTuple):
    point: int
    mark: Mark


class PointMarks:
    def __init__(self, probe: HostProbe) -> None:
        self._probe = probe
        self._links: list[_Link] = []
        self._trim_at = _FIRST_TRIM

    def set(self, fence: Fence | None, *, extends: bool) -> None:
        links = self._links
        if not extends:
            links.clear()
        if isinstance(fence, FenceChain):
            links.append(_Link(fence.seqno, fence.mark))
        if len(links) > self._trim_at:
            known = [at for at, link in enumerate(links) if self._probe.observed(link.mark)]
            del links[: max(known, default=0)]  # The last of them answers for those before it.
            self._trim_at = 2 * len(links) + _FIRST_TRIM

    def fence_for(self, point: int, found: Fence | None, domain: FenceDomain) -> Fence:
        """What the chain has `found` for `point`, without losing the fences that have signalled."""
        mark = self._links[bisect.bisect_left(self._links, point, key=lambda link: link.point)].mark
        if found is None:
            found = domain.signaled_stub(0)
            found.mark = mark
        elif found.mark is not mark:
            self._probe.observe_ended([mark])
        return found
