"""What all the schedulers of a machine share. Linux keeps the like in its `gpu_sched` module."""

import itertools
from collections.abc import Callable
from typing import TypeAlias

import attrs

from accelemu.firmware.profile import Section, figure
from accelemu.kmd.fence import FenceDomain
from accelemu.kmd.sched import dump
from accelemu.kmd.sched.policies import POLICIES
from accelemu.kmd.sched.policy import Policy
from accelemu.kmd.sched.scheduler import Scheduler
from accelemu.uapi.errors import InputError, did_you_mean

PolicyChoice: TypeAlias = str | Callable[[], Policy]
"""A built-in policy's name, a subclass of `Policy`, or anything else that makes one."""


@attrs.frozen
class SchedConfig(Section):
    """The `[sched]` table of a profile."""

    TABLE = "sched"

    policy: str = figure(choices=tuple(POLICIES), default="fifo")


class SchedModule:
    """`warn` writes a line to the kernel's log."""

    def __init__(self, fences: FenceDomain, warn: Callable[[str], object]) -> None:
        self.sim = fences.sim
        self.fences = fences
        self.warn = warn
        self.job_ids = itertools.count(1)
        self.schedulers: dict[Scheduler, None] = {}
        """Those that have not been torn down, oldest first."""
        self._override: PolicyChoice | None = None

    def set_policy(self, policy: PolicyChoice) -> None:
        """Put every ring, present and future, under `policy`, whatever its profile says."""
        instantiate_policy(policy)  # A bad choice must fail now, even with no ring yet.
        self._override = policy
        for scheduler in self.schedulers:
            scheduler.set_policy(instantiate_policy(policy))

    def make_policy(self, default: str) -> Policy:
        return instantiate_policy(self._override or default)

    def describe(self, device: str | None = None) -> list[str]:
        """The queues of one device's schedulers, or of all."""
        chosen = (each for each in self.schedulers if device in (None, each.device))
        return [line for scheduler in chosen for line in dump.describe(scheduler)]


def instantiate_policy(choice: PolicyChoice) -> Policy:
    if isinstance(choice, str):
        if choice not in POLICIES:
            raise InputError(f"unknown policy '{choice}'; {did_you_mean(choice, POLICIES)}")
        return POLICIES[choice]()
    policy = choice() if callable(choice) else None
    if not isinstance(policy, Policy):
        raise InputError(
            f"a policy is a name or a subclass of Policy (each ring makes its own), not {choice!r}"
        )
    return policy
