"""Refuses a graph in which what is put and what is got do not match.

Loop counts are known when a task is recorded, so this is only counting. Whether the order of the
puts and gets can deadlock is left to the run, which also sees what the mapping added.
"""

from typing import NamedTuple

from accelemu.uapi.errors import InputError
from accelemu.umd.xdna.dataflow.core import Port
from accelemu.umd.xdna.dataflow.data import Fifo, Tensor
from accelemu.umd.xdna.dataflow.graph import Graph, Node, Task, indices


class Edge(NamedTuple):
    fifo: Fifo
    producer: Node
    consumer: Node
    elements: int


def find_edges(graph: Graph) -> list[Edge]:
    """Every FIFO in use. Raises `InputError` unless the graph is balanced."""
    _check_tensors(graph)
    ends: dict[Port, tuple[Node, int]] = {}
    for task in graph.tasks:
        for index in indices(task.grid):
            for port, count in task.record(index).counts.items():
                if not isinstance(port.source, Fifo):
                    continue
                if port in ends:
                    raise InputError(
                        f"{port.source} has two {'producers' if port.puts else 'consumers'}, "
                        f"{ends[port][0]} and {Node(task, index)}; a stream is point to point"
                    )
                ends[port] = Node(task, index), count
    edges = []
    for fifo in dict.fromkeys(port.source for port in ends if isinstance(port.source, Fifo)):
        producer, puts = ends.get(Port(fifo, puts=True), (None, 0))
        consumer, gets = ends.get(Port(fifo, puts=False), (None, 0))
        if producer is None or consumer is None or puts != gets:
            raise InputError(
                f"{fifo} is unbalanced: "
                f"{f'{producer} puts {puts}' if producer else 'no task puts'}, and "
                f"{f'{consumer} gets {gets}' if consumer else 'no task gets'}"
            )
        edges.append(Edge(fifo, producer, consumer, puts))
    return edges


def _check_tensors(graph: Graph) -> None:
    users: dict[Tensor, tuple[Task, bool]] = {}
    for task in graph.tasks:
        for layout, puts in task.tensor_ports:
            tensor, tiles = layout.tensor, layout.cut(task.grid).tiles
            if tensor not in graph.tensors:
                raise InputError(f"task {task.name} uses {layout}, which is another graph's")
            if tensor in users and (puts or users[tensor][1]):
                raise InputError(
                    f"{layout} is written, and used by both {users[tensor][0].name} and "
                    f"{task.name} with nothing to order them; pass the values in a stream"
                )
            users[tensor] = task, puts
            for axis, size in enumerate(task.grid):
                if puts and size > 1 and axis not in layout.shard:
                    raise InputError(
                        f"{layout} is replicated along axis {axis} of task {task.name}, so "
                        f"{size} instances would write the same elements"
                    )
            for index, record in task.records.items():
                if (count := record.counts.get(Port(layout, puts), 0)) != tiles:
                    raise InputError(
                        f"{layout} is unbalanced: {Node(task, index)} "
                        f"{'puts' if puts else 'gets'} {count} of the {tiles} tiles in its shard"
                    )
