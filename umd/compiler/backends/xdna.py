"""The XDNA back end: each block runs on a compute tile, out of that tile's own memory.

Every core gets the same program. It starts its own transfers, and each one releases a lock when it
ends, so the core waits by counting acquires. Tiles go straight between DRAM and a core: sharing
them through the memory tiles, as a dataflow graph does, needs traffic that is known beforehand.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from accelemu.uapi.cmd import aie
from accelemu.uapi.cmd.aie import CORE_MEMORY, CORE_ROWS, FIRST_CORE_ROW, Place
from accelemu.uapi.cmd.packets import Copy, Engine
from accelemu.uapi.cmd.tiles import Word
from accelemu.umd import xdna
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.compiler.backends.base import Backend
from accelemu.umd.compiler.backends.counting import CountingEmitter
from accelemu.umd.compiler.codegen import Launch
from accelemu.umd.compiler.ir.nodes import Function, Op
from accelemu.umd.compiler.ir.scalars import BLOCK, BLOCKS
from accelemu.umd.compiler.runtime import launch_native
from accelemu.umd.compiler.target import GLOBAL, Memory, Path, Pipe, Scope, Target, VectorUnit
from accelemu.umd.device import Device
from accelemu.umd.xdna.dataflow.compiler import pack_control, pack_overlay
from accelemu.umd.xdna.dataflow.graph import MAX_TENSORS
from accelemu.umd.xdna.device import XdnaDevice
from accelemu.umd.xdna.memory import Buffer

if TYPE_CHECKING:
    from accelemu.umd.compiler.program import Program

_ALIGNMENT = 32
_TILE_BYTES = Place(0, FIRST_CORE_ROW).capacity.memory - _ALIGNMENT
_MAILBOX = CORE_MEMORY + _TILE_BYTES
"""Scalars pass through here, since a core can load and store only in its own memory."""
_LOCKS = {"s2mm": 0, "mm2s": 1}
"""The lock that counts each channel's finished transfers."""
_SLOTS = MAX_TENSORS - 1
"""For a kernel's arguments. The count of its blocks comes after them."""
_COMMAND_BYTES = 1024
"""No ioctl gives the array's rates. A transfer's start costs a few of these, and other commands
nothing."""


class XdnaBackend(Backend):
    def __init__(self, device: XdnaDevice) -> None:
        self.columns = device.target().columns
        memory = Memory("core memory", CORE_MEMORY, _TILE_BYTES, _ALIGNMENT)
        self.target = Target(
            device.name,
            {"local": Scope(memory, fill_pipe="core")},
            {"s2mm": Pipe(), "core": Pipe(blocking=True), "mm2s": Pipe()},
            (
                Path(GLOBAL, "local", "s2mm"),
                Path("local", GLOBAL, "mm2s"),
                Path("local", "local", "core", converts=True, transposes=True),
            ),
            VectorUnit("core", "local", multiplies=True),
            blocks=self.columns * CORE_ROWS,
            argument_slots=_SLOTS,
            command_bytes=_COMMAND_BYTES,
        )

    @classmethod
    def accepts(cls, device: Device) -> bool:
        return isinstance(device, XdnaDevice)

    def emit(self, function: Function, launch: Launch) -> xdna.Program:
        return self._overlay(self.core_code(function, launch), [function])

    def core_code(self, function: Function, launch: Launch) -> bytes:
        emitter = _XdnaEmitter(function, self.target, launch)
        emitter.run()
        return bytes(emitter.cb)

    def link(self, codes: Sequence[tuple[Function, bytes]]) -> xdna.Program:
        """One overlay for several functions, so that going from one to another reloads nothing.

        Its last argument is `blocks * len(codes)`, plus the place of the function to run.
        """
        cb = CommandBuilder()
        last = cb.arg(_SLOTS)

        def call(place: int) -> None:
            cb.assign(last, last // len(codes))
            cb.include(codes[place][1])

        cb.switch(last % len(codes), range(len(codes)), call)
        return self._overlay(bytes(cb), [function for function, _ in codes])

    def _overlay(self, code: bytes, functions: Sequence[Function]) -> xdna.Program:
        cores = self.target.blocks
        wanted = (each.blocks if isinstance(each.blocks, int) else cores for each in functions)
        cores = min(max([1, *wanted]), cores)
        columns = min(cores, self.columns)  # Each column brings shim channels, so go wide first.
        places = (Place(at % columns, FIRST_CORE_ROW + at // columns) for at in range(cores))
        overlay = pack_overlay(columns, {place.word: code for place in places})
        return xdna.Program(overlay, pack_control(b"", 0), columns)

    async def launch(
        self, device: Device, program: "Program", arguments: Mapping[str, Any]
    ) -> None:
        assert isinstance(device, XdnaDevice)
        async with await device.warm_context(*(step.code for step in program.steps)) as context:
            queue: Any = _Queue(device, context)
            await (await launch_native(queue, program, arguments)).wait()


class _Queue:
    """A hardware context, with as much of a native stream as the compiler's runtime uses."""

    def __init__(self, device: XdnaDevice, context: xdna.Context) -> None:
        self.device, self._context = device, context

    async def launch(self, code: xdna.Program, *args: Any, blocks: int, **_: Any) -> "_Event":
        buffers = [each for each in args if isinstance(each, Buffer)]
        for buffer in buffers:
            await buffer.sync(for_device=True)
        unused = [0] * (_SLOTS - len(args))
        return _Event(await self._context.launch(code, *args, *unused, blocks), buffers)


class _Event:
    def __init__(self, command: xdna.Command, buffers: list[Buffer]) -> None:
        self._command, self._buffers = command, buffers

    async def wait(self) -> None:
        await self._command.ended()
        for buffer in self._buffers:
            await buffer.sync(for_device=False)
        await self._command.wait()


class _XdnaEmitter(CountingEmitter[CommandBuilder]):
    def __init__(self, function: Function, target: Target, launch: Launch) -> None:
        depths = dict.fromkeys(_LOCKS, aie.LOCK_MAX)
        super().__init__(CommandBuilder(), function, target, launch, depths)

    def run(self) -> None:
        cb = self.cb
        blocks = cb.arg(_SLOTS)
        with cb.loop(cb.block, blocks, cb.blocks) as block:  # There may be more than cores.
            self.words |= {BLOCK.name: block, BLOCKS.name: blocks}
            super().run()
            self.barrier("")

    def issue(self, op: Op, command: Any) -> None:
        if op.pipe in _LOCKS:
            self.push(op.pipe, command)
        else:
            self.cb.run(command)

    def enqueue(self, pipe: str, command: Any) -> None:
        self.cb.issue(Engine.DMA, command)
        self.cb.emit(aie.DmaLock(int(pipe == "mm2s"), release=_LOCKS[pipe] + 1))

    def pop(self, pipe: str) -> None:
        self.cb.emit(aie.Acquire(_LOCKS[pipe]))

    def load(self, address: Word, size: int) -> Word:
        self.push("s2mm", Copy(_MAILBOX, address, size))
        self.barrier("s2mm")
        return self.cb.load(_MAILBOX, size)

    def store(self, address: Word, value: Word, size: int) -> None:
        self.cb.store(_MAILBOX, value, size)
        self.push("mm2s", Copy(address, _MAILBOX, size))
        self.barrier("mm2s")
