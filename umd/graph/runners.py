"""How a family gets through a graph's ops. Hexagon's way is in `hexagon/`.

On the others a scratchpad belongs to one block of one launch, so intermediates pass through global
memory and each op is a job. The jobs are queued together, and the host waits for the last.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from accelemu.umd.compiler.backends import backend_for
from accelemu.umd.compiler.backends.xdna import XdnaBackend
from accelemu.umd.compiler.codegen import LOG
from accelemu.umd.errors import JobError
from accelemu.umd.graph.graph import HostNode, KernelNode
from accelemu.umd.graph.lowering import Argument, KernelWork, Lowering, Routine, resolve
from accelemu.umd.graph.memory import Memory
from accelemu.umd.graph.runlist import Block
from accelemu.umd.graph.schedule import Action, Op, Schedule, Step
from accelemu.umd.graph.tensor import Kind, Tensor, new_tensor
from accelemu.umd.graph.tracing import Numbering, TracedRun
from accelemu.umd.native.stream import Stream
from accelemu.umd.xdna import Program
from accelemu.umd.xdna.context import Command, Context

_LINKED_BYTES = 256 << 10
"""Of code in one overlay. That has a copy for each core, and lies in a heap of 64 MiB."""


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
    """Changing overlay takes milliseconds, so kernels are linked into as few as will hold them."""

    def __init__(self, device: Any, name: str, memory: Memory) -> None:
        super().__init__(device, name, memory)
        self._context: Context | None = None
        self._commands: list[Command] = []
        self._entries: dict[Routine, tuple[Program, int, int]] = {}
        """Each one's overlay, how many that has, and its place among them."""

    async def load(self, numbering: Numbering, integers: Sequence[str]) -> None:
        backend = backend_for(self.device)
        assert isinstance(backend, XdnaBackend)
        works = (op.work for op in numbering.numbers if isinstance(op.work, KernelWork))
        groups: list[dict[Routine, bytes]] = []
        for routine in dict.fromkeys(work.routine for work in works):
            code = backend.core_code(routine.step.function, routine.step.launch)
            if not groups or sum(map(len, groups[-1].values())) + len(code) > _LINKED_BYTES:
                groups.append({})
            groups[-1][routine] = code
        for group in groups:
            linked = backend.link([(each.step.function, code) for each, code in group.items()])
            self._entries |= {each: (linked, len(group), at) for at, each in enumerate(group)}
        if groups:
            overlays = (overlay for overlay, _, _ in self._entries.values())
            self._context = await self.device.warm_context(*overlays)

    async def launch(self, batch: Schedule, integers: Mapping[str, int], run: TracedRun) -> None:
        assert self._context is not None
        for op in batch.needs:
            if (blocks := op.work.blocks(integers)) > 0:
                overlay, count, place = self._entries[op.work.routine]
                words = self.words(op, integers)
                words += [0] * (op.work.routine.step.launch.slots - len(words))
                command = await self._context.launch(overlay, *words, blocks * count + place)
                self._commands.append(command)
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
