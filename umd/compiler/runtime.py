"""Launches a program on a native device: its arguments, its temporaries, and its results."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from accelemu.uapi.cmd.tiles import NUMPY_TYPES
from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import reports
from accelemu.umd.compiler.codegen import LOG, WORKSPACE
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.scalars import evaluate
from accelemu.umd.errors import JobError
from accelemu.umd.native.buffer import Buffer
from accelemu.umd.native.device import NativeDevice
from accelemu.umd.native.stream import Event, Stream
from accelemu.umd.native.timeline import Point

if TYPE_CHECKING:
    from accelemu.umd.compiler.program import Program, Step


class Running:
    """A program that has been queued. `wait` must follow: it also frees what the launch made."""

    def __init__(self, device: NativeDevice, program: "Program") -> None:
        self.events: list[Event] = []
        """One for each of its jobs. Another launch may wait for them."""
        self._device, self._program = device, program
        self._values: dict[str, Any] = {}
        self._owned: list[Buffer] = []
        self._results: list[tuple[Any, Buffer]] = []

    async def wait(self) -> None:
        """Wait for its end, print what it printed, and fill in the arrays that it wrote."""
        failure = None
        try:
            try:
                for event in self.events:
                    await event.wait()
            except JobError as error:
                failure = error
            if log := self._values.pop(LOG, None):
                if failure and not self._device.coherent:
                    await log.sync(for_device=False)
                reports.deliver(log.array.tobytes(), self._program.sites, failure)
            elif failure:
                raise failure
            while self._results:
                array, buffer = self._results.pop()
                array[...] = buffer.array
        finally:
            await self._release()

    async def _start(
        self, stream: Stream, arguments: Mapping[str, Any], wait: Sequence[Point]
    ) -> None:
        steps, values = self._program.steps, self._values
        values.update(arguments)
        written = {name for step in steps for name in walk.written(step.function.body)}
        uploads: dict[int, Buffer] = {}
        for name, array in arguments.items():
            if isinstance(array, np.ndarray):
                if id(array) not in uploads:
                    uploads[id(array)] = self._own(await self._device.upload(array))
                values[name] = uploads[id(array)]
                if name in written:
                    if not array.flags.writeable:
                        raise InputError(f"the kernel writes {name}, which is read-only")
                    self._results.append((array, values[name]))
        if self._program.sites:
            values[LOG] = self._own(await self._device.buffer(reports.LOG_BYTES))
            reports.start_log(values[LOG].array)
        jobs = [(step, *await self._prepare(step)) for step in steps]
        for step, blocks, args in jobs:
            if blocks > 0:
                name = step.function.name
                self.events.append(
                    await stream.launch(step.code, *args, wait=wait, blocks=blocks, name=name)
                )

    async def _prepare(self, step: "Step") -> tuple[int, list[Any]]:
        """How many blocks it has, and its launch arguments."""
        device, function, launch, values = self._device, step.function, step.launch, self._values
        blocks = evaluate(function.blocks, values)
        for name in launch.arguments:
            if name == WORKSPACE:
                values[name] = self._own(await device.buffer(launch.workspace * max(blocks, 0)))
            elif name not in values:
                tensor = function.tensors[name]
                shape = tuple(evaluate(side, values) for side in tensor.shape)
                values[name] = self._own(await device.buffer(shape, NUMPY_TYPES[tensor.dtype]))
        args = [values[name] for name in launch.arguments]
        if rest := args[launch.direct :]:
            table = [each if isinstance(each, int) else each.address for each in rest]
            args[launch.direct :] = [self._own(await device.upload(table, np.int64))]
        return blocks, args

    def _own(self, buffer: Buffer) -> Buffer:
        self._owned.append(buffer)
        return buffer

    async def _release(self) -> None:
        while self._owned:
            await self._owned.pop().free()


async def launch_native(
    stream: Stream, program: "Program", arguments: Mapping[str, Any], wait: Sequence[Point] = ()
) -> Running:
    running = Running(stream.device, program)
    try:
        await running._start(stream, arguments, wait)
    except Exception:
        await running._release()
        raise
    return running


async def run_native(
    device: NativeDevice, program: "Program", arguments: Mapping[str, Any]
) -> None:
    await (await launch_native(await device._operator_stream(), program, arguments)).wait()
