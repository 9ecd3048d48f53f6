"""Turns stages back into packets, at the addresses that a plan has given them."""

import functools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.encoding import HEADER, pack, to_words
from accelemu.uapi.cmd.packets import OPCODES, AluOp, Engine, Packet, PopMode
from accelemu.uapi.cmd.tiles import SPACE_SHIFT, VTCM
from accelemu.uapi.probe import Code, Line
from accelemu.uapi.structs import abi
from accelemu.umd.fusion.hexagon.stages import HMX, OPERAND_SHIFT, Action, Kind, address_words
from accelemu.umd.fusion.plan import Buffers

Move: TypeAlias = Callable[[int], int]
"""From an offset in a tiling's own layout to one in VTCM."""

_THREAD, _CHOSEN = abi.ACCELEMU_REG_GENERAL, abi.ACCELEMU_REG_GENERAL + 1
_address_words = functools.cache(address_words)


class Assembler:
    """Unrolled code has thousands of packets, so this writes them without a builder's checks."""

    def __init__(self, buffers: Buffers) -> None:
        self._bases = [[buffer.address for buffer in own] for own in buffers]
        self._code = bytearray()
        self._lines: dict[int, tuple[Line, ...]] = {}
        self._label: str | None = None

    def __bytes__(self) -> bytes:
        code = Code(self._code or _packed(packets.Nop()))
        code.lines = self._lines
        return code

    def emit(self, packet: Packet) -> None:
        self._code += _packed(packet)

    def pop(self, queue: str) -> None:
        self.emit(packets.Pop(Engine.HMX if queue == HMX else Engine.DMA, PopMode.WAIT, 0))

    def action(self, task: int, action: Action, label: str, move: Move) -> None:
        if action.kind == Kind.POP:
            self.pop(action.queue)
            return
        if label != self._label:
            self._label = label
            self.emit(packets.Label(label))
        words = action.words.copy()
        for at in _address_words(action.cls):
            if address := words[at]:
                if address >> SPACE_SHIFT:
                    words[at] = VTCM + move(address - VTCM)
                else:
                    # To the nearest, for a load with padding starts before its tensor.
                    operand = address + (1 << OPERAND_SHIFT - 1) >> OPERAND_SHIFT
                    words[at] += self._bases[task][operand - 1] - (operand << OPERAND_SHIFT)
        self._lines[len(self._code)] = action.lines
        self._code += HEADER.pack(OPCODES[action.cls], len(words), 0)
        self._code += struct.pack(f"<{len(words)}q", *words)

    def fork(self, subtasks: Mapping[int, Sequence[object]]) -> Iterator[int]:
        """Yields each thread that has work, for that work to be emitted."""
        threads = sorted(thread for thread, work in subtasks.items() if work)
        if not any(threads):
            yield from threads
            return
        self.emit(packets.Fork(_THREAD, threads[-1] + 1, 0))
        for thread in threads:
            self._code += _on_thread(thread)
            self._label = None
            yield thread
            self.emit(packets.End())
        self.emit(packets.End())
        self._label = None


@functools.lru_cache(1024, typed=True)
def _packed(packet: Packet) -> bytes:
    return pack(type(packet), to_words(packet))


@functools.cache
def _on_thread(thread: int) -> bytes:
    test = pack(packets.Alu, [AluOp.EQ, _CHOSEN, _THREAD, thread], [2])
    return test + pack(packets.If, [_CHOSEN], [0])
