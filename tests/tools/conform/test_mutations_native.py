"""Plausible bugs in the native driver and its firmware, each with a case that catches it."""

import pytest
from mutation import Mutation

from accelemu.firmware.queues import ring as firmware_ring
from accelemu.firmware.queues.context import QueueContext
from accelemu.firmware.queues.slots import SlotPool
from accelemu.kmd.drivers.native import bind, submit
from accelemu.kmd.drivers.native.arrays import ArrayOf
from accelemu.kmd.drivers.native.group import Group
from accelemu.kmd.drivers.native.recovery import Recovery
from accelemu.kmd.drivers.native.ring import Ring
from accelemu.kmd.drivers.native.userq import UserRing
from accelemu.kmd.drivers.native.vm import Vm
from accelemu.kmd.mm.gpuvm import Mapping
from accelemu.kmd.mm.vram import Vram

MUTATIONS = [
    Mutation(
        "signals when the job enters the ring",
        Ring.run_job,
        "return self._track(entry, job)",
        "return None",
        "fence-follows-the-work",
    ),
    Mutation(
        "loses a job's error",
        Ring.retire,
        "fence.signal(fence.error or error)",
        "fence.signal()",
        "fault-ends-one-group",
    ),
    Mutation(
        "gives the scheduler more credits than the ring has entries",
        Ring._make_scheduler,
        "self.size",
        "2 * self.size",
        "full-ring-holds-jobs-back",
    ),
    Mutation(
        "drops a remap offset",
        Mapping.clip,
        "self.offset + start - self.address",
        "self.offset",
        "contents-and-addresses-survive",
    ),
    Mutation(
        "ignores the buffer offset of a map",
        Vm._write_entries,
        " + mapping.offset",
        "",
        "map-replaces-what-it-covers",
    ),
    Mutation(
        "forgets the TLB after an unmap", Vm.unmap, "self._invalidate()", "pass", "unmap-splits"
    ),
    Mutation(
        "clears a whole mapping for a hole in it",
        Vm.unmap,
        "*op.hole",
        "op.mapping.address, op.mapping.size",
        "unmap-splits",
    ),
    Mutation(
        "maps read-only pages writable",
        Vm._write_entries,
        "not mapping.flags & abi.DRM_ACCELEMU_VM_BIND_OP_MAP_READONLY",
        "True",
        "read-only-and-no-exec",
    ),
    Mutation(
        "runs a queued bind inside the ioctl",
        bind._enqueue,
        "vm.get()",
        "vm.get(), op.run()",
        "queued-binds-wait-and-keep-order",
    ),
    Mutation(
        "leaves page tables pointing at evicted VRAM",
        Vram._copy,
        "user.rebind(placement)",
        "pass",
        "more-than-fits",
    ),
    Mutation(
        "evicts under a running job",
        Vram._move,
        "await user.quiesce(caller)",
        "pass",
        "eviction-waits-for-the-job",
    ),
    Mutation(
        "never resumes a preempted queue",
        Vram._move,
        "user.resume()",
        "pass",
        "long-running-job-is-preempted",
    ),
    Mutation(
        "records a writer as a reader",
        submit.group_submit,
        "Usage.to_record(write=write)",
        "Usage.READ",
        "implicit-sync-orders-clients",
    ),
    Mutation(
        "ignores the tail of a newer element",
        ArrayOf.read,
        "start + size : start + stride",
        "0:0",
        "array-strides",
    ),
    Mutation(
        "stops running jobs when a file closes",
        Group.close,
        "if self.vm.long_running:",
        "if True:",
        "memory-outlives-its-owner",
    ),
    Mutation(
        "takes a slow job for a hung one",
        QueueContext.stalled,
        "!= self._progress",
        "is None",
        "slow-is-not-hung",
    ),
    Mutation(
        "blames the innocent",
        Recovery._lose_groups,
        "_INNOCENT",
        "abi.DRM_ACCELEMU_GROUP_STATE_TIMEDOUT",
        "device-reset-has-innocent-victims",
    ),
    Mutation(
        "leaves queued fences pending on a wedged device",
        Recovery.shut_down,
        "entity.abort(error)",
        "entity.kill()",
        "failed-reset-wedges",
    ),
    Mutation(
        "replays a guilty context's entries",
        firmware_ring.Ring._serve,
        "context is None or context.dead",
        "context is None",
        "ring-reset-keeps-the-others",
    ),
    Mutation(
        "never rotates slots",
        SlotPool._rebalance,
        'holder.ask_to_leave("quantum")',
        "pass",
        "rings-rotate-between-jobs",
    ),
    Mutation(
        "gives a user queue's fences no timeout",
        UserRing._make_scheduler,
        "timed=True",
        "timed=False",
        "user-queue-fences-always-end",
    ),
]


@pytest.mark.parametrize("mutation", MUTATIONS, ids=str)
def test_a_case_catches(mutation):
    mutation.check()
