"""The built-in policies, and a user's own."""

from types import SimpleNamespace

import attrs
import pytest
from mock_ring import on_rig

from accelemu.firmware.profile import Profile
from accelemu.kmd import Policy, Priority
from accelemu.kmd.sched import Fair, Fifo, RoundRobin, SchedConfig
from accelemu.uapi.clock import MS, NS, US
from accelemu.uapi.errors import InputError


def order(ring):
    return "".join(job.entity.name[1:] for job in ring.ran)


def backlog(rig, entity, count, ms=1):
    return [rig.submit(entity, ms) for _ in range(count)]


@on_rig
async def test_the_profile_names_the_policy_and_the_machine_may_override_it(rig):
    """POL-1."""
    profile = Profile("p", "f", "", {}, "p.toml")
    assert profile.section(SchedConfig).policy == "fifo"
    with pytest.raises(InputError, match="one of fifo, rr, fair"):
        profile.override({"sched.policy": "cfs"}).section(SchedConfig)
    rings = [rig.ring(), rig.ring(policy="rr")]
    assert [type(ring.sched.policy) for ring in rings] == [Fifo, RoundRobin]
    rig.module.set_policy("fair")
    policies = [ring.sched.policy for ring in (*rings, rig.ring(policy="rr"))]
    assert ({type(policy) for policy in policies}, len(set(policies))) == ({Fair}, 3)


@pytest.mark.parametrize(
    ("choice", "message"),
    [("fare", "did you mean 'fair'"), (Fifo(), "subclass"), (dict, "subclass")],
)
@on_rig
async def test_a_bad_policy_is_refused_and_changes_nothing(rig, choice, message):
    with pytest.raises(InputError, match=message):
        rig.module.set_policy(choice)
    assert type(rig.ring().sched.policy) is Fifo


@pytest.mark.parametrize("policy", ["fifo", "rr"])
@on_rig
async def test_priorities_are_strict(rig, policy):
    """POL-2."""
    ring = rig.ring(credits=1, policy=policy)
    for level in reversed(Priority):
        backlog(rig, rig.entity(ring, priority=level), 2)
    await rig.until(8)
    assert order(ring) == "44332211"


@on_rig
async def test_fifo_goes_by_when_the_head_was_pushed_not_by_when_it_became_ready(rig):
    """POL-4."""
    ring = rig.ring(credits=1)
    a, b, c = (rig.entity(ring) for _ in range(3))
    rig.submit(a, 1, after=[rig.fence(at=3)])
    rig.submit(b, 5)
    for entity in (c, b, c, a):
        rig.submit(entity, 1)
    await rig.until(10)
    assert order(ring) == "213231"


@on_rig
async def test_round_robin_takes_turns_by_job_and_a_returning_entity_keeps_its_key(rig):
    """POL-3, POL-5."""
    ring = rig.ring(credits=1, policy="rr")
    a, b, c, new = (rig.entity(ring) for _ in range(4))
    backlog(rig, a, 4, ms=10)
    backlog(rig, b, 4)
    backlog(rig, c, 2)
    await rig.until(25)
    assert order(ring) == "1231231"
    for entity in (c, new):
        rig.submit(entity, 1)
    await rig.until(100)
    assert order(ring) == "1231231" + "43212"


@on_rig
async def test_a_jobs_cost_starts_when_the_one_ahead_of_it_ends(rig):
    """POL-6."""
    costs = []

    class Meter(Fifo):
        def on_done(self, job, duration):
            costs.append(duration / MS)

    rig.module.set_policy(Meter)
    entity = rig.entity(rig.ring())
    for ms in (5, 2, 3):
        rig.submit(entity, ms)
    rig.submit(entity, 4, after=[rig.fence(at=20)])
    await rig.until(24)
    assert costs == [5, 2, 3, 4]


