"""Linux's three policies (POL-1), written against the same interface as a user's own.

Linux gives FIFO and round robin one run queue for each priority. Here the priority leads the key,
which gives the same order, and lets a change of priority take effect (POL-12).
"""

import itertools

import attrs
from sortedcontainers import SortedKeyList

from accelemu.kmd.sched.policy import EntityInfo, JobInfo, Policy, Priority
from accelemu.uapi.clock import NS, US


class Fifo(Policy):
    """By strict priority, then by time of submission (POL-4). The default."""

    def key(self, job: JobInfo) -> tuple[int, int, int]:
        # Submissions take real time in Linux, but may share an instant here.
        return job.entity.priority, job.pushed_at, job.id


class RoundRobin(Policy):
    """By strict priority, then one job for each entity in turn (POL-5)."""

    def __init__(self) -> None:
        self._counter = itertools.count(1)
        self._turns: dict[EntityInfo, int] = {}

    def key(self, job: JobInfo) -> tuple[int, int]:
        return job.entity.priority, self._turns.get(job.entity, 0)

    def on_run(self, job: JobInfo) -> None:
        if job.entity.queued:
            self._turns[job.entity] = next(self._counter)

    def forget(self, entity: EntityInfo) -> None:
        self._turns.pop(entity, None)


_SHIFT = {Priority.KERNEL: 1, Priority.HIGH: 2, Priority.NORMAL: 4, Priority.LOW: 7}


@attrs.define
class _Average:
    """Of job costs in whole microseconds, as Linux's EWMA rounds it (POL-10)."""

    scaled: int = 0

    @property
    def us(self) -> int:
        return self.scaled >> 6

    def add(self, duration: int) -> None:
        sample = duration // US << 6
        self.scaled = (3 * self.scaled + sample) >> 2 if self.scaled else sample


@attrs.define(eq=False)
class _Account:
    entity: EntityInfo
    vruntime: int = 0
    """Weighted picoseconds while it has jobs queued, and otherwise its lead over the others."""
    unbilled: int = 0
    average: _Average = attrs.Factory(_Average)
    ticket: int = 0
    """Its place among equals while it has jobs queued, and otherwise 0."""


class Fair(Policy):
    """The entity that has had least ring time, weighted by priority, goes first (POL-6 to 10).

    Unlike Linux 7.3, it bills an entity at every job and never lets the minimum fall, so entities
    that keep leaving and returning cannot starve one that stays (POL-11).
    """

    def __init__(self) -> None:
        self._accounts: dict[EntityInfo, _Account] = {}
        self._queued = SortedKeyList[_Account, tuple[int, int]](key=_rank)
        self._tickets = itertools.count(1)
        self._min = 0
        self._average = _Average()

    def key(self, job: JobInfo) -> int:
        account = self._account(job.entity)
        if not account.ticket:
            account.vruntime = self._min + (account.vruntime or self._nudge(account))
            self._enter(account)
        return account.vruntime

    def on_run(self, job: JobInfo) -> None:
        account = self._accounts[job.entity]
        self._leave(account)
        account.vruntime += account.unbilled << _SHIFT[job.entity.priority]
        account.unbilled = 0
        if job.entity.queued:
            self._enter(account)
        self._raise_min()
        if not job.entity.queued:
            account.vruntime = max(0, account.vruntime - self._min) if self._queued else 0

    def on_done(self, job: JobInfo, duration: int) -> None:
        account = self._account(job.entity)
        account.unbilled += duration
        account.average.add(duration)
        self._average.add(duration)

    def forget(self, entity: EntityInfo) -> None:
        account = self._accounts.pop(entity, None)
        if account is not None and account.ticket:
            self._leave(account)
            self._raise_min()

    def _account(self, entity: EntityInfo) -> _Account:
        account = self._accounts.get(entity)
        if account is None:
            account = self._accounts[entity] = _Account(entity)
        return account

    def _enter(self, account: _Account) -> None:
        account.ticket = next(self._tickets)
        self._queued.add(account)

    def _leave(self, account: _Account) -> None:
        self._queued.remove(account)
        account.ticket = 0

    def _raise_min(self) -> None:
        if self._queued:
            self._min = max(self._min, self._queued[0].vruntime)

    def _nudge(self, account: _Account) -> int:
        """Where an entity that returns without a lead goes, beside the first one (POL-9)."""
        if not self._queued:
            return 0
        priority, first = account.entity.priority, self._queued[0].entity.priority
        own, ring = account.average.us, self._average.us
        if priority < first:
            return (priority - first) * NS
        if priority > first:
            return ((1 + own + ring) << _SHIFT[priority]) * US
        return -NS if own <= ring else NS


def _rank(account: _Account) -> tuple[int, int]:
    return account.vruntime, account.ticket


POLICIES: dict[str, type[Policy]] = {"fifo": Fifo, "rr": RoundRobin, "fair": Fair}
