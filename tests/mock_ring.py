"""A driver for the scheduler's tests, like KUnit's mock: a ring that runs one job after another,
each for its duration or until it is advanced by hand."""

import errno
import functools
import inspect
from collections import deque

import trio

from accelemu.firmware.sim import Timer, VirtualClock, open_simulator
from accelemu.kmd.fence import Fence, FenceDomain
from accelemu.kmd.sched import Entity, Job, Priority, SchedModule, Scheduler, TimeoutStatus
from accelemu.uapi.clock import MS


class MockJob(Job):
    def __init__(self, entity, ms, credits):
        super().__init__(entity, credits)
        self.duration = None if ms is None else round(ms * MS)
        self.hardware = None
        self.executions = 0
        self.needs = []
        """Fences for prepare_job to hand out."""

    @property
    def ran_at(self):
        scheduled = self.finished.scheduled
        return scheduled.timestamp / MS if scheduled.signaled else None

    @property
    def ended_at(self):
        return self.finished.timestamp / MS if self.finished.signaled else None

    @property
    def status(self):
        return self.finished.status


class Ring:
    def __init__(self, rig, name, credits, timeout_ms, **options):
        self.sim = rig.sim
        self.prepared, self.ran, self.freed, self.cancelled, self.timeouts = [], [], [], [], []
        self.jobs = deque()
        self._timeline = rig.fences.timeline("mock", name)
        self._timer = Timer(rig.sim, self.advance)
        timeout = timeout_ms and timeout_ms * MS
        self.sched = Scheduler(
            rig.module,
            self,
            device="mock",
            name=name,
            credit_limit=credits,
            timeout=timeout,
            **options,
        )

    def advance(self, error=0):
        """End the job at the front."""
        job = self.jobs.popleft()
        self._start_next()
        job.hardware.signal(error)

    def _start_next(self):
        self._timer.cancel()
        if self.jobs and self.jobs[0].finished.error:
            self._timer.start(0)
        elif self.jobs:
            self.jobs[0].executions += 1
            if self.jobs[0].duration is not None:
                self._timer.start(self.jobs[0].duration)

    def prepare_job(self, job):
        self.prepared.append(job)
        return job.needs.pop(0) if job.needs else None

    def run_job(self, job):
        self.ran.append(job)
        job.hardware = Fence(self._timeline, len(self.ran))
        self.jobs.append(job)
        if len(self.jobs) == 1:
            self._start_next()
        return job.hardware

    async def timedout_job(self, job):
        self.timeouts.append((self.sim.now / MS, job))
        return await self.recover(job)

    async def recover(self, job):
        """The shared-ring recipe: the hung job fails, and the others go on."""
        if job.finished.signaled:
            return TimeoutStatus.NO_HANG
        self.sched.stop()
        job.blame()
        self.advance(errno.ETIMEDOUT)
        for each in self.sched.pending:
            each.reattach(each.hardware)
        self.sched.start()
        return TimeoutStatus.RESET

    def free_job(self, job):
        assert job.finished.signaled
        self.freed.append(job)

    def cancel_job(self, job):
        self.cancelled.append(job)
        self.jobs.remove(job)
        self._timer.cancel()
        job.hardware.signal(errno.ECANCELED)


class Rig:
    """Times are in milliseconds."""

    def __init__(self, sim):
        self.sim = sim
        self.fences = FenceDomain(sim)
        self.warnings = []
        self.module = SchedModule(self.fences, self.warnings.append)
        self.rings = []
        self.entities = 0

    @property
    def now(self):
        return self.sim.now / MS

    def ring(self, credits=1 << 20, timeout=None, **options):
        self.rings.append(Ring(self, f"ring{len(self.rings)}", credits, timeout, **options))
        return self.rings[-1]

    def entity(self, *rings, priority=Priority.NORMAL, **options):
        self.entities += 1
        schedulers = [ring.sched for ring in rings]
        return Entity(schedulers, priority, name=f"e{self.entities}", **options)

    def submit(self, entity, ms=None, after=(), credits=1):
        job = MockJob(entity, ms, credits)
        for earlier in after:
            job.add_dependency(earlier.finished if isinstance(earlier, Job) else earlier)
        job.arm()
        job.push()
        return job

    def fence(self, at=None, error=0):
        """A fence of nobody's, which signals at a set time or by hand."""
        fence = Fence(self.fences.timeline("test", "gate"), 1)
        if at is not None:
            self.sim.call_later(at * MS - self.sim.now, lambda: fence.signal(error))
        return fence

    async def until(self, ms):
        """Return just after that time, when all that was due then has happened."""
        await self.sim.sleep(round(ms * MS) + 1 - self.sim.now)

    async def settle(self):
        await self.sim.sleep(1)

    def record(self):
        events = []
        self.sim.trace.attach(lambda _, event: events.append(event))
        return events


def simulate(main, seed=0):
    """Run `main(rig)`, then tear every ring down and check that nothing is left over."""

    async def boot():
        async with open_simulator(seed) as sim:
            rig = Rig(sim)
            result = await main(rig)
            for ring in rig.rings:
                ring.sched.fini()
            for fence in list(rig.fences.pending):
                if fence.timeline.driver != "drm_sched":
                    fence.signal()
            await rig.settle()
            assert not rig.fences.pending
            for ring in rig.rings:
                assert ring.sched.credits == ring.sched.score == 0
                assert len(set(ring.freed)) == len(ring.freed)
                assert set(ring.ran) <= set(ring.freed)
            return result

    return trio.run(boot, clock=VirtualClock())


def on_rig(test):
    """Make `async def test(rig, ...)` a plain test."""

    def run(**parameters):
        simulate(functools.partial(test, **parameters))

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    run.__doc__ = test.__doc__
    return run
