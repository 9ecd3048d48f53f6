"""What the lanes of a wave compute. A register is one numpy array, with an element for each."""

import itertools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from accelemu.firmware.core import Fault
from accelemu.firmware.engines.functions import ELEMENTWISE
from accelemu.firmware.engines.region import Region
from accelemu.uapi.cmd.packets import AluOp, VectorOp

Lanes: TypeAlias = npt.NDArray[np.int64]
Mask: TypeAlias = npt.NDArray[np.bool_]

_ALU: dict[int, Callable[[Lanes, Lanes], Lanes]] = {
    AluOp.ADD: np.add,
    AluOp.SUB: np.subtract,
    AluOp.MUL: np.multiply,
    AluOp.DIV: np.floor_divide,
    AluOp.MOD: np.mod,
    AluOp.MIN: np.minimum,
    AluOp.MAX: np.maximum,
    AluOp.AND: np.bitwise_and,
    AluOp.OR: np.bitwise_or,
    AluOp.XOR: np.bitwise_xor,
    AluOp.EQ: np.equal,
    AluOp.NE: np.not_equal,
    AluOp.LT: np.less,
    AluOp.LE: np.less_equal,
}


def integer_op(op: int, a: Lanes, b: Lanes, mask: Mask) -> Lanes:
    if op not in (AluOp.DIV, AluOp.MOD):
        return _ALU[op](a, b)
    if not b[mask].all():
        raise Fault("division by zero in a lane")
    with np.errstate(all="ignore"):  # Lanes that are masked off may hold anything.
        return _ALU[op](a, b)


def float_op(op: int, a: Lanes, b: Lanes) -> Lanes:
    """A float lies in the low 32 bits."""
    if op == VectorOp.MOVE:
        result = a.astype(np.float32)
    elif op not in ELEMENTWISE:
        raise Fault(f"vector operation {op} is not elementwise")
    else:
        with np.errstate(all="ignore"):
            x, y = (each.astype(np.int32).view(np.float32) for each in (a, b))
            result = ELEMENTWISE[op](x, y)
            if result.dtype.kind != "f":
                return result.astype(np.int64)
            result = result.astype(np.float32)
    return result.view(np.int32).astype(np.int64)


def runs(addresses: Lanes, size: int) -> Iterator[tuple[slice, Region]]:
    """Each stretch of lanes whose accesses lie end to end, and the bytes that it covers."""
    breaks = [0, *(np.flatnonzero(np.diff(addresses) != size) + 1).tolist(), len(addresses)]
    for first, end in itertools.pairwise(breaks):
        yield slice(first, end), Region(int(addresses[first]), (end - first) * size)
