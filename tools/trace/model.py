"""A recorded run, as every analysis sees it, whichever format it came from.

Times are picoseconds. A time is None if the trace does not have it: either it never happened, or
the capture began too late, ended too soon or lost the event. `Run.whole` tells which.
"""

from typing import Any, NamedTuple, TypeAlias

import attrs

FenceId: TypeAlias = tuple[int, int]
"""Context and seqno."""
Span: TypeAlias = tuple[int, int]


@attrs.define
class Source:
    """What is known of a file beside its events. A format fills it in as it reads."""

    name: str
    format: str = ""
    header: dict[str, Any] = attrs.Factory(dict)
    gapless: bool = False
    """It holds every event from boot to its last line."""
    whole: bool = False
    """It holds every event from boot to shutdown, so what is absent did not happen."""
    notes: list[str] = attrs.Factory(list)
    """What the user should know about the file, such as that lines were skipped."""


class Note(NamedTuple):
    """Something out of the ordinary: a fault, a hang, a timeout, a reset or a log message."""

    time: int
    dev: str
    kind: str
    text: str


@attrs.define(eq=False)
class Wait:
    """A process, or the kernel if `pid` is 0, slept on a fence."""

    pid: int
    start: int | None
    end: int | None = None


@attrs.define(eq=False)
class Fence:
    context: int
    seqno: int
    driver: str = ""
    timeline: str = ""
    created: int | None = None
    signaled: int | None = None
    error: int = 0
    job: "Job | None" = attrs.field(default=None, repr=False)
    role: str = ""
    """What it is to `job`: `scheduled`, `finished` or `hardware`."""
    members: tuple["Fence", ...] = attrs.field(default=(), repr=False)
    """What an array or a timeline point waits for."""
    slowest: "Fence | None" = attrs.field(default=None, repr=False)
    """The plain fence among those, at any depth, that it waited for longest."""
    waits: tuple[Wait, ...] = ()
    syncobjs: tuple[tuple[int, int], ...] = ()
    """Each sync object that has held it, and the point or 0."""

    def __str__(self) -> str:
        return f"{self.context}:{self.seqno}"

    @property
    def decider(self) -> "Fence":
        """The plain fence whose signal was, or would be, its own."""
        return self.slowest or self

    @property
    def stub(self) -> bool:
        """It stands for no work, and has always been signalled."""
        return not (self.context or self.seqno)


@attrs.define(eq=False)
class Op:
    """One command on one engine."""

    engine: "Engine" = attrs.field(repr=False)
    job: "Job | None" = attrs.field(repr=False)
    name: str
    label: str
    thread: str
    queued: int
    start: int
    end: int
    ddr_bytes: int
    scratch_top: int


@attrs.define(eq=False)
class Stall:
    """A thread could not go on. `cause` and `on` are those of the `stall` event."""

    dev: str
    thread: str
    job: "Job | None" = attrs.field(repr=False)
    cause: str
    on: str
    start: int
    end: int


@attrs.define(eq=False)
class Engine:
    dev: str
    name: str
    kind: str = ""
    ops: list[Op] = attrs.field(factory=list, repr=False)


@attrs.define(eq=False)
class Workgroup:
    """Waves that were resident on a GPU's compute unit together."""

    unit: str
    index: int
    start: int
    end: int
    waves: int = 0
    instructions: int = 0
    active: int = 0
    offered: int = 0
    """With `active`: the lanes that its instructions could have used, and those that they did."""


@attrs.define(eq=False)
class Dispatch:
    """One kernel on a GPU."""

    start: int
    shape: dict[str, Any]
    """The sizes and the occupancy in its `gpu_dispatch` event."""
    workgroups: list[Workgroup] = attrs.field(factory=list, repr=False)


class Hold(NamedTuple):
    """A time in which a ring could not run its work."""

    start: int
    end: int
    reason: str
    """`slots`, `suspended`, `barrier`, `semaphore`, `switch` (loading), `stopped` or `reset`."""
    by: str = ""
    """The ring that had the slot before it, or that gave the semaphore."""


@attrs.define(eq=False)
class Ring:
    dev: str
    name: str
    policy: str = ""
    credit_limit: int = 0
    jobs: list["Job"] = attrs.field(factory=list, repr=False)
    """In the order in which they entered it."""
    holds: list[Hold] = attrs.field(factory=list, repr=False)
    short_of_credits: list[Span] = attrs.field(factory=list, repr=False)
    policies: list[tuple[int, str]] = attrs.field(factory=list, repr=False)
    """Each policy that it has had, and from when."""


@attrs.define(eq=False)
class Tenure:
    """`tenant` held a partition from `start`, of which the first `switch` went on loading it."""

    tenant: str
    start: int
    switch: int
    end: int | None = None
    reason: str = ""
    """Why it left."""


@attrs.define(eq=False)
class Partition:
    """A share of a device that has one tenant at a time: a firmware slot, columns, or NSPs."""

    dev: str
    name: str
    tenures: list[Tenure] = attrs.field(factory=list, repr=False)
    jobs: list["Job"] = attrs.field(factory=list, repr=False)


@attrs.define(eq=False)
class Client:
    """An open device file. Where a capture does not say, `id` is that of the process."""

    id: int
    pid: int = 0
    name: str = ""

    def __str__(self) -> str:
        return f"{self.name or 'client'} #{self.id}"


