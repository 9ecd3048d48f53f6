"""A dataflow graph: the kernel's tensors, its streams, and the tasks that use them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import attrs

from accelemu.uapi.errors import InputError
from accelemu.uapi.structs import abi
from accelemu.umd.xdna.dataflow.core import Core, Port, Record
from accelemu.umd.xdna.dataflow.data import Index, Layout, Matrix, Stream, Tensor, indexed, sizes

MAX_TENSORS = 10
"""As many addresses as a preemptible command has room for."""
assert MAX_TENSORS <= abi.ACCELEMU_REG_GENERAL - abi.ACCELEMU_REG_ARG0


def indices(grid: Index) -> Iterator[Index]:
    return itertools.product(*map(range, grid))


@attrs.frozen(eq=False)
class Task:
    name: str
    grid: Index
    cores: Index | None
    records: dict[Index, Record]
    """By instance, or only the first if all are alike."""

    def record(self, index: Index) -> Record:
        return self.records.get(index) or next(iter(self.records.values()))

    @property
    def tensor_ports(self) -> list[tuple[Layout, bool]]:
        """Each layout that it uses, and whether it writes it."""
        ports: dict[Port, None] = {}
        for record in self.records.values():
            ports |= dict.fromkeys(record.counts)
        return [(source, puts) for source, puts in ports if isinstance(source, Layout)]


class Node(NamedTuple):
    """One instance of a task."""

    task: Task
    at: Index

    def __str__(self) -> str:
        return indexed(self.task.name, self.at)


class Graph:
    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.tasks: list[Task] = []
        self.chains: list[tuple[Task, ...]] = []

    def tensor(
        self, name: str, shape: int | Sequence[int], dtype: str, *, column_major: bool = False
    ) -> Tensor:
        """The kernel's next buffer argument. A shape of one axis is a single row."""
        if len(self.tensors) == MAX_TENSORS:
            raise InputError(f"a kernel takes at most {MAX_TENSORS} tensors")
        matrix = Matrix.of(f"tensor {name}", shape, dtype)._replace(column_major=column_major)
        self.tensors.append(Tensor(name, matrix, len(self.tensors)))
        return self.tensors[-1]

    def stream(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: str,
        *,
        depth: int = 2,
        grid: int | Sequence[int] = (),
    ) -> Stream:
        """FIFOs of matrices, which buffer `depth` elements at each end.

        `stream[i]` is one of a grid of them. Without an index, a task uses the one at its own.
        """
        what = f"stream {name}"
        sizes(f"the depth of {what}", depth)
        return Stream(
            name, Matrix.of(what, shape, dtype), depth, sizes(f"the grid of {what}", grid)
        )

    def task(
        self,
        grid: int | Sequence[int] = (),
        *,
        cores: int | Sequence[int] | None = None,
        name: str | None = None,
    ) -> Callable[[Callable[[Core], None]], Task]:
        """Decorator: run the function at every point of `grid`, which may exceed the hardware.

        `cores` fixes how many cores share each axis. Otherwise the compiler uses all that it can.
        """
        virtual = sizes("a task's grid", grid)
        physical = None if cores is None else sizes("a task's cores", cores)
        if physical is not None and (
            len(physical) != len(virtual)
            or any(size % count for size, count in zip(virtual, physical, strict=True))
        ):
            raise InputError(f"cores {physical} must divide grid {virtual}, axis by axis")

        def declare(function: Callable[[Core], None]) -> Task:
            task = Task(name or function.__name__, virtual, physical, {})
            for index in indices(virtual):
                core = Core(virtual, index)
                try:
                    function(core)
                except InputError as error:
                    error.args = (f"task {Node(task, index)}: {error}",)
                    raise
                task.records[index] = core.record()
                if not core.used_index:
                    break
            self.tasks.append(task)
            return task

        return declare

    def chain(self, *tasks: Task) -> None:
        """Run these tasks one after another on the same cores, instance by instance."""
        for task in tasks:
            if task not in self.tasks:
                raise InputError("only tasks of this graph can be chained")
            if tasks.count(task) > 1 or any(task in chain for chain in self.chains):
                raise InputError(f"task {task.name} is already in a chain")
            if task.grid != tasks[0].grid:
                raise InputError(f"tasks {tasks[0].name} and {task.name} have different grids")
        if len({task.cores for task in tasks} - {None}) > 1:
            raise InputError("chained tasks ask for different cores")
        if tasks:
            self.chains.append(tasks)
