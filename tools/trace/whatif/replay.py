"""Puts a plan's jobs through `kmd.sched`, and records what it does as any machine's run would be.

Only the scheduler is real here. Behind it is a ring that takes each job's recorded time, and in
front of it a task for each recorded process, which submits when that process did, or would have.
"""

from collections import deque
from collections.abc import Iterable

import trio

from accelemu.firmware.sim import Simulator, VirtualClock, WaitQueue, open_simulator
from accelemu.kmd import sched
from accelemu.kmd.fence import Fence, FenceDomain, Timeline
from accelemu.tools.trace import model
from accelemu.tools.trace.builder import build
from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.reader import bulk_allocation
from accelemu.tools.trace.whatif.plan import Plan, Settings, Work
from accelemu.uapi.trace.fence import FenceMember
from accelemu.uapi.trace.kernel import ProcessStart
from accelemu.uapi.trace.queue import JobEnd, JobStart, RingWrite
from accelemu.uapi.trace.tracer import EVENT_NAMES, Event, Sink


def replay(plan: Plan, settings: Settings, seed: int = 0, sinks: Iterable[Sink] = ()) -> model.Run:
    """The run that would have been. Its jobs have the ids of the recorded ones."""
    records: list[Record] = []

    def keep(time: int, event: Event) -> None:
        fields = event._asdict()  # type: ignore[attr-defined]
        records.append({"t": time, "ev": EVENT_NAMES[type(event)], **fields})

    async def main() -> None:
        async with open_simulator(seed) as sim:
            for sink in (keep, *sinks):
                sim.trace.attach(sink)
            await _Replay(sim, plan, settings).play()

    with bulk_allocation():
        trio.run(main, clock=VirtualClock())
        return build(records, model.Source("the replay", whole=True, gapless=True))


class _Job(sched.Job):
    __slots__ = ("work",)

    work: Work


class _Ring:
    """A `Backend` whose device runs one job after another, each for its recorded time."""

    def __init__(self, fences: FenceDomain, recorded: model.Ring) -> None:
        self._sim, self._recorded = fences.sim, recorded
        self._timeline = fences.timeline("replay", recorded.name)
        self._jobs: deque[tuple[_Job, Fence]] = deque()
        self._unreported: deque[tuple[_Job, Fence]] = deque()
        self._entries = self._reported_at = 0
        self._doorbell = WaitQueue(self._sim)
        self._sim.spawn(f"the ring {recorded.name}", self._main)

    def prepare_job(self, job: _Job) -> None:
        return None

    def run_job(self, job: _Job) -> Fence:
        self._entries += 1
        ring, fence = self._recorded, Fence(self._timeline, self._entries)
        self._sim.trace.emit(RingWrite(ring.dev, ring.name, fence.seqno, job.id))
        self._jobs.append((job, fence))
        self._doorbell.wake_all()
        return fence

    async def timedout_job(self, job: _Job) -> sched.TimeoutStatus:
        return sched.TimeoutStatus.NO_HANG  # A recorded hang only takes the time that it took.

    def free_job(self, job: _Job) -> None:
        pass

    def cancel_job(self, job: _Job) -> None:
        raise AssertionError("a replay outlasts its jobs")

    async def _main(self) -> None:
        sim, ring = self._sim, self._recorded
        while True:
            while not self._jobs:
                await self._doorbell.wait(None)
            job, fence = self._jobs.popleft()
            which = ring.dev, ring.name, fence.seqno, job.id, job.entity.name
            await sim.sleep(job.work.lead)
            sim.trace.emit(JobStart(*which))
            await sim.sleep(job.work.duration)
            sim.trace.emit(JobEnd(*which, job.work.job.status or "ok"))
            self._unreported.append((job, fence))
            self._reported_at = max(self._reported_at, sim.now + job.work.tail)
            sim.call_later(self._reported_at - sim.now, self._interrupt)

    def _interrupt(self) -> None:
        job, fence = self._unreported.popleft()
        fence.signal(job.work.job.error)


