"""A model on a device. It is compiled for the shapes of each run, and kept while they stay."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Self

import attrs
import numpy as np

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.device import Device
from accelemu.umd.graph import PreparedGraph
from accelemu.umd.onnx import feeds, reference, values
from accelemu.umd.onnx.comparison import Difference, Tap, difference, tap
from accelemu.umd.onnx.emitter import Emitter
from accelemu.umd.onnx.importer import Importer, Stage
from accelemu.umd.onnx.model import Model
from accelemu.umd.onnx.room import check_room
from accelemu.umd.onnx.types import BFLOAT16, FLOAT16, FLOAT32, Array, stored
from accelemu.umd.onnx.values import Label, Value

PRECISIONS = {"fp16": FLOAT16, "bf16": BFLOAT16, "fp32": FLOAT32}


@attrs.frozen
class _Compiled:
    stage: Stage
    graph: PreparedGraph
    inputs: tuple[str, ...]
    taps: Mapping[str, Tap]
    layers: tuple[str, ...]


@attrs.define(eq=False)
class Session:
    """Close it when you are done, or use `async with`."""

    model: Model
    device: Device
    precision: str = attrs.field(default="", kw_only=True)
    """What the operands of float32 products are rounded to. By default fp16, but not in a
    quantised model, where that would tip values to other levels."""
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
        self.precision = self.precision or ("fp32" if self.model.quantised else "fp16")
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

    @property
    def layers(self) -> list[str]:
        """Their names, in the order in which the device is given them."""
        return list(dict.fromkeys(name for each in self._compiled for name in each.layers))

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
                unknown = self._invent(arrays, unknown, stage, random)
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
            Difference(name, *layer[1], difference(layer[0], expected))
            for name, expected in reference.trace(self.model, self.inputs)
            if (layer := self._layers.get(name))
        ]

    def _invent(
        self,
        arrays: dict[str, Array],
        names: list[str],
        stage: Stage,
        random: np.random.Generator | None,
    ) -> list[str]:
        """Fills in the inputs that were left out, and returns those that still have no values.

        Indices decide what is cached, so a run that is only timed draws the same ones.
        """
        for name, own in zip(names, random.spawn(len(names)) if random else (), strict=False):
            if name in stage.limits or not self.timing_only:
                arrays[name] = feeds.invent(name, arrays[name], stage.limits.get(name), own)
        self.inputs = dict(arrays)
        return [name for name in names if self.timing_only and name not in stage.limits]

    async def _stage(
        self,
        position: int,
        start: int,
        arrays: Mapping[str, Array],
        unknown: Collection[str],
        constants: Mapping[str, Value],
    ) -> _Compiled:
        if position < len(self._compiled) and self._compiled[position].stage.suits(arrays, unknown):
            return self._compiled[position]
        await self._forget(position)
        if not (position or self.timing_only):  # Even in 16 bits, before any of them is read.
            check_room(self.model.name, self.model.weight_bytes // 2)
        stage = Importer(self.model, arrays, unknown, self.host_fallback).stage(start, constants)
        if stage.awaited and stage.awaited.kind == "input":
            (name,) = stage.awaited.details
            how = "give that input" if name in self.model.inputs else "a timing-only run has none"
            raise InputError(f"a shape or a branch depends on the values of '{name}', so {how}")
        computed = {n: v for n, v in stage.results.items() if not v.known and n not in arrays}
        emitter = Emitter(
            self.model, computed, self.device, PRECISIONS[self.precision], self.timing_only
        )
        graph, taps = emitter.graph, tap(emitter, stage.named if self.keep_layers else {})
        prepared = await graph.prepare(
            self.device, timing_only=self.timing_only, progress=self.progress
        )
        layers = tuple(node.name for node in graph.nodes)
        self._compiled.append(_Compiled(stage, prepared, tuple(graph.inputs), taps, layers))
        return self._compiled[position]

    async def _execute(
        self, compiled: _Compiled, arrays: Mapping[str, Array], unknown: Collection[str]
    ) -> dict[str, Array]:
        wanted = (name for name in compiled.inputs if name not in unknown)
        outputs = await compiled.graph.run({n: stored(f"input '{n}'", arrays[n]) for n in wanted})
        self._layers |= {n: (each.read(outputs), each.label) for n, each in compiled.taps.items()}
        return {
            n: array.astype(compiled.stage.results[n].dtype, copy=False)
            for n, array in outputs.items()
            if n in compiled.stage.results
        }

    async def _forget(self, position: int) -> None:
        while len(self._compiled) > position:
            await self._compiled.pop().graph.close()
