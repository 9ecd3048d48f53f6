"""The host's end of a DMA bridge channel: its two FIFOs, the buffers in flight, and its interrupt.

The interrupt thread is a timer. Like Linux's it masks the interrupt, drains the responses and
then polls for a while, so a completion soon after another is seen up to one poll late (QAIC-26).
"""

from __future__ import annotations

import errno
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from accelemu.firmware.sim import Timer, WaitQueue
from accelemu.kmd.drivers.qaic.buffer import QaicBuffer, Slicing
from accelemu.kmd.drm import DrmFile
from accelemu.uapi import abi
from accelemu.uapi.clock import US
from accelemu.uapi.qaic import REQUEST_SIZE, RESPONSE_SIZE, dbc_register, workload_name
from accelemu.uapi.structs import overlay
from accelemu.uapi.trace.qaic import BufferDone, BufferQueue
from accelemu.uapi.trace.queue import Interrupt, QueueCreate

if TYPE_CHECKING:
    from accelemu.kmd.drivers.qaic.device import QaicDevice

_IDLE_POLLS = 10
_NORMAL_PRIORITY = 2
_STATE_NAMES = (
    "idle",
    "assigned",
    "before shutdown",
    "after shutdown",
    "before power-up",
    "after power-up",
)


class Fifos:
    """One allocation, with the requests at its start and the responses at its end."""

    def __init__(self, device: QaicDevice, queue_size: int) -> None:
        size = (REQUEST_SIZE + RESPONSE_SIZE) * queue_size + abi.QAIC_DBC_FIFO_GAP
        if not queue_size or size + 4096 >= 2**32:
            raise OSError(errno.EINVAL, f"a FIFO cannot have {queue_size} elements")
        self.queue_size = queue_size
        self.pages = device.kernel.ram.allocate(size)
        self.address = device.bus.iommu.map(self.pages.data)
        self.response_offset = self.pages.size - RESPONSE_SIZE * queue_size
        self.requests = self.pages.data[: REQUEST_SIZE * queue_size].reshape(queue_size, -1)
        self.responses = self.pages.data[self.response_offset :].reshape(queue_size, -1)
        self._device = device

    def free(self) -> None:
        self._device.bus.iommu.unmap(self.address)
        self._device.kernel.ram.free(self.pages)


class Submission(NamedTuple):
    handle: int
    slicing: Slicing
    resize: int | None


class Run:
    """One execution of a buffer. It holds a reference until every slice has been answered."""

    def __init__(
        self, dbc: Dbc, slicing: Slicing, req_id: int, level_before: int, last: int
    ) -> None:
        self.blockers = [(dbc.device.name, dbc.context)]
        self.buffer: QaicBuffer = slicing.buffer.get()
        self.req_id = req_id
        self.level_before = level_before
        self.last = last
        """The number of its last element, counting from the DBC's activation."""
        self.unanswered = len(slicing.slices)
        self.pending = True
        self.overdue = False
        self.error = 0
        self.submitted = self.processed = self.buffer.kernel.sim.now
        self.ended = WaitQueue(self.buffer.kernel.sim)

    def __str__(self) -> str:
        return f"the card to answer {self.unanswered} slices of {self.buffer}"