class _Replay:
    def __init__(self, sim: Simulator, plan: Plan, settings: Settings) -> None:
        self._sim, self._plan, self._settings = sim, plan, settings
        self._origin = plan.run.origin
        self._domain = FenceDomain(sim)
        module = sched.SchedModule(self._domain, lambda _: None)
        for pid, name in plan.run.processes.items():
            sim.trace.emit(ProcessStart(pid, name))
        self._schedulers = {
            ring: sched.Scheduler(
                module,
                _Ring(self._domain, ring),
                device=ring.dev,
                name=ring.name,
                credit_limit=settings.credits or recorded.credits,
                latency=recorded.latency,
                policy=settings.policy or recorded.policy,
            )
            for ring, recorded in plan.rings.items()
        }
        self._entities: dict[object, sched.Entity] = {}
        self._jobs: dict[model.Job, _Job] = {}
        self._fences: dict[model.Fence, Fence] = {}
        self._submitted = WaitQueue(sim)

    async def play(self) -> None:
        for who, works in self._plan.processes.items():
            self._sim.spawn(f"the submits of {who}", self._submit_all, works)
        ended = WaitQueue(self._sim)  # `Fence.wait` would put a waiter in the trace.
        for work in self._plan.works:
            finished = (await self._job(work.job)).finished
            if finished.add_callback(lambda _: ended.wake_all()):
                await ended.wait(finished)

    async def _submit_all(self, works: list[Work]) -> None:
        sim, earlier = self._sim, None
        clock = self._origin  # The recorded time that this process has reached.
        for work in works:
            pause = self._plan.pause(earlier, work) if self._settings.reactive else None
            if pause is not None:
                await sim.sleep(max(0, pause.start - clock))
                for fence in pause.fences:
                    await self._wait(await self._fence(fence, work.job), work.job)
                clock = pause.end
            if not self._settings.reactive:
                clock = self._origin + sim.now
            await sim.sleep(max(0, work.queued - clock))
            await self._submit(work)
            clock, earlier = work.queued, work

    async def _wait(self, fence: Fence, job: model.Job) -> None:
        assert job.client is not None
        await fence.wait(_Sleeper(job.client.pid))

    async def _submit(self, work: Work) -> None:
        recorded = work.job
        if recorded.previous is not None and self._plan.precedes(recorded.previous, recorded):
            await self._job(recorded.previous)
        awaited = recorded.dependencies or recorded.blocked_on
        fences = [await self._fence(fence, recorded) for fence in awaited]
        entity = self._entity(recorded)
        job = _Job(entity, max(1, recorded.credits))
        job.work = work
        for fence in fences:
            job.add_dependency(fence)
        job.arm()
        job.id = self._plan.ids[recorded]
        job.push()
        self._jobs[recorded] = job
        self._submitted.wake_all()

    def _entity(self, job: model.Job) -> sched.Entity:
        key = job.ring, job.fence.context if job.fence else job.context
        if key not in self._entities:
            client = job.client or model.Client(0)
            rings = [self._schedulers[job.ring]]
            entity = sched.Entity(rings, name=job.context, client_id=client.id, pid=client.pid)
            self._entities[key] = entity
        recorded = next((p for p in sched.Priority if p == job.priority), sched.Priority.NORMAL)
        self._entities[key].priority = self._settings.priorities.get(job, recorded)
        return self._entities[key]

    async def _job(self, recorded: model.Job) -> _Job:
        while recorded not in self._jobs:
            await self._submitted.wait(f"{recorded} to be submitted")
        return self._jobs[recorded]

    async def _fence(self, wanted: model.Fence, waiter: model.Job) -> Fence:
        """The replay's counterpart of a fence. Timelines are too long to walk by recursion."""
        stack, entered = [wanted], set()
        while stack:
            recorded = stack[-1]
            unmade = [m for m in recorded.members if m not in self._fences and m not in entered]
            if recorded not in self._fences and recorded not in entered and unmade:
                entered.add(recorded)
                stack += unmade
            elif stack.pop() not in self._fences:
                made = await self._make_fence(recorded, waiter)
                self._fences.setdefault(recorded, made)
        return self._fences[wanted]

    async def _make_fence(self, recorded: model.Fence, waiter: model.Job) -> Fence:
        if recorded.job is not None and self._plan.precedes(recorded.job, waiter):
            finished = (await self._job(recorded.job)).finished
            if recorded.job.ring is waiter.ring and recorded in waiter.blocked_on:
                finished.dont_pipeline |= recorded.role == "finished"
            return finished.scheduled if recorded.role == "scheduled" else finished
        timeline = self._domain.timeline(recorded.driver or "replay", recorded.timeline)
        if recorded.members and all(member in self._fences for member in recorded.members):
            return _AllOf(timeline, [self._fences[member] for member in recorded.members])
        # Something outside the replay signals it, when it did, but no later than its waiter ran.
        fence, ran = Fence(timeline, 1), waiter.queued if waiter.run is None else waiter.run
        time = min(recorded.signaled or 0, ran or 0) - self._origin
        self._sim.call_later(max(0, time - self._sim.now), fence.signal)
        return fence


class _AllOf(Fence):
    """Stands for an array or a timeline point, without their rules about nesting."""

    __slots__ = ("_waiting",)

    def __init__(self, timeline: Timeline, members: list[Fence]) -> None:
        super().__init__(timeline, 1)
        for member in members:
            timeline.domain.trace.emit(FenceMember(self.context, 1, member.context, member.seqno))
        self._waiting = {member for member in members if member.add_callback(self._signaled)}
        if not self._waiting:
            self.signal()

    def _signaled(self, member: Fence) -> None:
        self._waiting.discard(member)
        if not self._waiting:
            self.timeline.domain.signal_container(self)


class _Sleeper:
    """A process whose time to wake is already part of the recorded gap before its next submit."""

    def __init__(self, pid: int) -> None:
        self.pid = pid

    async def sleep_on(self, queue: WaitQueue, why: object, deadline: int | None = None) -> bool:
        return await queue.wait(why, deadline)
