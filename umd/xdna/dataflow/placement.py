"""From the virtual grid to cores, by Dato's two moves.

To *bundle* is to give each core a block of a task's instances, which it runs one after another, in
rounds. To *chain* is to let several tasks take turns on the same cores within each round. A block
of neighbours keeps a pipeline's streams inside one core, where dealing would close a cycle.
"""

import itertools
import math
from collections.abc import Iterator

import attrs

from accelemu.uapi.cmd.aie import CORE_ROWS, FIRST_CORE_ROW, Place
from accelemu.umd.xdna.dataflow.data import Index
from accelemu.umd.xdna.dataflow.graph import Graph, Node, Task, indices
from accelemu.umd.xdna.dataflow.resources import DoesNotFit


@attrs.frozen(eq=False)
class Group:
    """Chained tasks, or a single one, on a grid of cores."""

    tasks: tuple[Task, ...]
    cores: Index
    first_core: int

    def __str__(self) -> str:
        return " and ".join(task.name for task in self.tasks)

    @property
    def rounds(self) -> Index:
        """The block of instances that each core runs."""
        grid = self.tasks[0].grid
        return tuple(size // count for size, count in zip(grid, self.cores, strict=True))

    def place(self, core: Index) -> Place:
        """Cores fill the columns in turn, with the grid's first axis running down them."""
        number = self.first_core
        number += sum(at * math.prod(self.cores[:axis]) for axis, at in enumerate(core))
        return Place(number // CORE_ROWS, FIRST_CORE_ROW + number % CORE_ROWS)

    def locate(self, node: Node) -> tuple[Place, Index]:
        """Its core, and a key that sorts the nodes of that core in the order that they run."""
        parts = [divmod(at, size) for at, size in zip(node.at, self.rounds, strict=True)]
        turn = (*(within for _, within in parts), self.tasks.index(node.task))
        return self.place(tuple(core for core, _ in parts)), turn

    def instances(self, core: Index) -> Iterator[Index]:
        blocks = zip(core, self.rounds, strict=True)
        return itertools.product(*(range(at * size, (at + 1) * size) for at, size in blocks))

    def all_cores(self) -> Iterator[Index]:
        return indices(self.cores)


def placements(graph: Graph, cores: int) -> Iterator[list[Group]]:
    """Ways to put the graph on at most so many cores, from the most parallel down."""
    chains = _chains(graph, cores)
    options = [_core_grids(chain, cores) for chain in chains]
    if (least := sum(math.prod(grids[-1]) for grids in options)) > cores:
        raise DoesNotFit(f"the tasks need at least {least} cores, and the partition has {cores}")
    while True:
        counts = [math.prod(grids[0]) for grids in options]
        if sum(counts) <= cores:
            firsts = itertools.accumulate(counts, initial=0)
            yield list(map(Group, chains, [grids[0] for grids in options], firsts))
        shrinkable = [grids for grids in options if len(grids) > 1]
        if not shrinkable:
            return
        del max(shrinkable, key=lambda grids: math.prod(grids[0]))[0]


def _chains(graph: Graph, cores: int) -> list[tuple[Task, ...]]:
    """The user's chains, and as many more between neighbouring tasks as it takes to fit."""
    chain_of = {task: chain for chain in graph.chains for task in chain}
    chains = list(dict.fromkeys(chain_of.get(task, (task,)) for task in graph.tasks))
    while len(chains) > cores:
        pairs = [
            (len(first) + len(second), at)
            for at, (first, second) in enumerate(itertools.pairwise(chains))
            if first[0].grid == second[0].grid
            and len({task.cores for task in first + second} - {None}) < 2
        ]
        if not pairs:
            break
        at = min(pairs)[1]
        chains[at : at + 2] = [chains[at] + chains[at + 1]]
    return chains


def _core_grids(chain: tuple[Task, ...], cores: int) -> list[Index]:
    """Those that divide its grid: by most cores, and then by least traffic from DRAM."""
    for task in chain:
        if task.cores is not None:
            return [task.cores]
    grid = chain[0].grid
    layouts = [layout for task in chain for layout, _ in task.tensor_ports]

    def traffic(counts: Index) -> int:
        rounds = list(enumerate(Group(chain, counts, 0).rounds))
        return sum(
            layout.tensor.matrix.size
            * math.prod(size for axis, size in rounds if axis not in layout.shard)
            for layout in layouts
        )

    divisors = [[count for count in range(1, cores + 1) if size % count == 0] for size in grid]
    grids = [counts for counts in itertools.product(*divisors) if math.prod(counts) <= cores]
    return sorted(grids, key=lambda counts: (-math.prod(counts), traffic(counts)))
