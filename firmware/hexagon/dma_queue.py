"""`dma_queue`: one thread's ring of DMA descriptors.

Unlike the HMX queue it is full when too many entries are *unpopped*, so it never loses one that
way. A transfer that does not fit a descriptor is cut short or split, as the generation does it.
"""

from collections import deque
from typing import TYPE_CHECKING

from accelemu.firmware.control.probe import JobProbe, Stamp, Ticket
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.engine import Origin
from accelemu.firmware.engines.memory import OFFSET_MASK
from accelemu.firmware.engines.operations import Operation, bind
from accelemu.firmware.hexagon.hmx_queue import ring_size
from accelemu.firmware.sim import WaitQueue
from accelemu.uapi.cmd.packets import Copy

if TYPE_CHECKING:
    from accelemu.firmware.hexagon.thread import HvxThread

NULL = (0, 0)
"""What a pop of an empty ring returns."""

_ROWS_LIMIT = 1 << 16
_SIZE_LIMIT = 1 << 24
_ADDRESS_LIMIT = 1 << 32


class _Transfer:
    __slots__ = (
        "cached",
        "descriptors",
        "done",
        "operation",
        "origin",
        "pointers",
        "stamp",
        "ticket",
    )

    # Only for the checker.
    ticket: Ticket
    stamp: Stamp

    def __init__(self, operation: Operation, origin: Origin, cached: bool) -> None:
        self.operation = operation
        self.origin = origin
        self.cached = cached
        self.pointers: tuple[int, int] = (operation.command.dst, operation.command.src)
        self.descriptors = 1
        self.done = operation.output.size == 0  # DMAQ-7