class Dbc:
    def __init__(self, device: QaicDevice, index: int) -> None:
        self.device = device
        self.index = index
        self.name = f"dbc{index}"
        self.state: int = abi.QAIC_DBC_STATE_IDLE
        self.owner: DrmFile | None = None
        self.blocked = False
        """A deactivate transaction has shut its owner out."""
        self.slicings: dict[Slicing, None] = {}
        self._sim = device.kernel.sim
        self.context = ""
        self._fifos: Fifos | None = None
        self._runs: list[Run] = []
        self._next_req_id = 0
        self._sent = 0
        self._thread = Timer(self._sim, self._poll)
        """Pending for as long as the interrupt is masked."""
        self._polls_left = 0
        device.bus.request_irq(abi.QAIC_IRQ_DBC + index, self._interrupt)

    def __str__(self) -> str:
        return f"DBC {self.index}"

    @property
    def queue_size(self) -> int:
        return self._fifos.queue_size if self._fifos else 0

    def check_user(self, file: DrmFile, error: int) -> None:
        if self.owner is not file:
            raise OSError(error, f"{self} is {_STATE_NAMES[self.state]}, and not this file's")
        if self.blocked:
            raise OSError(error, f"{self} is being deactivated")

    def set_state(self, state: int) -> None:
        if state != self.state:
            self.state = state
            variables = f"DBC_ID={self.index} DBC_STATE={state}"
            self.device.kernel.uevent(self.device.name, "change", variables)

    def assign(self, file: DrmFile, fifos: Fifos) -> None:
        self.release()  # If the answer that freed it was lost, the card knows better.
        self.owner, self._fifos, self._sent = file, fifos, 0
        self.context = workload_name(file.client_id, self.index)
        self.set_state(abi.QAIC_DBC_STATE_ASSIGNED)
        if self._sim.trace.on:
            who = (file.client_id, file.opener.pid, self.index)
            event = QueueCreate(self.device.name, self.context, *who, "compute", _NORMAL_PRIORITY)
            self._sim.trace.emit(event)

    def release(self, error: int = errno.EPERM) -> None:
        """Drop its runs, whose waiters get `error`, and all its slices (QAIC-11)."""
        if self._fifos is None:
            return
        for run in list(self._runs):
            self._end(run, error)
        for slicing in list(self.slicings):
            slicing.detach()
        self._thread.cancel()
        self._fifos.free()
        self.owner, self._fifos, self.blocked = None, None, False
        if self.state == abi.QAIC_DBC_STATE_ASSIGNED:
            self.set_state(abi.QAIC_DBC_STATE_IDLE)

    def execute(self, submissions: Iterator[Submission]) -> None:
        """Queue every buffer or none (QAIC-18). The card sees nothing before the tail moves."""
        assert self._fifos is not None
        size, tail = self.queue_size, self._read(abi.QAIC_DBC_REQ_TAIL)
        level = (tail - self._read(abi.QAIC_DBC_REQ_HEAD)) % size
        staged: dict[Slicing, tuple[int, int, int, int]] = {}
        for handle, slicing, resize in submissions:
            if slicing.buffer.queued or slicing in staged:
                raise OSError(errno.EINVAL, f"{slicing.buffer} is still queued")
            req_id = (self._next_req_id + len(staged)) % 2**16
            elements = slicing.stamped(req_id, resize)
            if level + len(elements) >= size:
                room = size - 1 - level
                raise OSError(errno.EAGAIN, f"{self} has room for {room} of {len(elements)}")
            staged[slicing] = (handle, req_id, level, len(elements))
            for element in elements:
                self._fifos.requests[tail] = np.frombuffer(element, np.uint8)
                tail, level = (tail + 1) % size, level + 1
        for slicing, run in staged.items():
            self._start(slicing, *run)
        self._next_req_id += len(staged)
        self._write(abi.QAIC_DBC_REQ_TAIL, tail)

    def show_state(self) -> Iterator[str]:
        if self.state != abi.QAIC_DBC_STATE_IDLE:
            owner = f" to {self.owner}" if self.owner else ""
            yield f"{self}: {_STATE_NAMES[self.state]}{owner}{', blocked' * self.blocked}"
            yield from (f"  request {run.req_id} waits for {run}" for run in self._runs)

    def _start(self, slicing: Slicing, handle: int, req_id: int, level: int, count: int) -> None:
        self._sent += count
        slicing.buffer.run = run = Run(self, slicing, req_id, level, self._sent)
        slicing.buffer.sync_for_device()
        self._runs.append(run)
        if self._sim.trace.on:
            where = (self.device.name, self.context)
            self._sim.trace.emit(BufferQueue(*where, req_id, handle, slicing.direction, count))

    def _end(self, run: Run, error: int) -> None:
        self._runs.remove(run)
        run.pending, run.error, run.processed = False, error, self._sim.now
        run.buffer.sync_for_cpu()
        if self._sim.trace.on:
            if not error:
                self._sim.trace.emit(Interrupt(self.device.name, self.name, run.last))
            self._sim.trace.emit(BufferDone(self.device.name, self.context, run.req_id, error))
        run.ended.wake_all()
        run.buffer.put()

    def _interrupt(self) -> None:
        if self._fifos is not None and not self._thread.pending:
            self._polls_left = _IDLE_POLLS
            self._thread.start(self.device.kernel.wakeup_cost)

    def _poll(self) -> None:
        assert self._fifos is not None
        head, tail = self._read(abi.QAIC_DBC_RSP_HEAD), self._read(abi.QAIC_DBC_RSP_TAIL)
        if max(head, tail) >= self.queue_size:
            return  # The link is down.
        if head != tail:
            self._polls_left = _IDLE_POLLS
            while head != tail:
                response = overlay("qaic_dbc_rsp", self._fifos.responses[head])
                self._answered(response.req_id, response.status)
                head = (head + 1) % self.queue_size
            self._write(abi.QAIC_DBC_RSP_HEAD, head)
        if self._polls_left:
            self._polls_left -= 1
            self._thread.start(self.device.config.poll_us * US)

    def _answered(self, req_id: int, status: int) -> None:
        if status:
            self.device.log(f"{self}: request {req_id} failed with status {status}")
        run = next((run for run in self._runs if run.req_id == req_id), None)
        if run is not None:
            run.unanswered -= 1
            if not run.unanswered:
                self._end(run, 0)

    def _read(self, offset: int) -> int:
        return self.device.bus.read(dbc_register(self.index, offset))

    def _write(self, offset: int, value: int) -> None:
        self.device.bus.write(dbc_register(self.index, offset), value)
