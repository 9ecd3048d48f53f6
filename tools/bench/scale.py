"""How cost grows with mappings and contexts, and memory with jobs, all through ioctls on `gpu`.

Jobs here have no commands, so that as much as possible of what is timed is the part that could
grow. The two sizes of a ratio are timed in turns, so that a noisy moment does not fall on one.
"""

import contextlib
import functools
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeAlias

import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.bench.harness import Result, benchmark, peak_mib
from accelemu.tools.conform.cases._native import (
    FREE,
    OWN_RING,
    PAGE,
    Native,
    map_op,
    native,
    signal_op,
    unmap_op,
    wait_op,
)
from accelemu.tools.conform.target import Target
from accelemu.tools.machine import open_machine
from accelemu.uapi import Struct, abi
from accelemu.uapi.clock import SEC

Round: TypeAlias = Callable[[], Awaitable[None]]
SetUp: TypeAlias = Callable[[Target, int], Awaitable[Round]]
"""Builds a state of some size, and returns a round of `_OPERATIONS` that leaves it as large."""

_OPERATIONS = 2000
_ROUNDS = 4
_BATCH = 1000
_CLIENTS = 10


@benchmark
def mappings() -> Iterator[Result]:
    """A VM_BIND that splits a mapping or mends it, among 1,000 and among 100,000."""
    yield _growth("VM_BIND", _set_up_mappings, 1000, 100_000, "mappings")


@benchmark
def contexts() -> Iterator[Result]:
    """A job among 10 and among 1,000 contexts, in each state that they can be in."""
    for state, flags in (("idle", 0), ("blocked", 0), ("ready", 0), ("own-ring", OWN_RING)):
        set_up = functools.partial(_set_up_contexts, state=state, flags=flags)
        yield _growth("a job", set_up, 10, 1000, f"{state} contexts")


@benchmark
def million_jobs() -> Iterator[Result]:
    """Peak memory after a million jobs on one timeline, against that after the first 50,000."""
    early, late = trio.run(_peaks, 50_000, 1_000_000, clock=VirtualClock())
    detail = f"{late:.1f} MiB / {early:.1f} MiB"
    yield Result("peak memory, 1,000,000 against 50,000 jobs", late / early, 1.1, "times", detail)


@contextlib.asynccontextmanager
async def _open_target() -> AsyncIterator[Target]:
    async with open_machine("gpu") as machine:
        yield Target(machine.nodes[0], (), machine)


def _growth(what: str, set_up: SetUp, few: int, many: int, things: str) -> Result:
    async def measure() -> tuple[float, float]:
        async with _open_target() as first, _open_target() as second:
            rounds = await set_up(first, few), await set_up(second, many)
            times = [await _timed(run) for _ in range(_ROUNDS) for run in rounds]
        return min(times[::2]), min(times[1::2])

    small, large = trio.run(measure, clock=VirtualClock())
    detail = f"{large * 1e6:.1f} us / {small * 1e6:.1f} us"
    return Result(f"{what}, {many:,} against {few:,} {things}", large / small, 2, "times", detail)


async def _timed(run: Round) -> float:
    start = time.process_time()
    await run()
    return (time.process_time() - start) / _OPERATIONS


async def _set_up_mappings(target: Target, count: int) -> Round:
    client, rng = await native(target), random.Random(0)
    memory = await client.memory(3)
    addresses = range(FREE, FREE + count * 4 * PAGE, 4 * PAGE)
    for first in range(0, count, _BATCH):
        await client.bind(*(map_op(memory, at) for at in addresses[first : first + _BATCH]))

    async def split_and_mend() -> None:
        for at in rng.choices(addresses, k=_OPERATIONS // 2):
            await client.bind(unmap_op(at + PAGE, 1))
            await client.bind(map_op(memory, at))

    return split_and_mend


class _Submitter:
    """Submits jobs behind one input, each signalling the next point of one timeline."""

    def __init__(self, client: Native, gate: int, timeline: int) -> None:
        self.client = client
        self.gate = gate
        self._timeline = timeline
        self._point = 0

    @classmethod
    async def create(cls, client: Native) -> "_Submitter":
        return cls(
            client, await client.create_syncobj(signaled=True), await client.create_syncobj()
        )

    def job(self) -> Struct:
        self._point += 1
        syncs = [wait_op(self.gate), signal_op(self._timeline, self._point)]
        job: Struct = abi.drm_accelemu_queue_submit(syncs=syncs)
        return job

    async def drain(self) -> None:
        if self._point:
            await self.client.wait([self._timeline], [self._point], timeout=SEC)


async def _set_up_contexts(target: Target, count: int, *, state: str, flags: int) -> Round:
    """With `idle` and `blocked`, one context does all the work. Otherwise all have a backlog."""
    process = target.process()
    clients = [await _Submitter.create(await native(target, process)) for _ in range(_CLIENTS)]
    groups = [
        (each, await each.client.create_group(flags=flags))
        for _ in range(count // _CLIENTS)
        for each in clients
    ]
    if state in ("idle", "blocked"):
        never = await target.gate(process)
        for each, group in groups[1:]:
            await each.client.start(group=group, after=[never.fd] if state == "blocked" else [])
        groups = groups[:1]

    async def submit_and_wait() -> None:
        gate = await target.gate(process)
        for each in clients:
            await each.client.import_fence(gate.fd, each.gate)
        for index in range(_OPERATIONS):
            each, group = groups[index % len(groups)]
            await each.client.submit(each.job(), group=group)
        await gate.signal()
        for each in clients:
            await each.drain()

    return submit_and_wait


async def _peaks(*totals: int) -> list[float]:
    peaks, done = [], 0
    async with _open_target() as target:
        submitter = await _Submitter.create(await native(target))
        for total in totals:
            while done < total:
                await submitter.client.submit(*(submitter.job() for _ in range(_BATCH)))
                await submitter.drain()
                done += _BATCH
            peaks.append(peak_mib())
    return peaks
