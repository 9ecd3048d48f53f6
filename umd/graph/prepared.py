"""A graph that is ready to run on one device."""

import weakref
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.umd.device import Device
from accelemu.umd.graph.graph import Graph, HostNode
from accelemu.umd.graph.tensor import Array, Block, Integer, Tensor

_LASTING: weakref.WeakKeyDictionary[Block, Array] = weakref.WeakKeyDictionary()


class PreparedGraph:
    def __init__(self, graph: Graph, device: Device, timing_only: bool) -> None:
        self._graph, self._device, self._timing_only = graph, device, timing_only
        self._memory: dict[Block, Array] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._memory.clear()

    async def run(
        self, inputs: Mapping[str, Any] | None = None, /, **more: Any
    ) -> dict[str, Array]:
        given = {**(inputs or {}), **more}
        for name, wanted in self._graph.inputs.items():
            if name in given and isinstance(wanted, Tensor):
                self._array(wanted)[...] = given[name]
            elif name not in given and not self._timing_only:
                raise InputError(f"input '{name}' is missing")

        def value(each: Any) -> Any:
            if isinstance(each, Integer):
                return given[each.name]
            return self._array(each) if isinstance(each, Tensor) else each

        for node in self._graph.nodes:
            if not isinstance(node, HostNode):
                keywords = {key: value(each) for key, each in node.keywords.items()}
                await node.kernel.run(self._device, *map(value, node.args), **keywords)
            elif not self._timing_only:
                results = node.function(*map(value, node.inputs))
                results = results if isinstance(results, tuple | list) else [results]
                for tensor, result in zip(node.outputs, results, strict=True):
                    self._array(tensor)[...] = result
        return {name: self._array(tensor).copy() for name, tensor in self._graph.outputs.items()}

    async def read(self, state: Tensor) -> Array:
        return self._array(state).copy()

    async def write(self, state: Tensor, values: Any) -> None:
        self._array(state)[...] = values

    def _array(self, tensor: Tensor) -> Array:
        block = tensor.block
        memory = _LASTING if block.lasting else self._memory
        if block not in memory:
            memory[block] = np.zeros(block.size, np.uint8)
            if block.source is not None and not self._timing_only:
                values = block.source() if callable(block.source) else block.source
                memory[block].view(block.dtype)[:] = np.reshape(values, -1)
        return tensor.within(memory[block])


async def prepare(
    graph: Graph, device: Device, *, window: int = 1, timing_only: bool = False
) -> PreparedGraph:
    return PreparedGraph(graph, device, timing_only)
