"""For the checker: the order that one channel's semaphores and doorbell give.

The channel and its workload each go one step at a time, so each is a chain of marks. A wait on a
semaphore follows every change made to it so far.
"""

from collections import deque

from accelemu.firmware.control.probe import DeviceProbe
from accelemu.uapi.probe import HostProbe, Mark
from accelemu.uapi.qaic import SemaphoreOp
from accelemu.uapi.structs import Bytes, abi

_WAITS = (abi.QAIC_SEM_WAIT_EQUAL, abi.QAIC_SEM_WAIT_GT_EQ, abi.QAIC_SEM_WAIT_GT_0)
_CHANGES = (abi.QAIC_SEM_INIT, abi.QAIC_SEM_INC, abi.QAIC_SEM_DEC, abi.QAIC_SEM_WAIT_GT_0)


class ChannelOrder:
    def __init__(self, host: HostProbe, device: DeviceProbe, dev: str, dbc: int) -> None:
        self._host = host
        self._device = device
        self._dev = dev
        self._name = f"DBC {dbc}"
        self._marks: dict[object, Mark] = {}
        """Of the "channel", the "workload", its "doorbell", and each semaphore by number."""
        self._runs: dict[int, Mark] = {}
        self._responses: deque[Mark] = deque()

    def follow(self, follower: object, leader: object) -> None:
        self._marks[follower] = self._host.mark(map(self._marks.get, (follower, leader)))

    def semaphore(self, who: str, op: SemaphoreOp) -> None:
        if op.cmd in _WAITS:
            self.follow(who, op.number)
        if op.cmd in _CHANGES:
            self.follow(op.number, who)

    def transfer(self, target: Bytes, source: Bytes) -> None:
        key = self._dev, self._name, 0
        self._marks["channel"] = self._host.submit(*key, [self._marks.get("channel")])
        self._device.begin(*key, lambda _: "a semaphore").copy(self._name, target, source)
        self._host.retire(*key)

    def start_run(self, workload: str, jobs: list[int]) -> None:
        start = [self._marks.get("workload")]
        self._runs = {job: self._host.submit(self._dev, workload, job, start) for job in jobs}

    def end_job(self, workload: str, job: int) -> None:
        self._host.retire(self._dev, workload, job)
        ends = self._marks.get("workload"), self._runs.pop(job)
        self._marks["workload"] = self._host.mark(ends)

    def respond(self) -> None:
        self._responses.append(self._marks.get("channel"))

    def responses_read(self, count: int) -> None:
        for _ in range(min(count, len(self._responses))):
            self._host.observe(self._responses.popleft())

    def stop(self) -> None:
        """Nothing of it runs any more, and the host is told so."""
        self._host.observe(self._host.mark(self._marks.values()))
