"""How a family gets through a graph's ops. Hexagon's way is in `hexagon/`.

On the others a scratchpad belongs to one block of one launch, so intermediates pass through global
memory and each op is a job. The jobs are queued together, and the host waits for the last.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from accelemu.umd.compiler.codegen import LOG
from accelemu.umd.errors import JobError
from accelemu.umd.graph.graph import HostNode, KernelNode
from accelemu.umd.graph.lowering import Argument, KernelWork, Lowering, resolve
from accelemu.umd.graph.memory import Memory
from accelemu.umd.graph.runlist import Block
from accelemu.umd.graph.schedule import Action, Op, Schedule, Step
from accelemu.umd.graph.tensor import Kind, Tensor, new_tensor
from accelemu.umd.graph.tracing import Numbering, TracedRun
from accelemu.umd.native.stream import Stream
from accelemu.umd.xdna.context import MAX_PROGRAMS, Command, Context


class Runner:
    """One for each prepared graph."""

    def __init__(self, device: Any, name: str, memory: Memory) -> None:
        self.device, self.name, self.memory = device, name, memory
        self.tables: dict[Op, Tensor] = {}
        """Of the arguments that a launch has no slots for."""

    def lower(self, node: KernelNode | HostNode, lowering: Lowering) -> Iterable[Op]:
        return lowering.ops(node)

    def split(self, ops: Sequence[Op]) -> list[Sequence[Op]]:
        """The batches of a stretch of ops that has no host node."""
        return [ops]

    def plan(self, ops: Sequence[Op], private: set[Block], window: int) -> Schedule:
        """Nothing outside this batch touches the `private` blocks."""
        return Schedule.of([Step(Action.RUN, op) for op in ops])

    async def load(self, numbering: Numbering, integers: Sequence[str]) -> None:
        """Once memory has addresses. `integers` are the names of those that a run gives."""

    def fill_tables(self, integers: Mapping[str, int]) -> None:
        for op, table in self.tables.items():
            rest = op.work.arguments[op.work.routine.step.launch.direct :]
            self.memory.array(table)[...] = [self.word(each, integers) for each in rest]

    async def launch(self, batch: Schedule, integers: Mapping[str, int], run: TracedRun) -> None:
        raise NotImplementedError

    async def wait(self) -> None:
        """For all that has been launched. Raises `JobError` if any of it failed."""

    async def close(self) -> None:
        pass

    def word(self, value: Argument, integers: Mapping[str, int]) -> int:
        if isinstance(value, Tensor):
            return self.memory.address(value.block) + value.offset
        return int(resolve(value, integers))


class _JobRunner(Runner):
    def plan(self, ops: Sequence[Op], private: set[Block], window: int) -> Schedule:
        for op in ops:
            launch = op.work.routine.step.launch
            if count := len(launch.arguments) - launch.direct:
                self.tables[op] = new_tensor(f"{op.name}.arguments", Kind.INPUT, count, np.int64)
        return super().plan(ops, private, window)

    def words(self, op: Op, integers: Mapping[str, int]) -> list[int]:
        direct = op.work.arguments[: op.work.routine.step.launch.direct]
        table = [self.tables[op]] if op in self.tables else []
        return [self.word(each, integers) for each in (*direct, *table)]


class StreamRunner(_JobRunner):
    """For any device behind the native driver."""

    _stream: Stream | None = None

    async def stream(self) -> Stream:
        """One that has failed is replaced, so that the next run works."""
        if self._stream is None or self._stream.dead:
            await self.close()
            self._stream = await self.device.stream()
        return self._stream

    async def load(self, numbering: Numbering, integers: Sequence[str]) -> None:
        await self.stream()

    async def launch(self, batch: Schedule, integers: Mapping[str, int], run: TracedRun) -> None:
        stream = self._stream
        assert stream is not None
        for op in batch.needs:
            if (blocks := op.work.blocks(integers)) > 0:
                code, words = op.work.routine.step.code, self.words(op, integers)
                event = await stream.launch(code, *words, blocks=blocks, name=op.name)
                run.job(event.job, op)

    async def wait(self) -> None:
        if self._stream is not None:
            try:
                await self._stream.synchronize()
            except JobError:
                await self.stream()
                raise

    async def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None and self.device.fd >= 0:
            await stream.close()


class XdnaRunner(_JobRunner):
    """A context takes its programs once, and only so many, so a batch is what one can hold."""

    def __init__(self, device: Any, name: str, memory: Memory) -> None:
        super().__init__(device, name, memory)
        self._context: Context | None = None
        self._loaded: dict[Any, None] = {}
        self._commands: list[Command] = []
        self._programs: dict[int, dict[Any, None]] = {}
        """For each batch. Neighbours share one set, as far as it has room."""
        self._latest: dict[Any, None] = {}

    def split(self, ops: Sequence[Op]) -> list[Sequence[Op]]:
        batches: list[list[Op]] = [[]]
        programs = set()
        for op in ops:
            programs.add(code := op.work.routine.step.code)
            if len(programs) > MAX_PROGRAMS:
                programs = {code}
                batches.append([])
            batches[-1].append(op)
        return list(batches)

    def plan(self, ops: Sequence[Op], private: set[Block], window: int) -> Schedule:
        batch = super().plan(ops, private, window)
        programs = dict.fromkeys(op.work.routine.step.code for op in ops)
        if len(self._latest | programs) > MAX_PROGRAMS:
            self._latest = {}
        self._latest.update(programs)
        self._programs[id(batch)] = self._latest
        return batch

    async def load(self, numbering: Numbering, integers: Sequence[str]) -> None:
        for programs in list(self._programs.values())[:1]:
            await self._context_for(programs)

    async def launch(self, batch: Schedule, integers: Mapping[str, int], run: TracedRun) -> None:
        context = await self._context_for(self._programs[id(batch)])
        for op in batch.needs:
            if (blocks := op.work.blocks(integers)) > 0:
                step, words = op.work.routine.step, self.words(op, integers)
                unused = [0] * (step.launch.slots - len(words))
                self._commands.append(await context.submit(step.code, *words, *unused, blocks))
                run.job(None, op)

    async def wait(self) -> None:
        if self._commands:
            await self._commands[-1].ended()
        commands, self._commands = self._commands, []
        for command in commands:
            await command.wait()

    async def close(self) -> None:
        context, self._context = self._context, None
        if context is not None:
            await context.close()

    async def _context_for(self, programs: dict[Any, None]) -> Context:
        if self._context is None or programs is not self._loaded:
            await self.wait()
            await self.close()
            self._context, self._loaded = await self.device.warm_context(*programs), programs
        return self._context


class HostedRunner(Runner):
    """For a device with no buffers that outlive a launch: every node's operands cross to it."""

    async def launch(self, batch: Schedule, integers: Mapping[str, int], run: TracedRun) -> None:
        for op in batch.needs:
            work: KernelWork = op.work
            program = work.routine.program
            values = {
                name: self.memory.array(v) if isinstance(v, Tensor) else resolve(v, integers)
                for name, v in work.values.items()
                if name != LOG
            }
            with run.on_host(op):
                await program.backend.launch(self.device, program.only(work.routine.step), values)
