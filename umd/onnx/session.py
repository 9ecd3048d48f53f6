"""A model on a device. It is compiled for the shapes of each run, and kept while they stay."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, Self

import attrs
import numpy as np

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.device import Device
from accelemu.umd.graph import PreparedGraph
from accelemu.umd.onnx import feeds, reference, values
from accelemu.umd.onnx.emitter import Emitter
from accelemu.umd.onnx.importer import Importer, Stage
from accelemu.umd.onnx.model import Model
from accelemu.umd.onnx.room import check_room
from accelemu.umd.onnx.types import BFLOAT16, FLOAT16, FLOAT32, Array, Shape, stored
from accelemu.umd.onnx.values import Label, Value
from accelemu.umd.ops.strided import Strided

PRECISIONS = {"fp16": FLOAT16, "bf16": BFLOAT16, "fp32": FLOAT32}


class Difference(NamedTuple):
    """Between a tensor on the device and the reference evaluator's."""

    tensor: str
    layer: str
    op: str
    error: float


class _Tap(NamedTuple):
    output: str
    place: Strided
    label: Label


@attrs.frozen
class _Compiled:
    shapes: dict[str, Shape]
    stage: Stage
    graph: PreparedGraph
    inputs: tuple[str, ...]
    taps: Mapping[str, _Tap]

    def suits(self, arrays: Mapping[str, Array], unknown: Collection[str]) -> bool:
        return self.shapes == _shapes(arrays) and all(
            name not in unknown and np.array_equal(arrays[name], array)
            for name, array in self.stage.consulted.items()
        )


@attrs.define(eq=False)
class Session:
    """Close it when you are done, or use `async with`."""

    model: Model
    device: Device
    precision: str = attrs.field(default="fp16", kw_only=True)
    """What the operands of float32 products are rounded to."""
    host_fallback: bool = attrs.field(default=False, kw_only=True)
    timing_only: bool = attrs.field(default=False, kw_only=True)
    keep_layers: bool = attrs.field(default=False, kw_only=True)
    """Whether each run also reads back every layer's result, for `differences`."""
    progress: Callable[[Collection[Any], str], Iterable[Any]] = attrs.field(
        default=lambda items, _: items, kw_only=True
    )
    inputs: dict[str, Array] = attrs.field(factory=dict, init=False)
    """Those of the last run."""
    _compiled: list[_Compiled] = attrs.field(factory=list, init=False)
    _layers: dict[str, tuple[Array, Label]] = attrs.field(factory=dict, init=False)

    def __attrs_post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            hint = did_you_mean(self.precision, PRECISIONS)
            raise InputError(f"there is no precision '{self.precision}'; {hint}")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._forget(0)

    @property
    def folded(self) -> int:
        """How many nodes were worked out at compile time, from constants and shapes."""
        return sum(each.stage.folded for each in self._compiled)

    async def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        sizes: feeds.Sizes | None = None,
        random: np.random.Generator | None = None,
    ) -> dict[str, Array]:
        """The model's outputs. Inputs that are left out are drawn from `random`."""
        model, given = self.model, inputs or {}
        arrays = feeds.arrays_for(model, given, sizes or {})
        unknown = [name for name in model.inputs if name not in given]
        if unknown and random is None and not self.timing_only:
            missing = ", ".join(f"'{name}' ({model.inputs[name]})" for name in unknown)
            raise InputError(f"{model.name} also needs input {missing}")
        constants = {name: values.constant(array) for name, array in model.weights.items()}
        position = start = 0
        self._layers.clear()
        while not position or start < len(model.nodes):
            compiled = await self._stage(position, start, arrays, unknown, constants)
            stage = compiled.stage
            for name, limit in stage.limits.items():
                if name in given:
                    feeds.check_indices(name, arrays[name], limit)
            if not position:
                if random and not self.timing_only:
                    arrays |= {
                        n: feeds.invent(n, arrays[n], stage.limits.get(n), random) for n in unknown
                    }
                self.inputs = dict(arrays)
            results = await self._execute(compiled, arrays, unknown)
            unknown += results if self.timing_only else ()
            constants = {name: value for name, value in stage.results.items() if value.known}
            arrays = {name: arrays[name] for name in stage.results if name in arrays} | results
            position, start = position + 1, stage.end
        check_room("the outputs", sum(c.size * c.dtype.itemsize for c in constants.values()))
        arrays |= {name: np.array(value.array) for name, value in constants.items()}
        return {name: arrays[name] for name in model.outputs}

    def differences(self) -> list[Difference]:
        """For each tensor of the last run that reached memory, in the model's order."""
        if self.timing_only or not self.keep_layers:
            raise InputError("comparing layers needs keep_layers, and a run that computes values")
        return [
            Difference(name, *layer[1], reference.difference(layer[0], expected))
            for name, expected in reference.trace(self.model, self.inputs)
            if (layer := self._layers.get(name))
        ]

    async def _stage(
        self,
        position: int,
        start: int,
        arrays: Mapping[str, Array],
        unknown: Collection[str],
        constants: Mapping[str, Value],
    ) -> _Compiled:
        if position < len(self._compiled) and self._compiled[position].suits(arrays, unknown):
            return self._compiled[position]
        await self._forget(position)
        stage = Importer(self.model, arrays, unknown, self.host_fallback).stage(start, constants)
        computed = {n: v for n, v in stage.results.items() if not v.known and n not in arrays}
        emitter = Emitter(self.model.name, computed, PRECISIONS[self.precision], self.model.opsets)
        graph, taps = emitter.graph, {}
        for name, value in stage.named.items() if self.keep_layers else ():
            if value in emitter.labels:
                place = emitter.places[value]
                graph.output(f"\0{name}", place.base)
                taps[name] = _Tap(f"\0{name}", place, emitter.labels[value])
        prepared = await graph.prepare(
            self.device, timing_only=self.timing_only, progress=self.progress
        )
        self._compiled.append(
            _Compiled(_shapes(arrays), stage, prepared, tuple(graph.inputs), taps)
        )
        return self._compiled[position]

    async def _execute(
        self, compiled: _Compiled, arrays: Mapping[str, Array], unknown: Collection[str]
    ) -> dict[str, Array]:
        wanted = (name for name in compiled.inputs if not (self.timing_only and name in unknown))
        outputs = await compiled.graph.run({n: stored(f"input '{n}'", arrays[n]) for n in wanted})
        for name, (output, place, label) in compiled.taps.items():
            flat = outputs.pop(output).reshape(-1)[place.offset :]
            steps = [step * flat.itemsize for step in place.strides]
            self._layers[name] = (
                np.ndarray(place.shape, flat.dtype, flat.view(np.uint8), 0, steps),
                label,
            )
        return {
            n: array.astype(compiled.stage.results[n].dtype, copy=False)
            for n, array in outputs.items()
        }

    async def _forget(self, position: int) -> None:
        while len(self._compiled) > position:
            await self._compiled.pop().graph.close()


def _shapes(arrays: Mapping[str, Array]) -> dict[str, Shape]:
    return {name: array.shape for name, array in arrays.items()}
