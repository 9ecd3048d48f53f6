"""The suite can fail: each of these plausible bugs in the core is caught by the case named."""

import pytest
from mutation import Mutation

from accelemu.kmd.drm import DrmFile, fdinfo, syncobj_ioctls
from accelemu.kmd.fence import Fence, FenceArray, FenceChain, merge
from accelemu.kmd.fence.syncobj import Syncobj, SyncobjFile, SyncobjWait
from accelemu.kmd.kernel import Process
from accelemu.kmd.mm.cpu_cache import CpuCache
from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.kmd.mm.gem import GemObject
from accelemu.kmd.mm.resv import Reservation, Usage

# fmt: off
MUTATIONS = [
    Mutation("a fence loses its error", Fence.signal,
             "self.error = error", "pass", "close-fails-pending-fences"),
    Mutation("seqnos do not wrap", Fence.is_later,
             "0 < (self.seqno - other.seqno) & 0xFFFFFFFF < 0x80000000",
             "self.seqno > other.seqno", "seqnos-wrap"),
    Mutation("the latest deadline wins", Fence.set_deadline,
             "deadline < self.deadline", "True", "soonest-deadline-wins"),
    Mutation("an array signals with its first member", FenceArray._member_signaled,
             "super()._member_signaled(member)", "super().signal()", "merge-waits-for-all"),
    Mutation("an array drops its members' errors", FenceArray._member_signaled,
             "self.error or member.error", "member.error", "merge-takes-first-error"),
    Mutation("a merge keeps the earlier fence of a context", merge,
             "part.is_later(", "not part.is_later(", "merge-keeps-latest-of-a-context"),
    Mutation("a point does not wait for earlier ones", FenceChain.__init__,
             "(fence, prev)", "(fence,)", "newest-point-waits-for-older"),
    Mutation("a lookup is off by one", FenceChain.find,
             "entry.prev_seqno < point", "entry.prev_seqno <= point", "lookup-rounds-up"),
    Mutation("a query reports what was submitted", Syncobj.query,
             "fence.reached()", "fence.seqno", "points-complete-in-order"),
    Mutation("a point long reached has no fence", Syncobj.find,
             " or self.kernel.fences.stub", "", "point-long-reached"),
    Mutation("wait-all returns with the first", SyncobjWait._is_over,
             "if self._wait_all", "if False", "wait-any-and-all"),
    Mutation("wait-for-submit misses the signal", SyncobjWait._watch,
             "fence.add_callback(self._changed)", "pass", "wait-for-submit"),
    Mutation("wait-for-submit takes every later fence too", Syncobj._set,
             "del self._watchers[callback]", "pass", "wait-keeps-the-first-fence"),
    Mutation("the timeout is taken as relative", syncobj_ioctls._wait,
             "virtual(args.timeout_nsec)", "caller.clock.now + virtual(args.timeout_nsec)",
             "timeout-is-absolute"),
    Mutation("a shared syncobj leaks", SyncobjFile.release,
             "self.syncobj.put()", "pass", "shared-by-descriptor"),
    Mutation("a writer does not wait for readers", Usage.to_wait_for,
             "Usage.READ if write else Usage.WRITE", "Usage.WRITE", "readers-overlap"),
    Mutation("a read displaces a pending write", Reservation.add,
             "old_usage >= usage", "True", "read-never-displaces-write"),
    Mutation("an import gets its own reservation", GemObject.__init__,
             "imported.gem.resv if imported else ", "", "fences-cross-devices"),
    Mutation("CPU access does not wait", DmaBuf._sync,
             "await self.gem.resv.wait(Usage.to_wait_for(write=write), caller)", "pass",
             "cpu-access-waits"),
    Mutation("a flush writes clean lines back too", CpuCache.write_back,
             "cached != clean", "cached == cached", "device-reads-stale-bytes-until-sync"),
    Mutation("any file can map any buffer", DrmFile.mmap,
             "gem not in self._handles", "False", "mapping-needs-a-handle"),
    Mutation("an ioctl reads past a short structure", DrmFile.ioctl,
             "size = request >> 16 & 0x3FFF", "size = entry.fields.size", "structures-may-grow"),
    Mutation("a signal does not interrupt a wait", Process.sleep_on,
             "signals == self._signals", "True", "interrupted-wait-restarts"),
    Mutation("fdinfo rounds sizes", fdinfo.format_size,
             "size and size % unit == 0", "size >= unit", "memory-totals"),
]
# fmt: on


@pytest.mark.parametrize("mutation", MUTATIONS, ids=str)
def test_is_caught(mutation):
    mutation.check()
