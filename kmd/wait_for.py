"""The wait-for graph of a machine, as text: from the host's waits down to the engines' holders.

Nothing is recorded while the machine runs. Every wait names what it is for, and this follows those
names when a hang is to be explained: from a fence to its job, from a job to what it is behind, into
the firmware, and from a thing that only userspace can signal back to the host.
"""

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from accelemu.firmware.sim import Task
from accelemu.kmd.fence import Fence
from accelemu.kmd.fence.containers import unwrap
from accelemu.kmd.fence.sw_sync import SwSyncFile
from accelemu.kmd.fence.syncobj import Syncobj
from accelemu.kmd.kernel import Kernel, Process
from accelemu.kmd.sched import Job
from accelemu.uapi.clock import format_time

_MAX_LINES = 200

_Step = tuple[str, Sequence[Hashable]]
"""A line about one thing, and the things that it waits for."""


class _Context(NamedTuple):
    dev: str
    name: str


class _Line(NamedTuple):
    """Of the firmware's own account."""

    context: _Context
    text: str


def explain_waits(kernel: Kernel, *others: Hashable) -> list[str]:
    """A chain for each of the host's waiting tasks, each of `others`, and whatever is left."""
    graph = _Graph(kernel)
    hosts = [task for task in graph.tasks if task.scope is None]
    for root in (*hosts, *others, *graph.tasks):
        if not any(str(root) in line for line in graph.lines):
            graph.walk(root, "", "", ())
    if len(graph.lines) >= _MAX_LINES:
        graph.lines.append("and more, which `machine.dump()` lists")
    return graph.lines


class _Graph:
    def __init__(self, kernel: Kernel) -> None:
        self.tasks = kernel.sim.waiting()
        self.lines: list[str] = []
        self._kernel = kernel
        self._seen: set[Hashable] = set()
        self._owners = {device.name: device.context_owners() for device in kernel.devices}
        self._jobs: dict[Fence, Job] = {}
        for scheduler in kernel.sched.schedulers:
            queued = (entity.queue for entity in scheduler.entities)
            for job in itertools.chain(scheduler.pending, *queued):
                self._jobs[job.finished] = self._jobs[job.finished.scheduled] = job

    def walk(self, node: Hashable, indent: str, arrow: str, path: tuple[Hashable, ...]) -> None:
        """A chain goes straight down, and only a fork is indented."""
        if len(self.lines) >= _MAX_LINES:
            return
        text, blockers = self._step(node)
        if node in self._seen:
            verdict = "CYCLE: back to" if node in path else "as above:"
            self.lines.append(f"{indent}{arrow}{verdict} {text.partition(' waits for ')[0]}")
            return
        self._seen.add(node)
        self.lines.append(f"{indent}{arrow}{text}")
        for blocker in blockers:
            deeper = "   " * (len(blockers) > 1) if arrow else "  "
            self.walk(blocker, indent + deeper, "-> ", (*path, node))

    def _step(self, node: Hashable) -> _Step:
        match node:
            case Task():
                return str(node), self._behind(node.why)
            case Job():
                return self._job(node)
            case Fence():
                return self._host_fence(node)
            case Syncobj():
                files = (file for device in self._kernel.devices for file in device.files)
                holders = [file.opener for file in files if node in file.syncobjs.values()]
                return self._up_to(holders, f"a submission to {node}")
            case _Context(dev, name):
                lines = self._kernel.sim.hangs.devices[dev].explain(name)
                title = f"{name} of {self._owners[dev].get(name)}, in the firmware of {dev}"
                if not lines:
                    return f"{title}, is not blocked there", ()
                return title, [_Line(node, line) for line in lines]
            case _Line(context, text):
                words = re.findall(r"[\w.]*\w", text)
                named = [word for word in words if word in self._owners[context.dev]]
                others = [name for name in dict.fromkeys(named) if name != context.name]
                return text, [_Context(context.dev, name) for name in others]
        return str(node), self._behind(node)

    def _behind(self, why: object) -> list[Hashable]:
        """The things that a wait's `blockers` stand for."""
        return list(dict.fromkeys(self._resolve(why)))

    def _resolve(self, thing: object) -> Iterator[Hashable]:
        match thing:
            case Fence():
                pending = (part for part in unwrap(thing) if not part.signaled)
                latest = {part.context: part for part in sorted(pending, key=lambda f: f.seqno)}
                yield from (self._jobs.get(part, part) for part in latest.values())
            case Task() | Syncobj():
                yield thing
            case (str(dev), str(context)):
                yield _Context(dev, context)
            case _:
                for blocker in getattr(thing, "blockers", ()):
                    yield from self._resolve(blocker)

    def _job(self, job: Job) -> _Step:
        scheduler, entity = job.scheduler, job.entity
        running = [each for each in scheduler.pending if not each.finished.signaled]
        title = f"{job} (pid {entity.pid}), in the scheduler of {scheduler},"
        if running and job is running[0]:
            age = format_time(scheduler.sim.now - job.finished.scheduled.timestamp)
            known = entity.name in self._owners.get(scheduler.device, ())
            inside = [_Context(scheduler.device, entity.name)] if known else []
            return f"{title} waits for the hardware, which has had it for {age}", inside
        if job in running:
            return f"{title} waits for the jobs ahead in the ring", running[:1]
        if entity.queue and job is not entity.queue[0]:
            return f"{title} waits for the earlier jobs of its queue", [entity.queue[0]]
        if entity.dependency is not None:
            return f"{title} waits for {entity.dependency}", self._behind(entity.dependency)
        reason = "a reset to end" if scheduler.stopped else "room in the ring"
        return f"{title} waits for {reason}", running[:1]

    def _host_fence(self, fence: Fence) -> _Step:
        holders = [
            process
            for process in self._kernel.processes.values()
            for file in process.open_files()
            if isinstance(file, SwSyncFile) and file.timeline is fence.timeline
        ]
        return self._up_to(holders, f"the signal of {fence}") if holders else (str(fence), ())

    def _up_to(self, processes: list[Process], what: str) -> _Step:
        threads = [task for task in self.tasks if getattr(task.why, "process", None) in processes]
        names = " or ".join(map(str, dict.fromkeys(processes))) or "a process that has closed it"
        return f"{what} is up to {names}{'' if threads else ', which is in no wait'}", threads
