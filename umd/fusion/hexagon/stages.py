"""A kernel's command buffer as a list of tile stages.

The scalar control stream is run here, on the host, and what it would issue is written down. So any
kernel can be interleaved with another, hand-scheduled or compiled, and keeps its own pipeline.
"""

import enum
import operator
import struct
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import attrs

from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.encoding import HEADER, fields
from accelemu.uapi.cmd.packets import COMMANDS, OPCODES, AluOp, Engine, Packet, PopMode
from accelemu.uapi.cmd.tiles import Tile
from accelemu.uapi.errors import InputError
from accelemu.uapi.probe import Line
from accelemu.uapi.structs import abi
from accelemu.umd.fusion.task import Address, Tiling

OPERAND_SHIFT = 40
"""Operand i is taken to lie at `i + 1 << OPERAND_SHIFT`, until its real address is known."""
HMX, DMA = "hmx", "dma"
ISSUE_WORDS = 2

_MOST_PACKETS = 5_000_000
_CLASSES = {opcode: cls for cls, opcode in OPCODES.items()}
_OPENERS = (packets.Loop, packets.While, packets.If, packets.Fork)
_NAMED_ALIKE = ("ADD", "SUB", "MUL", "MOD", "XOR", "EQ", "NE", "LT", "LE")
_OPERATORS: dict[int, Callable[[int, int], int]] = {
    **{op: getattr(operator, op.name.lower()) for op in AluOp if op.name in _NAMED_ALIKE},
    AluOp.DIV: operator.floordiv,
    AluOp.MIN: min,
    AluOp.MAX: max,
    AluOp.AND: operator.and_,
    AluOp.OR: operator.or_,
}


class Kind(enum.Enum):
    RUN = "run"
    PUSH = "push"
    POP = "pop"
    FLUSH = "flush"


@attrs.frozen(eq=False)
class Action:
    """One packet, with every register replaced by its value."""

    kind: Kind
    queue: str
    """HMX or DMA, for a push or a pop."""
    label: str
    cls: type[Packet]
    words: list[int]
    lines: tuple[Line, ...]
    awaits: "Action | None" = None
    """The push that a pop retires."""

    def command(self) -> Any:
        words = self.words[ISSUE_WORDS:]
        return tuple.__new__(self.cls, [field.value(words) for field in fields(self.cls)])


Fork: TypeAlias = list[list[Action]]
"""A fork-join, as a subtask for each thread. What the producer computes itself is a fork of one."""
Stage: TypeAlias = Action | Fork
"""A lone action is the producer's: a push, a pop or a flush of the cache."""


def stages_of(tiling: Tiling) -> list[Stage]:
    registers = [0] * int(abi.ACCELEMU_REGISTERS)
    for index, argument in enumerate(tiling.arguments, abi.ACCELEMU_REG_ARG0):
        registers[index] = (
            argument.operand + 1 << OPERAND_SHIFT if isinstance(argument, Address) else argument
        )
    registers[abi.ACCELEMU_REG_BLOCKS] = tiling.blocks
    unroller, program = _Unroller(), _parse(tiling.code)
    for registers[abi.ACCELEMU_REG_BLOCK] in range(tiling.blocks):
        unroller.execute(program, registers.copy())
    return unroller.stages


def actions_of(stage: Stage) -> Iterator[tuple[int, Action]]:
    """Each with the thread that it is on."""
    if isinstance(stage, Action):
        yield 0, stage
    else:
        yield from ((thread, each) for thread, subtask in enumerate(stage) for each in subtask)


def label_of(stage: Stage) -> str:
    runs = (action for _, action in actions_of(stage) if action.kind == Kind.RUN)
    return (next(runs, None) or next(actions_of(stage))[1]).label


def address_words(cls: type[Packet]) -> list[int]:
    """The places among a packet's words of those that are addresses."""
    offset = ISSUE_WORDS if cls in COMMANDS else 0
    tiles = {name for name, hint in cls.__annotations__.items() if hint is Tile}
    names = {"dst", "src", "table", "indices", "address", *tiles}
    return [field.start + offset for field in fields(cls) if field.name in names]


def _word_count(cls: type[Packet]) -> int:
    return ISSUE_WORDS * (cls in COMMANDS) + max((field.stop for field in fields(cls)), default=0)