class Call(NamedTuple):
    """An ioctl."""

    pid: int
    name: str
    start: int
    end: int
    errno: int


@attrs.define(eq=False)
class Job:
    """Its stages come in the order of the fields from `requested` to `done`."""

    id: int
    ring: Ring = attrs.field(repr=False)
    context: str = ""
    """The name of its entity or hardware context."""
    client: Client | None = None
    priority: int | None = None
    """0 kernel, 1 high, 2 normal, 3 low."""
    credits: int = 1
    name: str = ""
    requested: int | None = None
    """The program asked the runtime for it."""
    submitted: int | None = None
    """The ioctl that made it began."""
    queued: int | None = None
    run: int | None = None
    """It entered the ring."""
    doorbell: int | None = None
    start: int | None = None
    """The device began it."""
    end: int | None = None
    done: int | None = None
    """The kernel learnt of its end, or cancelled it."""
    inferred: bool = False
    """The device's side is unrecorded: `start` and `end` follow from the ring's order (TRACE-5)."""
    scheduled: bool = True
    """False for a job that went past the kernel's scheduler, as in a user queue."""
    killed: bool = False
    error: int = 0
    status: str = ""
    """The firmware's: `ok`, `fault` or `killed`."""
    fence: Fence | None = attrs.field(default=None, repr=False)
    """The *finished* one."""
    dependencies: tuple[Fence, ...] = attrs.field(default=(), repr=False)
    """As they were asked for."""
    blocked_on: tuple[Fence, ...] = attrs.field(default=(), repr=False)
    """Those that it did wait for, which may be *scheduled* fences (TRACE-2)."""
    previous: "Job | None" = attrs.field(default=None, repr=False)
    """The job before it in its entity."""
    ahead: "Job | None" = attrs.field(default=None, repr=False)
    """The job before it in its ring."""
    trigger: "Job | None" = attrs.field(default=None, repr=False)
    """For a job that the device starts by itself, the one whose end set it off."""
    ops: list[Op] = attrs.field(factory=list, repr=False)
    stalls: list[Stall] = attrs.field(factory=list, repr=False)
    dispatches: list[Dispatch] = attrs.field(factory=list, repr=False)
    notes: tuple[Note, ...] = ()

    def __str__(self) -> str:
        return f"job {self.id}"

    @property
    def dev(self) -> str:
        return self.ring.dev

    @property
    def complete(self) -> bool:
        """Whether the trace has its whole life."""
        if not self.scheduled:
            return None not in (self.start, self.end) or None not in (self.run, self.done)
        return None not in (self.queued, self.done) and (self.killed or self.run is not None)

    @property
    def failed(self) -> bool:
        return bool(self.error) or self.status not in ("", "ok")

    @property
    def first(self) -> int:
        """The earliest that it is seen."""
        if self.requested is not None:
            return self.requested
        for time in (self.submitted, self.queued, self.run, self.doorbell, self.start, self.end):
            if time is not None:
                return time
        return self.done or 0

    @property
    def finish(self) -> int | None:
        return self.end if self.done is None and not self.scheduled else self.done


@attrs.define(eq=False)
class Run:
    source: Source
    start: int = 0
    end: int = 0
    """With `start`, the times of the first and last events."""
    events: int = 0
    jobs: list[Job] = attrs.Factory(list)
    """In the order in which they are first seen."""
    fences: dict[FenceId, Fence] = attrs.Factory(dict)
    signals: list[Fence] = attrs.Factory(list)
    """The fences that signalled, in that order."""
    rings: dict[tuple[str, str], Ring] = attrs.Factory(dict)
    engines: dict[tuple[str, str], Engine] = attrs.Factory(dict)
    partitions: dict[tuple[str, str], Partition] = attrs.Factory(dict)
    """These three go by device and name."""
    clients: dict[int, Client] = attrs.Factory(dict)
    processes: dict[int, str] = attrs.Factory(dict)
    stalls: list[Stall] = attrs.Factory(list)
    calls: list[Call] = attrs.Factory(list)
    notes: list[Note] = attrs.Factory(list)
    losses: list[int] = attrs.Factory(list)
    """The times at which events were lost."""
    unsubmitted: dict[tuple[int, int], Wait] = attrs.Factory(dict)
    """Waits for a sync object and point that never got a fence."""

    @property
    def whole(self) -> bool:
        return self.source.whole and not self.losses

    @property
    def exact(self) -> bool:
        """Whether it holds every event up to `end`, though the run may have gone on."""
        return self.source.gapless and not self.losses

    def last_seen(self, job: Job) -> int:
        """When `job` finished, or the last time at which it is known not to have."""
        if (finish := job.finish) is not None:
            return finish
        if self.exact:
            return self.end
        return max(time for time in (job.first, job.run, job.start, job.end) if time is not None)

    @property
    def origin(self) -> int:
        """The time that users see as 0: boot, or the first event of a capture."""
        return 0 if self.source.header.get("profiles") else self.start

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(dev for dev, _ in (*self.engines, *self.rings)))

    def title(self, part: Engine | Ring | Partition) -> str:
        """The name of `part`, after that of its device if there are several."""
        several = any(dev != part.dev for dev, _ in (*self.engines, *self.rings))
        return f"{part.dev}/{part.name}" if several and part.dev else part.name
