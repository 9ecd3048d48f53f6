"""The behaviours that Linux's own KUnit suite checks. Virtual time lets them be exact."""

import errno
import itertools

import pytest
import trio
from mock_ring import on_rig

from accelemu.kmd.sched import Priority, TimeoutStatus
from accelemu.uapi.clock import MS, US

H, N, L = Priority.HIGH, Priority.NORMAL, Priority.LOW


def deal(rig, entities, count, *, chained=False):
    jobs = []
    for entity in itertools.islice(itertools.cycle(entities), count):
        jobs.append(rig.submit(entity, 1, after=jobs[-1:] if chained else ()))
    return jobs


async def finish(jobs):
    for job in jobs:
        await job.finished.wait()
    assert {(job.status, job.executions) for job in jobs} == {(1, 1)}


async def client(rig, entity, batch, us, wait, pause_us, until_ms):
    """Returns the ring time that it got by `until_ms`."""
    jobs = []
    while rig.now < until_ms:
        jobs += [rig.submit(entity, us / 1000) for _ in range(batch)]
        # One that does not wait for its batch is throttled a batch later, as by a swap chain.
        for job in jobs[-1:] if wait else jobs[-2 * batch : -batch]:
            await job.finished.wait()
        await rig.sim.sleep(pause_us * US)
    await finish(jobs)
    return sum(job.duration for job in jobs if job.ended_at <= until_ms) / MS


async def run_clients(rig, ring, clients, until_ms):
    spent = [None] * len(clients)

    async def run(index, priority, *load):
        spent[index] = await client(rig, rig.entity(ring, priority=priority), *load, until_ms)

    async with trio.open_nursery() as nursery:
        for index, each in enumerate(clients):
            nursery.start_soon(run, index, *each)
    return spent


@on_rig
async def test_basic_submit(rig):
    """KU-1."""
    ring = rig.ring()
    job = rig.submit(rig.entity(ring))
    assert not await job.finished.wait(deadline=500 * MS)
    assert job.ran_at == 0
    ring.advance()
    assert job.status == 1


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("entities", [1, 4])
@on_rig
async def test_basic(rig, entities, chained):
    """KU-2."""
    ring = rig.ring()
    await finish(deal(rig, [rig.entity(ring) for _ in range(entities)], 100, chained=chained))
    assert rig.now == 100


@on_rig
async def test_entity_cleanup(rig):
    """KU-3."""
    ring = rig.ring(credits=8)
    entities = [rig.entity(ring) for _ in range(4)]
    jobs = deal(rig, entities, 100, chained=True)
    await jobs[50].finished.wait()
    for entity in entities:
        await entity.destroy()
    await finish(jobs)


@on_rig
async def test_cancel(rig):
    """KU-4."""
    ring = rig.ring()
    job = rig.submit(rig.entity(ring))
    await job.entity.destroy()
    ring.sched.fini()
    assert job.hardware.status == -errno.ECANCELED


@on_rig
async def test_parallel_submit(rig):
    """KU-5."""
    ring, jobs = rig.ring(), []

    async def submitter(entity):
        for _ in range(8):
            await rig.sim.sleep(0)
            jobs.append(rig.submit(entity))

    async with trio.open_nursery() as nursery:
        for _ in range(16):
            nursery.start_soon(submitter, rig.entity(ring))
    await rig.settle()
    assert [(job.ran_at, job.status) for job in jobs] == [(0, 0)] * 128
    for _ in jobs:
        ring.advance()
    await finish(jobs)


@on_rig
async def test_interleaved_submit(rig):
    """KU-6."""
    clients = [(N, 8, 100 * k, True, 0) for k in range(1, 17)]
    assert sum(await run_clients(rig, rig.ring(), clients, 1000)) == pytest.approx(1000, abs=1.6)


@on_rig
async def test_timeout(rig):
    """KU-7."""
    ring = rig.ring(timeout=200)
    job = rig.submit(rig.entity(ring))
    await rig.until(300)
    assert (ring.timeouts, job.status) == ([(200, job)], -errno.ETIMEDOUT)


