"""A command that has passed the hardware's checks, with its pipe and its cost."""

from collections.abc import Callable
from typing import NamedTuple

from accelemu.firmware.ascend.config import Config
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import OFFSET_MASK, Memory
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.engines.region import Region
from accelemu.uapi.cmd.ascend import ALIGNMENT, UB1, Space
from accelemu.uapi.cmd.tiles import SPACE_SHIFT


class Work(NamedTuple):
    pipe: int
    operation: Operation
    busy: int
    """How long it holds its pipe, if GM keeps up."""
    latency: int = 0
    """How much later it ends. The pipe starts the next command meanwhile (ASC-18)."""
    traffic: tuple[tuple[Region, bool], ...] = ()
    """What it moves in GM, and whether each is a write."""
    in_order: bool = False
    """Whether it is safe against earlier work of its pipe without a barrier."""


class Bench(NamedTuple):
    """What a command is checked against."""

    config: Config
    memory: Memory
    on_cube: bool
    report: Callable[[str, str], None]


def space_of(address: int) -> Space:
    if address >> SPACE_SHIFT == UB1 >> SPACE_SHIFT:
        return Space.UB
    try:
        return Space(address >> SPACE_SHIFT)
    except ValueError:
        raise Fault(f"address {address % 2**64:#x} is in no memory of this device") from None


def check_alignment(what: str, address: int, stride: int = 0) -> None:
    """ASC-7 and ASC-8."""
    space = space_of(address)
    unit = ALIGNMENT.get(space, 1)
    for part, value in (("offset", address & OFFSET_MASK), ("stride", stride)):
        if value % unit:
            raise Fault(
                f"misaligned access: {what} has {part} {value} in {space.name}, "
                f"which is not a multiple of {unit} bytes (ASC-7)"
            )