@on_rig
async def test_fair_shares_time_by_weight_whatever_the_job_lengths(rig):
    """POL-7."""
    ring = rig.ring(credits=1, policy="fair")
    lengths = dict(zip(Priority, (4, 1, 2, 0.25), strict=True))
    queues = [backlog(rig, rig.entity(ring, priority=p), 700, ms) for p, ms in lengths.items()]
    await rig.until(2100)
    spent = [sum(job.duration for job in jobs if job.status) / MS for jobs in queues]
    assert spent == pytest.approx([20 * share for share in (64, 32, 8, 1)], rel=0.04)


@attrs.define(eq=False)
class Client:
    """Drives a policy by hand."""

    policy: Policy
    priority: Priority = Priority.NORMAL
    queued: int = 0

    @property
    def job(self):
        return SimpleNamespace(entity=self)

    def push(self, count=1):
        self.queued += count
        return self.policy.key(self.job)

    def spend(self, *costs_us):
        for cost in costs_us:
            self.policy.on_done(self.job, cost * US)

    def pop(self):
        self.queued -= 1
        self.policy.on_run(self.job)
        return self.policy.key(self.job) if self.queued else None


def test_fair_keeps_a_leaving_entitys_lead_and_bills_even_its_last_job():
    """POL-7, POL-8, POL-11."""
    policy = Fair()
    stays, leaves = Client(policy), Client(policy)
    stays.push(9)
    stays.spend(10)
    assert stays.pop() == 160 * US
    start = leaves.push()
    leaves.spend(100)
    leaves.pop()
    stays.spend(5)
    assert stays.pop() == 240 * US
    assert leaves.push() == 240 * US + (start + 1600 * US - 160 * US)


def test_fairs_minimum_never_falls():
    """POL-11."""
    policy = Fair()
    first = Client(policy).push()
    assert {Client(policy).push() for _ in range(5)} == {first - NS}


@pytest.mark.parametrize(
    ("priority", "own", "others", "nudge"),
    [
        (Priority.KERNEL, [], [], -2 * NS),
        (Priority.HIGH, [], [], -NS),
        (Priority.NORMAL, [100], [100], -NS),
        (Priority.NORMAL, [100], [20], NS),
        # Its own average is (3 * 100 + 20) / 4 = 80, and the ring's (3 * 80 + 400) / 4 = 160.
        (Priority.LOW, [100, 20], [400], (1 + 80 + 160) * 128 * US),
    ],
)
def test_fair_places_a_returning_entity_by_priority_and_job_length(priority, own, others, nudge):
    """POL-9, POL-10."""
    policy = Fair()
    first, returning = Client(policy), Client(policy, priority)
    returning.spend(*own)
    first.spend(*others)
    assert first.push() == 0
    assert returning.push() == nudge


@on_rig
async def test_a_change_of_priority_applies_from_the_next_job(rig):
    """POL-12. In Linux it has no effect under FIFO."""
    ring = rig.ring(credits=1)
    a, b = rig.entity(ring), rig.entity(ring)
    backlog(rig, a, 4)
    backlog(rig, b, 2)
    await rig.until(0)
    a.priority = Priority.LOW
    await rig.until(6)
    assert order(ring) == "112211"


@on_rig
async def test_a_users_policy_can_take_over_a_busy_ring_but_cannot_break_its_rules(rig):
    """POL-3."""
    forgotten = []

    class NewestFirst(Policy):
        def key(self, job):
            return -job.id

        def forget(self, entity):
            forgotten.append(entity.name)

    ring = rig.ring(credits=1)
    blocked = rig.entity(ring)
    rig.submit(blocked, 1, after=[rig.fence(at=20)])
    queues = [backlog(rig, rig.entity(ring), 2) for _ in range(4)]
    rig.submit(blocked, 1)
    await rig.until(0)
    queues[1][0].entity.kill()
    rig.module.set_policy(NewestFirst)
    await rig.until(30)
    assert order(ring) == "25544211"
    assert all(jobs[0].ended_at <= jobs[1].ended_at for jobs in queues)
    blocked.kill()
    assert forgotten == ["e1"]