@on_rig
async def test_skip_reset(rig):
    """KU-8."""
    ring = rig.ring(timeout=200)

    async def no_hang(job):
        return TimeoutStatus.NO_HANG

    ring.recover = no_hang
    job = rig.submit(rig.entity(ring))
    await rig.until(400)
    assert (len(ring.timeouts), job.status) == (2, 0)
    ring.advance()
    await finish([job])


@pytest.mark.parametrize("policy", ["fifo", "rr", "fair"])
@pytest.mark.parametrize(("count", "rotate"), [(100, False), (1000, True)])
@on_rig
async def test_priorities(rig, policy, count, rotate):
    """KU-9."""
    ring = rig.ring(credits=2, policy=policy)
    entities = [rig.entity(ring, priority=level) for level in Priority]
    jobs = deal(rig, entities, count)
    while rotate and rig.now < count - 10:
        await rig.sim.sleep(7 * MS)
        for entity in entities:
            entity.priority = Priority((entity.priority + 1) % 4)
    await finish(jobs)
    assert rig.now == count


@on_rig
async def test_modify_sched(rig):
    """KU-10."""
    rings = [rig.ring(policy="fair") for _ in range(3)]
    entities = [rig.entity(rings[index % 3]) for index in range(13)]
    jobs = []
    for turn in range(20):
        jobs += deal(rig, entities, 50)
        for index, entity in enumerate(entities):
            entity.schedulers = [rings[(index + turn) % 3].sched]
        await rig.sim.sleep(19 * MS)
    await finish(jobs)
    for entity in entities:
        own = [job for job in jobs if job.entity is entity]
        assert all(a.ended_at < b.ended_at for a, b in itertools.pairwise(own))
        assert len({job.scheduler for job in own}) > 1


@on_rig
async def test_credits(rig):
    """KU-11."""
    ring = rig.ring(credits=1)
    entity = rig.entity(ring)
    _, second = rig.submit(entity), rig.submit(entity)
    await rig.until(1000)
    assert second.ran_at is None
    ring.advance()
    await rig.settle()
    assert second.ran_at == pytest.approx(1000)


@pytest.mark.parametrize("entities", [1, 2], ids=["queue_overhead", "ping_pong"])
@on_rig
async def test_overhead(rig, entities):
    """KU-12."""
    ring = rig.ring(credits=1)
    await finish(deal(rig, [rig.entity(ring) for _ in range(entities)], 1000, chained=entities > 1))
    assert rig.now == 1000


PAIRS = [
    *(
        [(p, 1, 8000, False, 0), (q, 1, 8000, False, 0)]
        for p, q in [(N, N), (N, L), (H, N), (H, L)]
    ),
    *([(p, 1, 1500, True, 1500), (q, 1, 2500, True, 2500)] for p, q in [(N, N), (N, L), (H, N)]),
    [(L, 3, 2500, False, 500), (N, 1, 500, True, 10000)],
    [(N, 3, 2500, True, 2500), (N, 1, 1000, True, 9000)],
    [(N, 4, 50000, True, 1), (N, 1, 1000, True, 9000)],
]


@pytest.mark.parametrize("credits", [1, 2])
@pytest.mark.parametrize("pair", PAIRS)
@on_rig
async def test_two_clients(rig, pair, credits):
    """KU-13."""
    spent = await run_clients(rig, rig.ring(credits, policy="fair"), pair, 1000)
    assert min(spent) > 0
    if pair[0] == pair[1]:
        assert spent[0] == pytest.approx(spent[1], abs=16)


@pytest.mark.parametrize(("count", "batch"), [(2, 4), (3, 4), (7, 4), (13, 4), (31, 2)])
@on_rig
async def test_many_clients(rig, count, batch):
    """KU-14."""
    clients = [(N, batch, 1000, True, 0)] * count
    spent = await run_clients(rig, rig.ring(2, policy="fair"), clients, 620)
    assert spent == pytest.approx([620 / count] * count, rel=0.25)