class DmaQueue:
    def __init__(self, thread: "HvxThread") -> None:
        self._thread = thread
        self._context = context = thread.context
        self._engine = context.units.dma[thread.index].name
        self._field_limit = 1 << context.units.dma_config.field_bits
        self.capacity = ring_size(context.units.dma_config.ring_capacity)
        self._unpopped: deque[_Transfer] = deque()
        self._unfinished: deque[_Transfer] = deque()
        self._pushed = WaitQueue(context.sim)
        self._finished = WaitQueue(context.sim)
        self._started = False

    def __str__(self) -> str:
        return f"the oldest transfer of {self._engine}"

    @property
    def depth(self) -> int:
        """Entries that have not been popped, finished or not."""
        return len(self._unpopped)

    def push(self, copy: Copy, *, cached: bool = False) -> bool:
        """Start a transfer, past the data cache unless `cached`. False if the ring is full."""
        if not isinstance(copy, Copy):
            raise Fault(f"DMA runs only Copy commands, not {type(copy).__name__}")
        if len(self._unpopped) == self.capacity - 1:
            self._context.take_while_step()
            if self._context.probe:
                why = f"{self._engine} is full, with {self.depth} unpopped entries (DMAQ-2)"
                self._context.probe.refused(self._thread, copy, why)
            return False
        dst, src, row_bytes, rows, dst_stride, src_stride = copy
        widest = max(row_bytes, dst_stride, src_stride) if rows > 1 else row_bytes
        if widest < self._field_limit and rows < _ROWS_LIMIT:
            transfer = self._transfer(copy, cached)
        else:
            dense = Copy(
                dst, src, row_bytes, rows, dst_stride or row_bytes, src_stride or row_bytes
            )
            transfer = self._oversize(dense, cached)
        if probe := self._context.probe:
            probe.accepted(copy)
            transfer.ticket = probe.issue(self._thread)
            # Descriptors of one ring are not known to keep their order (DMAQ-9).
            transfer.stamp = probe.start(
                self._engine, transfer.ticket, transfer.operation, cached=cached, in_order=False
            )
        self._unpopped.append(transfer)
        if not transfer.done:
            self._unfinished.append(transfer)
            self._context.dma_queues[self] = None
            if not self._started:
                self._started = True
                self._context.spawn(self._engine, self._work)
            self._pushed.wake_all()
        return True

    async def pop(self) -> tuple[int, int]:
        """Wait for the oldest transfer and return its (dst, src), or (0, 0) if there is none."""
        if self._unpopped and not (oldest := self._unpopped[0]).done:
            start = self._context.sim.now
            while not oldest.done:
                await self._finished.wait(self)
            self._context.note_stall(self._thread.name, "pop", self._engine, start)
        if self._context.probe and self._unpopped:
            self._context.probe.acquire(self._thread.name, self._unpopped[0].stamp)
        return self.pop_nowait()

    def pop_nowait(self) -> tuple[int, int]:
        """Retire the oldest entry, although its transfer may still be running."""
        return self._unpopped.popleft().pointers if self._unpopped else NULL

    async def flush(self) -> None:
        while (await self.pop())[0]:
            pass

    async def wait_idle(self) -> None:
        """Wait for every transfer to finish, popping none."""
        while self._unfinished:
            await self._finished.wait(self)

    def report_unpopped(self, probe: JobProbe) -> None:
        """At the end of a batch. The next one's pops would retire these in place of its own."""
        if self._unpopped:
            message = f"the job ends with transfers of {self._engine} that it never popped (DMAQ-6)"
            probe.report("unconsumed-signal", message, self._unpopped[-1].ticket)

    def _transfer(self, copy: Copy, cached: bool) -> _Transfer:
        operation = bind(copy, self._context.memory)
        for region in (operation.output, operation.sources[0]):
            if region.address <= OFFSET_MASK and region.address + region.span > _ADDRESS_LIMIT:
                raise Fault(
                    f"DMA addresses have 32 bits, too few for {region.address:#x} (DMAQ-10)"
                )
        return _Transfer(operation, self._thread.origin(), cached)

    def _oversize(self, copy: Copy, cached: bool) -> _Transfer:
        dst, src, row_bytes, rows, dst_stride, src_stride = copy
        if self._field_limit == _SIZE_LIMIT:
            fields = (field % _SIZE_LIMIT for field in (dst_stride, src_stride))
            kept = Copy(dst, src, row_bytes % _SIZE_LIMIT, rows % _ROWS_LIMIT, *fields)
        elif rows == 1 or dst_stride == src_stride == row_bytes:
            kept = Copy(dst, src, rows * row_bytes % _SIZE_LIMIT)
            if kept.row_bytes == rows * row_bytes:
                return self._transfer(kept, cached)
        else:
            return self._row_by_row(copy, cached)
        self._context.report(
            "truncated-transfer",
            f"{rows:,} rows of {row_bytes:,} bytes with strides {dst_stride:,} and {src_stride:,} "
            "do not fit a DMA descriptor, and were cut to its fields (DMAQ-4)",
            self._thread.at,
        )
        return self._transfer(kept, cached)

    def _row_by_row(self, copy: Copy, cached: bool) -> _Transfer:
        transfer, last = self._transfer(copy, cached), copy.rows - 1
        transfer.descriptors = copy.rows
        transfer.pointers = (copy.dst + last * copy.dst_stride, copy.src + last * copy.src_stride)
        if self._unpopped:
            self._context.report(
                "lost-completion",
                f"an oversize transfer went row by row and flushed {self.depth} unpopped "
                f"entries of {self._engine} (DMAQ-5)",
                self._thread.at,
            )
            self._unpopped.clear()
        return transfer

    async def _work(self) -> None:
        context, index = self._context, self._thread.index
        while True:
            while not self._unfinished:
                await self._pushed.wait(None)
            transfer = self._unfinished[0]
            operation, cached = transfer.operation, transfer.cached
            await context.work(
                context.units.run_dma(
                    index, operation, transfer.origin, transfer.descriptors, cached
                )
            )
            context.complete(operation, context.cache if cached else context.memory)
            transfer.done = True
            self._unfinished.popleft()
            self._finished.wake_all()
