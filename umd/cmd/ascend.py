"""The command builder with Ascend's pipes, flags and cores, under Ascend C's names."""

import contextlib
from collections.abc import Iterator

from accelemu.uapi.cmd import ascend, packets
from accelemu.uapi.cmd.ascend import ALIGNMENT, CopyPad, CrossMode, Fixpipe, Move, Pipe, TaskType
from accelemu.uapi.cmd.packets import Command, Engine, Gather, Vector
from accelemu.uapi.cmd.tiles import SPACE_SHIFT, Word
from accelemu.uapi.errors import InputError
from accelemu.uapi.structs import abi
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.cmd.values import Register


class AscendBuilder(CommandBuilder):
    """Builds a kernel, each block of which runs on what `task` says.

    With `batch`, the launch waits until it can have all its cores at once. As Ascend C's compiler
    does, the builder puts a barrier before each vector instruction, unless told otherwise.
    """

    def __init__(
        self,
        task: TaskType = TaskType.AIV,
        *,
        batch: bool = False,
        simt_ub_bytes: int = 0,
        vector_barriers: bool = True,
    ) -> None:
        super().__init__()
        self._task = task
        self._vector_barriers = vector_barriers
        self._in_function = False
        self._tops: dict[int, int] = {}
        self.emit(ascend.Kernel(task, batch, simt_ub_bytes))

    # Cores and memory.

    @property
    def subblock(self) -> Register:
        """Which of a mixed block's two AIVs this is."""
        return Register(abi.ACCELEMU_REG_SUBBLOCK)

    def on_cube(self) -> contextlib.AbstractContextManager[None]:
        """A block that only the AIC runs."""
        if self._task == TaskType.AIV:
            raise InputError("this kernel has no AIC: build it with TaskType.AIC or TaskType.MIX")
        return self.when(Register(abi.ACCELEMU_REG_IS_CUBE))

    def on_vector(self) -> contextlib.AbstractContextManager[None]:
        """A block that only the AIVs run."""
        if self._task == TaskType.AIC:
            raise InputError("this kernel has no AIV: build it with TaskType.AIV or TaskType.MIX")
        return self.when(Register(abi.ACCELEMU_REG_IS_CUBE) == 0)

    def init_buffer(self, memory: int, size: int, name: str = "") -> int:
        """The address of the next `size` bytes of `UB`, `L1`, `L0A`, `L0B` or `L0C`."""
        if memory >> SPACE_SHIFT not in ALIGNMENT or size < 0:
            raise InputError(f"no buffer of {size} bytes can be allocated at {memory:#x}")
        address = self._tops.get(memory, memory)
        address += -address % ALIGNMENT[memory >> SPACE_SHIFT]
        self._tops[memory] = address + size
        self.allot(name or f"buffer at {address - memory:#x}", address, size)
        return address

    def bypass_l2(self, address: Word, size: Word) -> None:
        self.emit(ascend.BypassL2(address, size))

    def cache_flush(self, address: Word = 0, size: Word = 0) -> None:
        """Write back and invalidate a range of the scalar unit's data cache, or all of it."""
        self.emit(packets.CacheFlush(address, size))

    # Work.

    def post(self, command: Command | CopyPad | Move | Fixpipe) -> None:
        """Queue a command on the pipe that its operands imply, and go on."""
        if isinstance(command, CopyPad | Move | Fixpipe):
            self.emit(command)
            return
        if isinstance(command, Vector | Gather):
            self._order_vector_work()
        self.issue(Engine.PIPE, command)

    @contextlib.contextmanager
    def vector_function(self, threads: int = 0) -> Iterator[None]:
        """Fuse the block's vector commands, which may use `vreg`s. With `threads` it is SIMT."""
        self._order_vector_work()
        self.emit(ascend.BeginFunction(threads))
        self._in_function = True
        yield
        self._in_function = False
        self.emit(ascend.EndFunction())

    def _order_vector_work(self) -> None:
        if self._vector_barriers and not self._in_function:
            self.pipe_barrier(Pipe.V)

    # Order.

    def set_flag(self, source: Pipe, target: Pipe, event: Word = 0) -> None:
        self.emit(ascend.SetFlag(source, target, event))

    def wait_flag(self, source: Pipe, target: Pipe, event: Word = 0) -> None:
        self.emit(ascend.WaitFlag(source, target, event))

    def pipe_barrier(self, pipe: Pipe = Pipe.ALL) -> None:
        self.emit(ascend.PipeBarrier(pipe))

    def cross_set(self, pipe: Pipe, flag: Word, mode: CrossMode = CrossMode.CORE) -> None:
        """Count one on other cores' `flag`, once `pipe` has drained."""
        self.emit(ascend.CrossSet(mode, pipe, flag))

    def cross_wait(self, pipe: Pipe, flag: Word, mode: CrossMode = CrossMode.CORE) -> None:
        """Hold `pipe` (on A2, the whole core's issue) until `flag` is above 0, and take one."""
        self.emit(ascend.CrossWait(mode, pipe, flag))

    @contextlib.contextmanager
    def locked(self, pipe: Pipe, mutex: Word) -> Iterator[None]:
        """Order the block's work on `pipe` after that of earlier blocks with the same mutex."""
        self.emit(ascend.Lock(pipe, mutex))
        yield
        self.emit(ascend.Unlock(pipe, mutex))

    def atomic_add(self, pipe: Pipe, address: Word, value: Word = 1) -> None:
        """Add to a 32-bit counter in GM once `pipe` has drained. `poll` waits for a count."""
        self.emit(ascend.AtomicAdd(pipe, address, value))
