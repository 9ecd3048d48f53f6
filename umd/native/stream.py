"""Streams: jobs in order, launched now and waited for later.

The kernel accepts a wait only for a point that already has a fence, since a fence that userspace
could withhold for ever would hang it. So a job that waits for a signal not yet submitted is held
back here, with the jobs behind it, until that signal has gone in.
"""

import errno
import itertools
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, SupportsBytes

import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.uapi.probe import Line, user_line
from accelemu.uapi.structs import Struct, abi, ffi
from accelemu.uapi.syscalls import drm_ioctl
from accelemu.uapi.trace.runtime import Launch
from accelemu.umd.errors import JobError
from accelemu.umd.native.buffer import Buffer
from accelemu.umd.native.sources import Sources
from accelemu.umd.native.submission import Submission
from accelemu.umd.native.timeline import Point, Timeline

if TYPE_CHECKING:
    from accelemu.umd.native.device import NativeDevice

MAX_IN_FLIGHT = 1024
"""A launch beyond this many unfinished jobs first waits for half of them."""

_EXPLAINED_JOBS = 3
_SUBMIT: int = abi.DRM_IOCTL_ACCELEMU_GROUP_SUBMIT
_READ: int = abi.DRM_ACCELEMU_BO_ACCESS_READ
_WRITE: int = abi.DRM_ACCELEMU_BO_ACCESS_WRITE


class Event(Point):
    """The end of one job. Pass it in another launch's `wait` to order that job after it."""

    __slots__ = ("_buffers", "job", "name", "stream")

    def __init__(self, stream: "Stream", value: int, name: str, buffers: Sequence[Buffer]) -> None:
        self.timeline = stream.timeline
        self.value = value
        self.stream = stream
        self.name = name
        self.job: int | None = None
        """Its id in traces, once the kernel has it."""
        self._buffers = buffers

    async def wait(self, timeout: float | None = None) -> None:
        """Block until the job ends, and raise `JobError` if it failed.

        Raises `TimeoutError` after `timeout` virtual seconds, and the job goes on.
        """
        await self.ended(timeout)
        await self.stream.check(self)
        self.stream.sources.forget_before(self.job or 0)
        if not self.stream.device.coherent:
            for buffer in self._buffers:
                await buffer.sync(for_device=False)

    async def ended(self, timeout: float | None = None) -> None:
        """As `wait`, but a failure is an end like any other."""
        if self.value > self.stream.finished:
            deadline = self.timeline.deadline(timeout)
            # Waiting for what holds the job back lets a deadlock report name the missing signal.
            for point in (*self.stream.missing_signals(self), self):
                await point.timeline.wait_until(point.value, deadline)
            self.stream.finished = max(self.stream.finished, self.value)


class _Held(NamedTuple):
    event: Event
    program: int
    size: int
    blocks: int
    args: Sequence[int]
    accesses: Sequence[Struct]
    waits: Sequence[Point]
    signals: Sequence[Point]
    """Besides the event."""
    requested: int
    code: bytes
    line: Line | None
    """For the checker: the one that launched it."""

    def __str__(self) -> str:
        waits = [point for point in self.waits if point.value > point.timeline.submitted]
        name = f"job '{self.event.name}'" if self.event.name else "a job"
        wanted = " and ".join(map(str, waits)) or "the jobs ahead of it"
        signals = " and ".join(map(str, (*self.signals, self.event)))
        return f"the runtime holds back {name} (INC-10): it needs {wanted}, and signals {signals}"