class _Packet(NamedTuple):
    cls: type[Packet]
    words: list[int]
    registers: list[int]
    """The places of the words that are numbers of registers."""
    lines: tuple[Line, ...]
    body: list["_Packet"]
    orelse: list["_Packet"]


def _parse(code: bytes) -> list[_Packet]:
    blocks: list[list[_Packet]] = [[]]
    offset, lines = 0, getattr(code, "lines", {})
    while offset < len(code):
        opcode, count, mask = HEADER.unpack_from(code, offset)
        cls = _CLASSES[opcode]
        words = list(struct.unpack_from(f"<{count}q", code, offset + HEADER.size))
        if cls is packets.End:
            blocks.pop()
        elif cls is packets.Else:
            blocks[-1] = blocks[-2][-1].orelse
        else:
            registers = [at for at in range(count) if mask >> at & 1]
            words += [0] * (_word_count(cls) - count)
            blocks[-1].append(_Packet(cls, words, registers, lines.get(offset, ()), [], []))
            if cls in _OPENERS:
                blocks.append(blocks[-1][-1].body)
        offset += HEADER.size + 8 * count
    return blocks[0]


class _Unroller:
    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self._label = ""
        self._thread = 0
        self._subtask: list[Action] | None = None
        self._unpopped: dict[tuple[str, int], deque[Action]] = {}
        self._budget = _MOST_PACKETS

    def execute(self, block: list[_Packet], registers: list[int]) -> None:
        self._budget -= len(block) + 1
        if self._budget < 0:
            raise InputError(f"it runs over {_MOST_PACKETS:,} packets, too many to interleave")
        for packet in block:
            cls, words = packet.cls, packet.words.copy()
            for at in packet.registers:
                words[at] = registers[words[at]]
            if cls is packets.Alu:
                registers[words[1]] = _OPERATORS[words[0]](words[2], words[3])
            elif cls is packets.If:
                self.execute(packet.body if words[0] else packet.orelse, registers)
            elif cls is packets.Loop:
                index, *bounds = words
                for registers[index] in range(*bounds):
                    self.execute(packet.body, registers)
            elif cls is packets.While:
                while registers[packet.words[0]]:
                    self.execute(packet.body, registers)
            elif cls is packets.Fork:
                self._fork(packet, words, registers)
            else:
                self._act(packet, words)

    def _fork(self, packet: _Packet, words: list[int], registers: list[int]) -> None:
        fork: Fork = []
        label = self._label
        for self._thread in range(words[1]):
            own, self._label, self._subtask = registers.copy(), label, []
            own[words[0]] = self._thread
            self.execute(packet.body, own)
            fork.append(self._subtask)
        self._thread, self._label, self._subtask = 0, label, None
        if any(fork):
            self.stages.append(fork)

    def _act(self, packet: _Packet, words: list[int]) -> None:
        def add(kind: Kind, queue: str = "", awaits: Action | None = None) -> Action:
            action = Action(kind, queue, self._label, cls, words, packet.lines, awaits)
            if self._subtask is not None:
                self._subtask.append(action)
            elif kind != Kind.RUN:
                self.stages.append(action)
            elif self.stages and isinstance(last := self.stages[-1], list) and len(last) == 1:
                last[0].append(action)
            else:
                self.stages.append([[action]])
            return action

        cls = packet.cls
        queue = HMX if words[:1] == [Engine.HMX] else DMA
        unpopped = self._unpopped.setdefault((queue, self._thread), deque())
        if cls in COMMANDS and words[0] == Engine.SELF:
            add(Kind.RUN)
        elif cls in COMMANDS:
            unpopped.append(add(Kind.PUSH, queue))
        elif cls is packets.Pop:
            for _ in range(len(unpopped) if words[1] == PopMode.FLUSH else min(len(unpopped), 1)):
                add(Kind.POP, queue, unpopped.popleft())
        elif cls is packets.CacheFlush:
            add(Kind.FLUSH)
        elif cls is packets.Label:
            self._label = fields(cls)[0].value(words)
        elif cls not in (packets.Require, packets.Allot, packets.Nop, packets.Yield):
            raise InputError(
                f"it has a {cls.__name__.upper()} packet, so its stages are not known until it runs"
            )
