"""The figures of a native device that both its firmware and its driver are built for.

They play the part of a device tree: fixed at boot, and the same on both sides of the bus.
"""

import attrs

from accelemu.firmware.profile import Section, figure
from accelemu.uapi.structs import abi

RING_SIZES = tuple(2**n for n in range(abi.ACCELEMU_FW_MAX_RING_ENTRIES.bit_length()))


@attrs.frozen
class QueueConfig(Section):
    TABLE = "queues"
    slots: int = figure(low=1, high=1024, default=8)
    """For each ring kind: how many rings can rotate through the hardware at once."""
    shared_rings: int = figure(high=16, default=0)
    """For each ring kind: the kernel's own rings, each with a further slot for good."""
    ring_entries: int = figure(choices=RING_SIZES, default=64)
    scheduler_ns: int = figure(default=2000)
    """For the kernel's scheduler to wake when it has something to do."""
    dispatch_ns: int = figure(default=1000)
    """To fetch an entry and start the core on it."""
    switch_ns: int = figure(default=5000)
    """To load a ring into a slot that has been used before."""
    quantum_us: int = figure(low=1, default=10_000)
    preempts_jobs: bool = figure(default=True)
    """Whether a ring can leave its slot inside a job, or only between two."""


@attrs.frozen
class RecoveryConfig(Section):
    TABLE = "recovery"
    timeout_ms: int = figure(low=1, high=1e9, default=5000)
    """How long a job may make no progress, or a ring refuse to leave its slot."""
    job_limit_ms: int = figure(low=1, default=600_000)
    """When to give up on a job with a fence, progress or not, so that every fence ends."""
    ring_reset_us: int = figure(default=100)
    device_reset_us: int = figure(default=10_000)
