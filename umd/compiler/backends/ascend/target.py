"""An AI Core as the shared passes see it, from the profile's figures."""

from collections.abc import Iterable, Mapping
from typing import Any

from accelemu.uapi.cmd import ascend
from accelemu.uapi.cmd.ascend import ALIGNMENT, BLOCK, FRACTAL, Space
from accelemu.uapi.cmd.tiles import SPACE_SHIFT, DType, Layout
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Function, Op, Statement
from accelemu.umd.compiler.target import (
    GLOBAL,
    MatrixUnit,
    Memory,
    Path,
    Pipe,
    Scope,
    Target,
    VectorUnit,
)

CUBE, VECTOR = "cube", "vector"
M, MTE1, CUBE_MTE2, FIX = (f"{CUBE}.{pipe}" for pipe in ("M", "MTE1", "MTE2", "FIX"))
S, V, MTE2, MTE3 = (f"{VECTOR}.{pipe}" for pipe in ("S", "V", "MTE2", "MTE3"))

_SUM_TYPES = dict.fromkeys((DType.F16, DType.BF16, DType.F32), DType.F32) | {DType.I8: DType.I32}
_L1_ROWS = 32
"""L1 has room for a multiple of this many rows, which is the deepest fractal."""


def core_of(op: Op) -> str:
    """Empty for a scalar op, which every core runs."""
    return op.pipe.partition(".")[0]


def cores_of(block: Iterable[Statement]) -> set[str]:
    return {core_of(op) for op in walk.ops(block) if op.pipe}


def is_mixed(function: Function) -> bool:
    return len(cores_of(function.body)) == 2


def describe(name: str, figures: Mapping[str, Any], *, ub_reserved: int = 0) -> Target:
    def memory(space: Space, reserved: int = 0) -> Memory:
        size = figures[f"buffers.{space.name.lower()}_bytes"] - reserved
        return Memory(space.name, space << SPACE_SHIFT, size, ALIGNMENT[space])

    line = figures["l2.line_bytes"]
    l0a_layout = Layout[figures["buffers.l0a_layout"]]
    scopes = {
        "ub": Scope(memory(Space.UB, ub_reserved), row_alignment=BLOCK, fill_pipe=V),
        "l1": Scope(memory(Space.L1), Layout.NZ, Layout.ZN, _L1_ROWS * BLOCK, CUBE_MTE2),
        "l0a": Scope(memory(Space.L0A), l0a_layout, None, scarce=True),
        "l0b": Scope(memory(Space.L0B), Layout.ZN, None, scarce=True),
        "l0c": Scope(memory(Space.L0C), Layout.NZ16, None, scarce=True),
    }
    paths = [
        Path(GLOBAL, "ub", MTE2),
        Path("ub", GLOBAL, MTE3),
        Path("ub", "ub", V, converts=True, transposes=True),
        Path(GLOBAL, "l1", CUBE_MTE2),
        Path("l1", "l0a", MTE1, transposes=True),
        Path("l1", "l0b", MTE1, transposes=True),
        Path("l0c", GLOBAL, FIX, converts=True),
    ]
    if figures["paths.direct"]:
        paths += [Path("l0c", "ub", FIX, converts=True), Path("ub", "l1", MTE3)]
    else:  # ASC-5
        scopes["workspace"] = Scope(Memory("workspace", None, 0, line), transposed=None)
        paths += [
            Path("l0c", "workspace", FIX, converts=True),
            Path("workspace", "ub", MTE2),
            Path("ub", "workspace", MTE3),
            Path("workspace", "l1", CUBE_MTE2),
        ]
    if registers := figures["vector.registers"]:
        pitch = ascend.vreg(1) - ascend.VREG
        file = Memory("VREG", ascend.VREG, registers * pitch, pitch, registers=True)
        scopes["vreg"] = Scope(file, transposed=None, row_alignment=BLOCK)
    pipes = (M, MTE1, CUBE_MTE2, FIX, S, V, MTE2, MTE3)
    return Target(
        name,
        scopes,
        {pipe: Pipe(pipe.partition(".")[0], ordered=False) for pipe in pipes},
        tuple(paths),
        VectorUnit(V, "ub"),
        MatrixUnit(M, "l0a", "l0b", "l0c", _SUM_TYPES, True, FRACTAL),
        blocks=figures["aicore.count"],
        vector_blocks=2 * figures["aicore.count"],
        flag_ids=ascend.USER_EVENT_IDS,
        command_bytes=int(figures["mte.read_latency_ns"] * figures["mte.gm_to_ub_gbps"] / 4),
        burst_bytes=min(line, 128),
        needs_barrier=_needs_barrier,
    )


def _needs_barrier(function: Function, op: Op) -> bool:
    """ASC-18. A vector function opens with a barrier of its own."""
    if op.pipe == M:
        rows, columns = function.shape(op.writes[0])
        return bool(-(-rows // FRACTAL) * -(-columns // FRACTAL) < ascend.FRACTALS_IN_FLIGHT)
    return "function" not in op.attributes and "flag" not in op.attributes