class Stream:
    """A hardware context with one queue. Make one with `device.stream`."""

    def __init__(self, device: "NativeDevice", group: int, timeline: Timeline) -> None:
        self.device = device
        self.timeline = timeline
        self.finished = 0
        """How many of its jobs are known to have ended."""
        self.sources = Sources(MAX_IN_FLIGHT)
        self._group = group
        self._submission = Submission(group, timeline)
        self._held: deque[_Held] = deque()
        self._last: Event | None = None
        self._succeeded = 0
        self._failure: JobError | None = None
        self._first_failed = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def launch(
        self,
        commands: SupportsBytes | bytes,
        *args: Buffer | int,
        wait: Sequence[Point] = (),
        signal: Sequence[Point] = (),
        reads: Sequence[Buffer] = (),
        writes: Sequence[Buffer] = (),
        blocks: int = 1,
        name: str = "",
    ) -> Event:
        """Queue a command buffer, with launch arguments, and return without waiting for it.

        It starts after this stream's earlier jobs and the events or points in `wait`, and runs
        `blocks` times. `name` labels it in traces and errors. The buffers in `reads` and `writes`
        get implicit sync: the kernel orders the job against others, of any device, that name them.
        """
        device, clock = self.device, self.device.process.clock
        code = bytes(commands)
        if not self._group:
            raise InputError("the stream has been closed")
        if not 1 <= blocks < 2**32:
            raise InputError(f"blocks must be from 1 to 2**32 - 1, not {blocks}")
        buffers, words = self._arguments(args) if args else ((), ())
        accesses = self._accesses(reads, writes) if reads or writes else ()
        if wait or signal:
            wait, signal = tuple(wait), tuple(signal)
            if any(point.timeline.device is not device for point in wait + signal):
                raise InputError("an event or a timeline belongs to another open device")
        await clock.gate()
        requested = clock.now
        if self.timeline.submitted - self.finished >= MAX_IN_FLIGHT:
            await Event(self, self.timeline.submitted - MAX_IN_FLIGHT // 2, "", []).ended()
        if not device.coherent:
            for buffer in buffers:
                await buffer.sync(for_device=True)
        program = device.programs.get(code) or await device.load(code)
        if self._failure is not None:
            raise self._failure
        event = self._last = Event(self, self._last.value + 1 if self._last else 1, name, buffers)
        for buffer in (program, *buffers, *reads, *writes):
            buffer.note_use(event)
        line = user_line() if device.process.trace.probe else None
        job = event, program.address, len(code), blocks, words, accesses
        self._held.append(tuple.__new__(_Held, (*job, wait, signal, requested, code, line)))
        device.holding[self] = None
        await device.submit_ready()
        return event

    async def run(
        self, commands: SupportsBytes | bytes, *args: Buffer | int, **options: Any
    ) -> None:
        """`launch` a command buffer, with any of its options, and wait for it."""
        await (await self.launch(commands, *args, **options)).wait()

    async def synchronize(self) -> None:
        """Wait for every job launched so far, and raise `JobError` if any failed."""
        await self.device.process.clock.gate()
        if self._last is not None:
            await self._last.wait()
        if not self.device.coherent:
            for buffer in list(self.device.buffers.values()):
                await buffer.sync(for_device=False)

    async def close(self) -> None:
        """Give the context back to the driver, once its jobs have ended."""
        await self.device.process.clock.gate()
        if self._last is not None:
            await self._last.ended()
            await self._poll_state()
        if self._group:
            group, self._group = self._group, 0
            await self.device.ioctl(abi.DRM_IOCTL_ACCELEMU_GROUP_DESTROY, group_handle=group)
            await self.device.ioctl(abi.DRM_IOCTL_SYNCOBJ_DESTROY, handle=self.timeline.handle)

    @property
    def dead(self) -> bool:
        """Whether a failure has been seen on it."""
        return self._failure is not None

    async def check(self, event: Event) -> None:
        """Raise `JobError` unless the job, which has ended, succeeded."""
        if event.value > self._succeeded:
            await self._poll_state()
        too_late = event.job is None or event.job >= self._first_failed
        if self._failure is not None and event.value > self._succeeded and too_late:
            raise self._failure

    @property
    def ready(self) -> bool:
        """Whether all that the oldest held job waits for has a fence by now."""
        waits = self._held[0].waits
        return not waits or all(point.value <= point.timeline.submitted for point in waits)

    def explain(self) -> list[str]:
        """The first jobs that it holds back."""
        return [str(held) for held in itertools.islice(self._held, _EXPLAINED_JOBS)]

    def missing_signals(self, event: Event) -> list[Point]:
        """The points with no fence yet that hold back `event`, or a job ahead of it."""
        waits = (
            point for held in self._held if held.event.value <= event.value for point in held.waits
        )
        return [point for point in waits if point.value > point.timeline.submitted]

    async def submit_next(self) -> None:
        device = self.device
        held = self._held[0]
        event, address, size, blocks, args, accesses, waits, signals, requested, code, line = held
        syncs = _sync_ops(waits, signals) if waits or signals else ()
        submission, process = self._submission, device.process
        submission.fill(event.value, address, size, blocks, args, syncs, accesses)
        try:
            await drm_ioctl(process, device.fd, _SUBMIT, submission.request)
        except OSError as error:
            await self._refused(error, (event, *signals))
        else:
            event.job = submission.fields.job_id
            self.sources.add(event.job, code)
            if probe := process.trace.probe:
                probe.launch(event.job, event.name, code, line)
            if process.trace.on:
                process.trace.emit(Launch(process.pid, event.job, event.name, requested))
        for point in (event, *signals):
            if point.value > point.timeline.submitted:
                point.timeline.submitted = point.value
        self._held.popleft()
        if not self._held:
            del device.holding[self]

    async def _refused(self, error: OSError, signals: Sequence[Point]) -> None:
        """The job will never run. Reach its points all the same, so that nobody waits for ever."""
        if error.errno in (errno.ENODEV, errno.EIO):
            raise error
        await self._poll_state()
        if self._failure is None:
            self._fail(f"the driver refused a job: {error}", 2**64)
        for point in signals:
            await point.timeline.reach(point.value)

    async def _poll_state(self) -> None:
        if self._failure is not None or not self._group:
            return
        finished = self.finished
        request = abi.DRM_IOCTL_ACCELEMU_GROUP_GET_STATE
        state = await self.device.ioctl(request, group_handle=self._group)
        message = ffi.string(state.message).decode(errors="replace")
        message = self.sources.annotate(state.job_id, message.removeprefix(f"job {state.job_id} "))
        if not state.state:
            self._succeeded = max(self._succeeded, finished)
        elif state.state & abi.DRM_ACCELEMU_GROUP_STATE_INNOCENT:
            self._fail(f"the stream was lost in a reset, through no fault of its own: {message}", 0)
        elif state.state & abi.DRM_ACCELEMU_GROUP_STATE_FATAL_FAULT:
            self._fail(f"job {state.job_id} faulted: {message}", state.job_id)
        else:
            self._fail(f"job {state.job_id} hung: {message}", state.job_id)

    def _fail(self, message: str, first_failed: int) -> None:
        self._failure, self._first_failed = JobError(message), first_failed

    def _arguments(self, args: Sequence[Buffer | int]) -> tuple[list[Buffer], list[int]]:
        """The buffers among them, and each as the word that the job will see."""
        if len(args) > abi.DRM_ACCELEMU_MAX_ARGS:
            raise InputError(f"a launch takes {abi.DRM_ACCELEMU_MAX_ARGS} arguments at most")
        buffers, words = [], []
        for arg in args:
            if isinstance(arg, Buffer):
                buffers.append(self._ours(arg))
                words.append(arg.address)
            elif isinstance(arg, int | np.integer):
                words.append(int(arg) % 2**64)
            else:
                raise InputError(
                    f"a launch argument is a Buffer or an integer, not {type(arg).__name__}; "
                    "`device.upload` makes a Buffer of an array"
                )
        return buffers, words

    def _accesses(self, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> list[Struct]:
        return [
            abi.drm_accelemu_bo_access(handle=self._ours(buffer).handle, flags=flags)
            for group, flags in ((reads, _READ), (writes, _WRITE))
            for buffer in group
        ]

    def _ours(self, buffer: Buffer) -> Buffer:
        if self.device.buffers.get(buffer.handle) is not buffer:
            raise InputError("a buffer has been freed, or belongs to another open device")
        return buffer


def _sync_ops(waits: Sequence[Point], signals: Sequence[Point]) -> list[Struct]:
    ops = [point.sync_op(abi.DRM_ACCELEMU_SYNC_OP_SIGNAL) for point in signals]
    for point in waits:
        # An event that is known to have ended needs no wait, and may have no syncobj left.
        if not (isinstance(point, Event) and point.value <= point.stream.finished):
            ops.append(point.sync_op(abi.DRM_ACCELEMU_SYNC_OP_WAIT))
    return ops
