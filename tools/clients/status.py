"""What `accelemu top` shows of a running machine: its clients, contexts, engines and partitions.

What exists is read from the kernel, and what has been done is counted from the trace. Times are
totals since boot, so that any number of viewers can each take differences over their own interval.
"""

from collections import Counter
from typing import TYPE_CHECKING, Any

import attrs

from accelemu.kmd.drivers.amdxdna import AmdxdnaDevice
from accelemu.kmd.drm import Device, DrmFile
from accelemu.uapi.clock import US
from accelemu.uapi.trace.engine import EngineAdd, EngineOp
from accelemu.uapi.trace.kernel import DrmRelease
from accelemu.uapi.trace.queue import JobEnd, JobStart, QueueCreate
from accelemu.uapi.trace.tracer import Event

if TYPE_CHECKING:
    from accelemu.tools.machine import Machine

_LOG_LINES = 5


@attrs.define
class _Client:
    """It is active while the device has begun a job of its and not ended it, preempted or not."""

    outcomes: Counter[str] = attrs.Factory(Counter)
    running: set[tuple[str, int]] = attrs.Factory(set)
    active: int = 0
    counted_to: int = 0

    def advance(self, now: int) -> None:
        self.active += (now - self.counted_to) * bool(self.running)
        self.counted_to = now


class Monitor:
    """A trace sink, to be attached from boot. It keeps nothing of a client that has gone."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[str, str], str] = {}
        self._busy: Counter[tuple[str, str]] = Counter()
        self._clients: dict[int, _Client] = {}
        self._owners: dict[tuple[str, str], int] = {}
        """The client of each context. A device's name goes with each name of its own."""

    def __call__(self, time: int, event: Event) -> None:
        if isinstance(event, EngineOp):
            self._busy[event.dev, event.engine] += time - event.start
        elif isinstance(event, JobStart | JobEnd):
            self._count_job(time, event)
        elif isinstance(event, EngineAdd):
            self._kinds[event.dev, event.engine] = event.kind
        elif isinstance(event, QueueCreate):
            self._owners[event.dev, event.context] = event.client
            self._clients.setdefault(event.client, _Client())
        elif isinstance(event, DrmRelease) and event.client_id in self._clients:
            del self._clients[event.client_id]
            self._owners = {key: id_ for key, id_ in self._owners.items() if id_ != event.client_id}

    def snapshot(self, machine: "Machine") -> dict[str, Any]:
        """The machine as it stands, as data for JSON."""
        return {
            "time_us": machine.now / US,
            "devices": [self._device(device, machine.now) for device in machine.kernel.devices],
            "log": machine.dmesg()[-_LOG_LINES:],
        }

    def _count_job(self, time: int, event: JobStart | JobEnd) -> None:
        if (owner := self._owners.get((event.dev, event.context))) is not None:
            client = self._clients[owner]
            client.advance(time)
            if isinstance(event, JobStart):
                client.running.add((event.ring, event.entry))
            else:
                client.running.discard((event.ring, event.entry))
                client.outcomes[event.status] += 1

    def _device(self, device: Device, now: int) -> dict[str, Any]:
        return {
            "name": device.name,
            "profile": device.profile.name,
            "state": device.state,
            "clients": [self._client(file, now) for file in device.files],
            "partitions": _partitions(device) if isinstance(device, AmdxdnaDevice) else [],
            "engines": [
                {"name": name, "kind": kind, "busy_us": self._busy[dev, name] / US}
                for (dev, name), kind in self._kinds.items()
                if dev == device.name
            ],
        }

    def _client(self, file: DrmFile, now: int) -> dict[str, Any]:
        client = self._clients.get(file.client_id) or _Client()
        client.advance(now)
        return {
            "id": file.client_id,
            "pid": file.opener.pid,
            "name": file.client_name or file.opener.name,
            "buffers": len(file.buffers.values()),
            "memory_bytes": sum(gem.size for gem in file.buffers.values()),
            "jobs_running": len(client.running),
            "jobs_done": client.outcomes["ok"],
            "jobs_failed": client.outcomes.total() - client.outcomes["ok"],
            "active_us": client.active / US,
        }


def _partitions(device: AmdxdnaDevice) -> list[dict[str, Any]]:
    contexts = {
        context.name: {
            "name": context.name,
            "client": context.file.client_id,
            "pid": context.pid,
            "submitted": context.queue.submissions,
            "completed": context.queue.completions,
        }
        for context in device.contexts()
    }
    return [
        {
            "start": partition.start,
            "width": partition.width,
            "contexts": [contexts[each.name] for each in partition.contexts],
        }
        for partition in sorted(device.solver.partitions, key=lambda each: each.start)
    ]
