"""What no system call can show of fences, chains and reservations."""

import errno
import random

import pytest

from accelemu.firmware.sim import open_simulator
from accelemu.kmd.fence import Fence, FenceArray, FenceChain, FenceDomain, merge, unwrap, wait_any
from accelemu.kmd.mm.resv import Reservation, Usage
from accelemu.uapi.clock import MS
from accelemu.uapi.trace.fence import FenceInit, FenceMember, FenceSignaled


@pytest.fixture
async def domain(virtual_clock):
    async with open_simulator() as sim:
        yield FenceDomain(sim)


def fresh(domain):
    return Fence(domain.timeline("test", "ring"), 1)


async def test_signals_once_and_keeps_the_last_error_stored_before(domain, virtual_clock):
    """FENCE-1, FENCE-4, FENCE-5."""
    fence = fresh(domain)
    fence.set_error(errno.EIO)
    fence.set_error(errno.ETIME)
    assert fence.status == 0
    await domain.sim.sleep(MS)
    fence.signal()
    await domain.sim.sleep(MS)
    fence.signal(errno.ENODEV)
    assert (fence.status, fence.timestamp) == (-errno.ETIME, MS)
    with pytest.raises(AssertionError):
        fence.set_error(errno.EIO)


async def test_contexts_count_from_one_after_the_stub(domain, virtual_clock):
    """FENCE-2, FENCE-14."""
    assert [fresh(domain).context for _ in range(3)] == [1, 2, 3]
    stub = domain.stub
    assert (stub.context, stub.seqno, stub.names, stub.status) == (0, 0, ("stub", "stub"), 1)


async def test_callbacks_run_in_order_inside_the_signal(domain, virtual_clock):
    """FENCE-9, FENCE-10."""
    fence, calls = fresh(domain), []
    first, removed, last = (lambda f, n=n: calls.append((n, f.status)) for n in range(3))
    fence.add_callback(first)
    fence.add_callback(lambda _: calls.append(fence.remove_callback(removed)))
    fence.add_callback(removed)
    fence.add_callback(last)
    fence.signal()
    assert not fence.add_callback(removed)
    assert not fence.remove_callback(first)
    assert calls == [(0, 1), True, (2, 1)]


async def test_waits(domain, virtual_clock):
    """FENCE-6, FENCE-7, FENCE-8."""
    sim, fences = domain.sim, [fresh(domain) for _ in range(3)]
    assert not await fences[0].wait(deadline=0)
    assert not await fences[0].wait(deadline=MS)
    sim.call_later(MS, lambda: (fences[2].signal(), fences[1].signal(errno.EIO)))
    assert await wait_any(fences) == 1
    assert sim.now == 2 * MS
    assert await fences[1].wait()
    assert not fences[0].callbacks
    with pytest.raises(OSError, match="no fence"):
        await wait_any([])


async def test_containers_refuse_deeper_nesting(domain, virtual_clock):
    """ARRAY-1, ARRAY-3."""
    array = FenceArray([fresh(domain), fresh(domain)])
    link = FenceChain(None, array, 1)
    assert (array.names, link.names[0]) == (("dma_fence_array", "unbound"), "dma_fence_chain")
    for nest in (
        lambda: FenceArray([]),
        lambda: FenceArray([array]),
        lambda: FenceChain(None, link, 1),
        lambda: Reservation().add(link, Usage.READ),
    ):
        with pytest.raises(AssertionError):
            nest()


async def test_merge_sorts_by_context_and_returns_a_lone_fence_itself(domain, virtual_clock):
    """ARRAY-4, ARRAY-5."""
    a, b, failed = fresh(domain), fresh(domain), fresh(domain)
    failed.signal(errno.EIO)
    both = merge(domain, [b, failed, FenceChain(None, a, 1)])
    assert (both.fences, both.seqno, both.error) == ((a, b), 1, 0)
    assert merge(domain, [failed, b, b]) is b


@pytest.mark.parametrize("order", [list, reversed], ids=["forward", "backward"])
async def test_long_chain_needs_no_recursion(domain, virtual_clock, order):
    """CHAIN-1, CHAIN-3."""
    fences, head = [fresh(domain) for _ in range(20_000)], None
    for point, fence in enumerate(fences, 1):
        head = FenceChain(head, fence, point)
    head.set_deadline(5)
    assert fences[0].deadline == 5
    for fence in order(fences):
        assert not head.signaled
        fence.signal()
    assert (head.signaled, head.reached(), domain.pending) == (True, len(fences), {})


@pytest.mark.parametrize("seed", range(20))
async def test_index_agrees_with_a_plain_walk(domain, virtual_clock, seed):
    """CHAIN-2, CHAIN-4, SYNC-7, on chains that fork and take points out of order."""
    rng, links, pending, prev_of = random.Random(seed), [], [], {}

    def walk(link):
        yield link
        while link := prev_of[link]:
            if not link.fence.signaled:
                yield link

    for _ in range(150):
        prev = rng.choice(links if rng.random() < 0.05 else links[-1:]) if links else None
        pending.append(fresh(domain))
        step = rng.choice([1, 2, 3] * 10 + [0])
        links.append(FenceChain(prev, pending[-1], (prev.seqno if prev else 1) + step))
        prev_of[links[-1]] = prev
        while pending and rng.random() < 0.45:
            pending.pop(rng.choice([0, rng.randrange(len(pending))])).signal()
        head = rng.choice(links[-9:])
        entries, point = list(walk(head)), rng.randint(1, head.seqno)
        found = (e for e in entries if e.context != head.context or e.prev_seqno < point)
        last = [entry for entry in entries if entry.context == head.context][-1]
        assert head.find(point) is next(found, None)
        assert head.reached() == (last.seqno if last.signaled else last.prev_seqno)
        assert head.signaled == all(entry.fence.signaled for entry in entries)
        assert list(unwrap(head)) == [entry.fence for entry in entries]


async def test_trace_shows_members_and_errors(domain, virtual_clock):
    member, events = fresh(domain), []
    domain.trace.attach(lambda _, event: events.append(event))
    FenceChain(None, member, 7)
    member.signal(errno.EIO)
    assert [(type(event), *event) for event in events] == [
        (FenceInit, 2, 7, "dma_fence_chain", "unbound"),
        (FenceMember, 2, 7, 1, 1),
        (FenceSignaled, 1, 1, errno.EIO),
        (FenceSignaled, 2, 7, 0),
    ]


async def test_reservation_levels(domain, virtual_clock):
    """RESV-1, RESV-3, RESV-4, RESV-7."""
    resv, fences, freed = Reservation(), [fresh(domain) for _ in Usage], []
    for fence, usage in zip(fences, Usage, strict=True):
        resv.add(fence, usage)
    assert [resv.fences(usage) for usage in Usage] == [fences[: n + 1] for n in range(4)]
    resv.when_idle(lambda: freed.append(domain.sim.now))
    for index, fence in enumerate(fences, 1):
        domain.sim.call_later(index * MS, fence.signal)
    assert not await resv.wait(Usage.READ, deadline=5 * MS // 2)
    assert await resv.wait(Usage.to_wait_for(write=True))
    assert (domain.sim.now, freed) == (3 * MS, [])
    await resv.wait(Usage.BOOKKEEP)
    assert freed == [4 * MS]
