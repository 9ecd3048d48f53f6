"""The command builder: the scalar control stream that every device family runs.

    cb = CommandBuilder()
    with cb.loop(cb.arg(2)) as row:
        cb.run(Copy(cb.arg(0) + row * 64, cb.arg(1), 64))

Python runs the body of a `with` block once, to record it; the device then repeats or skips it.
"""

import contextlib
import heapq
import sys
from collections.abc import Callable, Iterator

from accelemu.uapi.clock import SEC
from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.encoding import CALL_ARGS, pack, to_words
from accelemu.uapi.cmd.packets import AluOp, Command, Engine, Packet
from accelemu.uapi.cmd.tiles import Word
from accelemu.uapi.errors import InputError
from accelemu.uapi.probe import Code, Line, user_line
from accelemu.uapi.structs import abi
from accelemu.umd.cmd.values import Expression, Register, Value

DISCARD: int = abi.ACCELEMU_REG_DISCARD

_BUILDERS = ("accelemu.umd.cmd.", "contextlib")


class CommandBuilder:
    """Records packets. `bytes(builder)` is the command buffer."""

    def __init__(self) -> None:
        self._code = bytearray()
        self._free = list(range(abi.ACCELEMU_REG_GENERAL, abi.ACCELEMU_REGISTERS))
        self._scopes: list[list[Register]] = [[]]
        self._open_to_else: int | None = None
        """Where the latest `when` block ended."""
        self._lines: dict[int, tuple[Line, ...]] = {}
        self._source: tuple[Line, ...] = ()

    def __bytes__(self) -> bytes:
        if len(self._scopes) > 1:
            raise InputError("the command buffer is used inside one of its own `with` blocks")
        code = Code(self._code)
        code.lines = self._lines
        return code

    # Values.

    def arg(self, index: int) -> Register:
        """A launch argument. A buffer passed at launch arrives as its device address."""
        count = abi.ACCELEMU_REG_GENERAL - abi.ACCELEMU_REG_ARG0
        if not 0 <= index < count:
            raise InputError(f"launch argument {index} does not exist: there are {count}")
        return Register(abi.ACCELEMU_REG_ARG0 + index)

    @property
    def block(self) -> Register:
        """The index of this run of the buffer among the launch's blocks."""
        return Register(abi.ACCELEMU_REG_BLOCK)

    @property
    def blocks(self) -> Register:
        return Register(abi.ACCELEMU_REG_BLOCKS)

    def variable(self, initial: Word = 0) -> Register:
        """A register to `assign` to, or to receive a result."""
        register = self._allocate()
        self.assign(register, initial)
        return register

    def let(self, value: Word) -> Word:
        """`value` as it is now, computed once. An expression is otherwise computed at each use."""
        return self.variable(value) if isinstance(value, Value) else value

    def assign(self, register: Register, value: Word) -> None:
        op, a, b = (
            (value.op, value.a, value.b) if isinstance(value, Expression) else (AluOp.ADD, value, 0)
        )
        self.emit(packets.Alu(op, self._number(register), a, b))

    def load(self, address: Word, size: int = 4) -> Register:
        """Read a signed integer from memory."""
        register = self._allocate()
        self.emit(packets.Load(register.number, address, size))
        return register

    def store(self, address: Word, value: Word, size: int = 4) -> None:
        self.emit(packets.Store(address, value, size))

    # Control flow.

    @contextlib.contextmanager
    def loop(self, start: Word, stop: Word = None, step: Word = 1) -> Iterator[Register]:
        """Repeat the block, with the arguments of `range`."""
        if stop is None:
            start, stop = 0, start
        with self.scope():
            index = self._allocate()
            with self._block(packets.Loop(index.number, start, stop, step)):
                yield index

    @contextlib.contextmanager
    def repeat_while(self, condition: Word) -> Iterator[None]:
        """Repeat the block while `condition`, computed anew before each trip, is not 0."""
        with self.scope():
            flag = self.variable(condition)
            with self._block(packets.While(flag)):
                yield
                self.assign(flag, condition)

    @contextlib.contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        """Run the block if `condition` is not 0."""
        with self._block(packets.If(condition)):
            yield
        self._open_to_else = len(self._code)

    @contextlib.contextmanager
    def otherwise(self) -> Iterator[None]:
        """Run the block if the `when` block just before it did not."""
        if self._open_to_else != len(self._code):
            raise InputError("`otherwise` must come straight after a `when` block")
        del self._code[-len(pack(packets.End, ())) :]
        self._open_to_else = None
        with self._block(packets.Else()):
            yield

    def switch(self, value: Word, cases: range, record: Callable[[int], None]) -> None:
        """Run what `record` records for `value`, which is one of `cases`, found by bisection."""
        if len(cases) == 1:
            record(cases[0])
            return
        half = len(cases) // 2
        with self.when(value < cases[half]):
            self.switch(value, cases[:half], record)
        with self.otherwise():
            self.switch(value, cases[half:], record)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Free the variables made inside the block at its end."""
        self._scopes.append([])
        try:
            yield
        finally:
            for register in self._scopes.pop():
                register.live = False
                heapq.heappush(self._free, register.number)

    # Work.

    def run(self, command: Command) -> None:
        """Execute a tile command on this thread, and wait for it."""
        self.issue(Engine.SELF, command)

    def issue(self, engine: Engine, command: Command, result: Register | None = None) -> None:
        """Hand a tile command to `engine`. `result` becomes 0 if its queue refuses, else 1."""
        if not isinstance(command, packets.COMMANDS):
            raise TypeError(f"expected a Copy, Gather, Vector or Matmul, not {command!r}")
        self._emit(type(command), [engine, self._number(result), *to_words(command)])

    def call(self, op: Word, *args: Word) -> None:
        """Run the Python op that `Machine.register_op` gave this number."""
        if len(args) > CALL_ARGS:
            raise InputError(f"an op takes at most {CALL_ARGS} arguments, not {len(args)}")
        self.emit(packets.Call(op, len(args), args))

    def nop(self) -> None:
        self.emit(packets.Nop())

    def delay(self, seconds: float) -> None:
        """Stand in for work that takes this long."""
        self.emit(packets.Delay(round(seconds * SEC)))

    def poll(self, address: Word, value: Word) -> None:
        """Wait until the 32-bit word at `address` is at least `value`."""
        self.emit(packets.Poll(address, value))

    def preemption_point(self) -> None:
        self.emit(packets.Yield())

    def retire(self) -> None:
        """Signal this job's fence now, and go on as the stream's next job, in place of its code."""
        self.emit(packets.Retire())

    def label(self, text: str) -> None:
        """Name this thread's following commands in the trace, in at most 32 bytes."""
        self.emit(packets.Label(text))

    def require(self, address: Word, size: Word) -> None:
        """Fail the job here, before any more work, unless a scratchpad has this range."""
        self.emit(packets.Require(address, size))

    # For the checker.

    def allot(self, name: str, address: Word, size: Word) -> None:
        """Name a range of a scratchpad. An access that starts in it must not run out of it."""
        self.emit(packets.Allot(address, size, 0, name))

    @contextlib.contextmanager
    def confined(self, name: str, address: Word, size: Word) -> Iterator[None]:
        """Give the block only this range of a scratchpad: `require` refuses any more."""
        self.emit(packets.Allot(address, size, 1, name))
        yield
        self.emit(packets.Allot(address, 0, 1, ""))

    @contextlib.contextmanager
    def source(self, file: str, line: int) -> Iterator[None]:
        """Blame the block's commands on this line, such as a compiled kernel's own."""
        outer, self._source = self._source, (Line(file, line),)
        try:
            yield
        finally:
            self._source = outer

    # Encoding.

    def emit(self, packet: Packet) -> None:
        """Append any packet other than a tile command."""
        self._emit(type(packet), to_words(packet))

    def include(self, code: bytes) -> None:
        """Append another command buffer. It uses the registers as if it were alone."""
        for offset, lines in getattr(code, "lines", {}).items():
            self._lines[len(self._code) + offset] = lines
        self._code += code

    def _emit(self, cls: type[Packet], words: list[Word]) -> None:
        with self.scope():
            registers = [index for index, word in enumerate(words) if isinstance(word, Value)]
            for index in registers:
                word = words[index]
                words[index] = self._number(word if isinstance(word, Register) else self.let(word))
            if cls is not packets.Alu and cls is not packets.End:
                self._lines[len(self._code)] = self._source or _callers()
            self._code += pack(cls, words, registers)

    @contextlib.contextmanager
    def _block(self, opening: Packet) -> Iterator[None]:
        self.emit(opening)
        with self.scope():
            yield
        self.emit(packets.End())

    def _allocate(self) -> Register:
        if not self._free:
            raise InputError("out of registers: free some with `with builder.scope():`")
        register = Register(heapq.heappop(self._free))
        self._scopes[-1].append(register)
        return register

    @staticmethod
    def _number(register: Register | None) -> int:
        if register is None:
            return DISCARD
        if not register.live:
            raise InputError("a variable is used after the `with` block that made it has ended")
        return register.number


def _callers() -> tuple[Line, ...]:
    """The line that called the builder and, if it is one of ours, the user's line behind it."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_BUILDERS):
        frame = frame.f_back
    nearest, users = Line(frame.f_code.co_filename, frame.f_lineno), user_line(frame)
    return (nearest,) if users is None or users == nearest else (nearest, users)
