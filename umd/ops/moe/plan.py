"""The host's side: which rows each expert gets, and the lists of tasks that follow from that.

A *slot* is one token's place among the rows of one expert. Each expert's slots are padded to whole
fractals and cut into row tiles, and a tile has an event counter for each stage that it passes.
"""

import enum
from collections.abc import Collection
from typing import NamedTuple

import attrs
import numpy as np

from accelemu.uapi.cmd.ascend import FRACTAL
from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import Array

CUBE_ROWS, CUBE_COLUMNS = 128, 256
VECTOR_ROWS = FRACTAL

_ALL_DOWN, _DONE = 0, 1
"""The events that are not a row tile's."""


class Stage(enum.IntEnum):
    DISPATCH = 0
    UP = 1
    SWIGLU = 2
    DOWN = 3
    COMBINE = 4


class Task(NamedTuple):
    """An entry of a list, as 32-bit words. It starts once event `wait` has reached `threshold`."""

    stage: int
    wait: int
    threshold: int
    trigger: int
    row: int
    rows: int
    column: int = 0
    expert: int = 0


@attrs.frozen(eq=False)
class Layer:
    """SwiGLU experts, and the router's choices for one batch of tokens."""

    w_up: Array
    """[expert, hidden, 2 x intermediate]: the gate's columns, and then the value's."""
    w_down: Array
    """[expert, intermediate, hidden]."""
    choices: Array
    """[token, top k]: the experts of each token."""
    weights: Array
    """[token, top k]: their shares of its result."""

    def __attrs_post_init__(self) -> None:
        if self.hidden % FRACTAL or self.intermediate % FRACTAL:
            raise InputError(
                f"hidden ({self.hidden}) and intermediate ({self.intermediate}) must be multiples "
                f"of {FRACTAL}"
            )

    @property
    def hidden(self) -> int:
        return int(self.w_down.shape[2])

    @property
    def intermediate(self) -> int:
        return int(self.w_down.shape[1])


@attrs.frozen(eq=False)
class Plan:
    tasks: list[Task]
    """Each comes after all that it waits for, so workers that keep this order cannot deadlock."""
    events: int
    tokens: Array
    """For each slot."""
    slots: Array
    """[token, top k]."""
    gates: Array
    """[combining task, top k, its token]: the weights, in whole blocks."""

    def lists(self, stages: Collection[Stage]) -> list[Array]:
        """The cube list and the vector list of one launch. A first entry gives the length."""
        tasks = [task for task in self.tasks if task.stage in stages]
        tasks = [t if t.stage - 1 in stages else t._replace(threshold=0) for t in tasks]
        cube = [task for task in tasks if task.stage in (Stage.UP, Stage.DOWN)]
        vector = [task for task in tasks if task.stage not in (Stage.UP, Stage.DOWN)]
        width = len(Task._fields)
        return [np.array([[len(each)] * width, *each], np.int32) for each in (cube, vector)]


def plan_tasks(layer: Layer) -> Plan:
    count, top_k = layer.choices.shape
    slots = np.zeros((count, top_k), np.int32)
    tokens: list[int] = []
    tasks: list[Task] = []
    event = _DONE + 1
    for expert in range(len(layer.w_up)):
        chosen, first = np.nonzero(layer.choices == expert), len(tokens)
        slots[chosen] = first + np.arange(len(chosen[0]))
        tokens += [*chosen[0], *[0] * (-len(chosen[0]) % FRACTAL)]
        for row in range(first, len(tokens), CUBE_ROWS):
            tasks += _tile_tasks(layer, expert, row, min(CUBE_ROWS, len(tokens) - row), event)
            event += 3
    downs = sum(task.stage == Stage.DOWN for task in tasks)
    tasks += [
        Task(Stage.COMBINE, _ALL_DOWN, downs, _DONE, row, min(VECTOR_ROWS, count - row))
        for row in range(0, count, VECTOR_ROWS)
    ]
    gates = np.pad(layer.weights.astype(np.float32), [(0, -count % VECTOR_ROWS), (0, 0)])
    gates = gates.reshape(-1, VECTOR_ROWS, top_k).swapaxes(1, 2)
    tasks.sort(key=lambda task: task.stage)
    return Plan(tasks, event, np.array(tokens, np.int32), slots, gates)


def _tile_tasks(layer: Layer, expert: int, row: int, rows: int, event: int) -> list[Task]:
    dispatched, widened, gated = range(event, event + 3)
    pieces = range(row, row + rows, VECTOR_ROWS)
    ups = range(0, 2 * layer.intermediate, CUBE_COLUMNS)
    downs = range(0, layer.hidden, CUBE_COLUMNS)
    return [
        *(Task(Stage.DISPATCH, 0, 0, dispatched, at, VECTOR_ROWS) for at in pieces),
        *(Task(Stage.UP, dispatched, len(pieces), widened, row, rows, at, expert) for at in ups),
        *(Task(Stage.SWIGLU, widened, len(ups), gated, at, VECTOR_ROWS) for at in pieces),
        *(Task(Stage.DOWN, gated, len(pieces), _ALL_DOWN, row, rows, at, expert) for at in downs),
    ]
