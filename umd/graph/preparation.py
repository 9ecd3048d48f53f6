"""From a graph to a prepared graph: compile, cut into batches, schedule, allocate and upload."""

import itertools
from collections import Counter
from collections.abc import Sequence

import trio

from accelemu.uapi.errors import InputError
from accelemu.umd.device import Device
from accelemu.umd.graph.graph import Graph, HostNode
from accelemu.umd.graph.hexagon import HexagonRunner
from accelemu.umd.graph.lowering import Lowering
from accelemu.umd.graph.memory import Memory, Progress
from accelemu.umd.graph.prepared import PreparedGraph
from accelemu.umd.graph.runlist import Block, lifetimes
from accelemu.umd.graph.runners import HostedRunner, Runner, StreamRunner, XdnaRunner
from accelemu.umd.graph.schedule import Action, Op, Schedule, Step
from accelemu.umd.graph.tensor import Integer, Kind, Storage, Tensor
from accelemu.umd.graph.tracing import HOST, Numbering
from accelemu.umd.hexagon.device import HexagonDevice
from accelemu.umd.native.device import NativeDevice
from accelemu.umd.xdna import XdnaDevice

DEFAULT_WINDOW = 8

_RUNNERS: dict[type[Device], type[Runner]] = {
    HexagonDevice: HexagonRunner,
    NativeDevice: StreamRunner,
    XdnaDevice: XdnaRunner,
    Device: HostedRunner,
}


async def prepare(
    graph: Graph,
    device: Device,
    *,
    window: int = DEFAULT_WINDOW,
    timing_only: bool = False,
    progress: Progress = lambda items, _: items,
) -> PreparedGraph:
    if not isinstance(device, Device):
        raise InputError(f"a graph needs an open device, not {type(device).__name__}")
    if not isinstance(window, int) or window < 0:
        raise InputError(f"window must be a number of ops, 0 or more, not {window!r}")
    memory = Memory(device, graph.name, timing_only=timing_only)
    family = next(runner for cls, runner in _RUNNERS.items() if isinstance(device, cls))
    runner = family(device, graph.name, memory)
    lowering = Lowering(device)
    ops = [op for node in progress(graph.nodes, "compiling") for op in runner.lower(node, lowering)]
    _check_writes(ops, graph)
    shown = [*_host_tensors(graph), *[lowering.log] * bool(lowering.sites)]
    numbering = Numbering(*_batches(ops, runner, {tensor.block for tensor in shown}, window))
    spans = lifetimes(uses for batch in numbering.schedules for uses in batch.plain_uses())
    shown += runner.tables.values()
    integers = [name for name, each in graph.inputs.items() if isinstance(each, Integer)]
    try:
        await device.process.clock.gate()
        await memory.allocate(spans, (tensor.block for tensor in shown), progress)
        await runner.load(numbering, integers)
    except BaseException:
        with trio.CancelScope(shield=True):
            await runner.close()
            await memory.free()
        raise
    return PreparedGraph(graph.inputs, graph.outputs, lowering, runner, numbering, timing_only)


def _host_tensors(graph: Graph) -> list[Tensor]:
    on_host = (node for node in graph.nodes if isinstance(node, HostNode))
    return [
        *(each for each in graph.inputs.values() if isinstance(each, Tensor)),
        *graph.outputs.values(),
        *(tensor for node in on_host for tensor in (*node.inputs, *node.outputs)),
    ]


def _batches(ops: Sequence[Op], runner: Runner, shown: set[Storage], window: int) -> list[Schedule]:
    batches: list[Sequence[Op]] = []
    for on_host, group in itertools.groupby(ops, lambda op: op.resource == HOST):
        stretch = list(group)
        batches += [[op] for op in stretch] if on_host else runner.split(stretch)
    users = Counter(
        b for ops in batches for b in {b for op in ops for b in (*op.reads, *op.writes)}
    )
    private: set[Block] = {
        block
        for block, count in users.items()
        if count == 1 and _is_intermediate(block) and block not in shown
    }
    return [
        Schedule.of([Step(Action.RUN, batch[0])])
        if batch[0].resource == HOST
        else runner.plan(batch, private, window)
        for batch in batches
    ]


def _check_writes(ops: Sequence[Op], graph: Graph) -> None:
    """Refuse to write a constant, or to read an intermediate that nothing has written."""
    written: set[Block] = set()

    def check(reader: str, blocks: Sequence[Block]) -> None:
        for block in blocks:
            if block.size and _is_intermediate(block) and block not in written:
                raise InputError(f"{reader} reads '{block.name}' before any node has written it")

    for op in ops:
        for block in op.writes:
            if isinstance(block, Storage) and block.kind == Kind.CONSTANT:
                raise InputError(f"node '{op.node}' writes '{block.name}', which is a constant")
        written.update(op.writes)
        check(f"node '{op.node}'", op.reads)
    for name, tensor in graph.outputs.items():
        check(f"output '{name}'", [tensor.block])


def _is_intermediate(block: Block) -> bool:
    return isinstance(block, Storage) and block.kind == Kind.INTERMEDIATE
