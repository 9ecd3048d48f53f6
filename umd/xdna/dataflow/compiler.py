"""Maps a graph onto a partition, and packs the result as an overlay and its control code."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import attrs

from accelemu.uapi.cmd.aie import CORE_ROWS, IMAGE_HEADER, QUEUE_DEPTH, SECTION_HEADER
from accelemu.uapi.errors import InputError
from accelemu.uapi.probe import Code
from accelemu.uapi.structs import abi
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.xdna.dataflow import codegen
from accelemu.umd.xdna.dataflow.balance import find_edges
from accelemu.umd.xdna.dataflow.buffers import CoreBuffers
from accelemu.umd.xdna.dataflow.data import Tensor
from accelemu.umd.xdna.dataflow.graph import Graph
from accelemu.umd.xdna.dataflow.liveness import completes, is_sound
from accelemu.umd.xdna.dataflow.placement import Group, placements
from accelemu.umd.xdna.dataflow.resources import DoesNotFit
from accelemu.umd.xdna.dataflow.staging import Staging, stage

REPORT_BYTES = 2048

_Mapping: TypeAlias = tuple[list[Group], CoreBuffers, Staging]


@attrs.frozen
class Target:
    """The partition that a program is compiled for."""

    columns: int
    first_shim: int = 0
    """Columns before this one have no shim tile, as at the left edge of npu1."""


@attrs.frozen(eq=False)
class Program:
    """A kernel in the form that any amdxdna client can run."""

    overlay: bytes = attrs.field(repr=False)
    """For CONFIG_CU, or to package in an xclbin."""
    control: bytes = attrs.field(repr=False)
    """For the kernel's instruction buffer. The tensors follow it as arguments, in order."""
    columns: int = 0
    """The width that it was compiled for, if that is known."""
    tensors: tuple[Tensor, ...] = attrs.field(default=(), repr=False)
    mapping: tuple[str, ...] = ()
    """Where each task went, in words."""


def compile_graph(graph: Graph, target: Target, *, ahead: int = QUEUE_DEPTH) -> Program:
    """Raises `InputError` if the graph is unbalanced, or `DoesNotFit` if no mapping fits.

    Control code queues transfers up to `ahead` rounds early. Fewer make preemption prompter.
    """
    if not graph.tasks:
        raise InputError("the graph has no task")
    if ahead not in range(1, QUEUE_DEPTH + 1):
        raise InputError(f"ahead must be from 1 to {QUEUE_DEPTH}, not {ahead!r}")
    if not 0 <= target.first_shim < target.columns:
        raise InputError("a partition needs at least one column with a shim tile")
    groups, cores, staging = _map(graph, target, ahead)
    return Program(
        pack_overlay(target.columns, _sections(groups, cores, staging)),
        pack_control(codegen.control_code(groups, staging.links, ahead), len(graph.tensors)),
        target.columns,
        tuple(graph.tensors),
        tuple(_describe(group, cores) for group in groups),
    )


def _map(graph: Graph, target: Target, ahead: int) -> _Mapping:
    """The most parallel mapping that fits and runs to its end.

    A graph that deadlocks by itself gets the first that fits, and its run will name the cycle.
    """
    edges, columns = find_edges(graph), range(target.columns)
    always_in_step = not edges and all(len(task.records) == 1 for task in graph.tasks)
    stuck, refusals = [], []
    for groups in placements(graph, target.columns * CORE_ROWS):
        try:
            cores = CoreBuffers(groups, edges)
            staging = stage(groups, cores, columns, columns[target.first_shim :])
        except DoesNotFit as refusal:
            refusals.append(refusal)
            continue
        if always_in_step or completes(groups, cores, staging, ahead):
            return groups, cores, staging
        stuck.append((groups, cores, staging))
    if not stuck:
        raise refusals[0]
    if is_sound(graph, edges):
        raise DoesNotFit(
            f"every mapping that fits {target.columns} columns would deadlock, as instances that "
            "share a core or a channel need their data in different orders; use deeper streams, "
            "a smaller grid or more columns"
        )
    return stuck[0]


def pack_overlay(columns: int, sections: Mapping[int, bytes]) -> bytes:
    """`sections` holds the packets for each core's tile number, and for `ACCELEMU_AIE_SETUP`."""
    body = b"".join(SECTION_HEADER.pack(tile, len(code)) + code for tile, code in sections.items())
    magic, version = abi.ACCELEMU_AIE_OVERLAY_MAGIC, abi.ACCELEMU_AIE_VERSION
    header = IMAGE_HEADER.pack(magic, version, len(body), columns, 0)
    return Code.image(header + body, sections.values())


def pack_control(code: bytes, buffers: int) -> bytes:
    magic, version = abi.ACCELEMU_AIE_CONTROL_MAGIC, abi.ACCELEMU_AIE_VERSION
    header = IMAGE_HEADER.pack(magic, version, len(code), buffers, REPORT_BYTES)
    return Code.image(header + code + bytes(REPORT_BYTES), [code])


def _sections(groups: list[Group], cores: CoreBuffers, staging: Staging) -> dict[int, bytes]:
    tiles, setup = [*cores.budgets.values(), *staging.memories], CommandBuilder()
    for packet in (
        *(packet for tile in tiles for packet in tile.packets),
        *cores.routes,
        *staging.routes,
        *(packet for tile in tiles for packet in tile.starts),
    ):
        setup.emit(packet)
    return {abi.ACCELEMU_AIE_SETUP: bytes(setup)} | {
        group.place(core).word: codegen.core_program(group, core, cores)
        for group in groups
        for core in group.all_cores()
    }


def _describe(group: Group, cores: CoreBuffers) -> str:
    used = max(cores.budgets[group.place(core)].used for core in group.all_cores())
    return (
        f"{group}: {'x'.join(map(str, group.cores)) or 1} cores, "
        f"{math.prod(group.rounds)} instances each, {used:,} bytes a core"
    )
