"""The command builder with Hexagon's queues: push and pop, and fork-join over the HVX threads."""

import contextlib
from collections.abc import Iterator

from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.packets import Copy, Engine, Matmul, PopMode, Signal
from accelemu.uapi.cmd.tiles import Word
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.cmd.values import Register


class HexagonBuilder(CommandBuilder):
    """A push never blocks: it gives `result` 0 if the queue is full. A pop waits for the oldest
    entry, and gives `result` that command's destination address, or 0 if there was no entry.
    """

    def hmx_push(self, command: Matmul, result: Register | None = None) -> None:
        self.issue(Engine.HMX, command, result)

    def hmx_signal(self, signal: Signal, result: Register | None = None) -> None:
        self.emit(packets.HmxSignal(signal, self._number(result)))

    def hmx_pop(self, result: Register | None = None) -> None:
        """Retire entries up to the oldest job, passing over WAKEUP, SUSPEND and KILL."""
        self._pop(Engine.HMX, PopMode.WAIT, result)

    def hmx_pop_one(self, result: Register | None = None) -> None:
        """Retire the oldest entry. For a signal, `result` is its number."""
        self._pop(Engine.HMX, PopMode.ONE, result)

    def hmx_flush(self) -> None:
        self._pop(Engine.HMX, PopMode.FLUSH, None)

    def dma_push(self, copy: Copy, result: Register | None = None, *, cached: bool = False) -> None:
        """Queue a transfer on this thread's ring. Unless `cached`, it goes past the data cache."""
        self.issue(Engine.DMA_CACHED if cached else Engine.DMA, copy, result)

    def dma_pop(self, result: Register | None = None) -> None:
        self._pop(Engine.DMA, PopMode.WAIT, result)

    def dma_pop_nowait(self, result: Register | None = None) -> None:
        self._pop(Engine.DMA, PopMode.NOWAIT, result)

    def dma_flush(self) -> None:
        self._pop(Engine.DMA, PopMode.FLUSH, None)

    @contextlib.contextmanager
    def fork(self, count: Word, result: Register | None = None) -> Iterator[Register]:
        """`work_queue_run_async`: run the block on `count` threads, given each one's index."""
        with self.scope():
            index = self._allocate()
            with self._block(packets.Fork(index.number, count, self._number(result))):
                yield index

    def cache_flush(self, address: Word = 0, size: Word = 0) -> None:
        """Write back and invalidate a range of the data cache, or all of it."""
        self.emit(packets.CacheFlush(address, size))

    def _pop(self, engine: Engine, mode: PopMode, result: Register | None) -> None:
        self.emit(packets.Pop(engine, mode, self._number(result)))
