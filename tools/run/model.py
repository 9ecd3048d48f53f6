"""An ONNX model as what `run` is pointed at: its `-p` options, and its report."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from accelemu.tools.run.parameters import bind_parameters, parameters_of, require_positive
from accelemu.tools.run.report import times
from accelemu.tools.run.request import Outcome, Request
from accelemu.tools.text import printable, progress, table
from accelemu.tools.trace.layers import LayerProfile, layer_documents, layer_rows, layer_table
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.onnx import Model, Session, feeds, load
from accelemu.umd.onnx.comparison import Difference
from accelemu.umd.onnx.types import FLOATS, Array, describe

TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2, "bf16": 5e-2}
"""Of a layer's relative error. Rounding adds up over the layers before it."""
_QUANTISED_TOLERANCE = 0.1
"""A value on the edge of two levels may take either, and that spreads."""


class ModelRun:
    """Loads the model and checks every name, before a machine is booted."""

    def __init__(
        self,
        target: str,
        parameters: Mapping[str, str],
        inputs: Collection[str],
        outputs: Collection[str],
    ) -> None:
        self._model = model = load(target)
        for flag, given, known in (
            ("--in", inputs, model.inputs),
            ("--out", outputs, model.outputs),
        ):
            for name in given:
                if name not in known:
                    kind, names = flag[2:] + "put", ", ".join(known) or "none"
                    raise InputError(f"{flag} {name}: {target} has no such {kind}; it has {names}")
        options, sized = parameters_of(self._run), [*feeds.axis_names(model), *model.inputs]
        for key in parameters:
            if key not in (keys := [*options, *sized]):
                hint = did_you_mean(key, keys)
                raise InputError(f"-p {key}: {target} has no such option, axis or input; {hint}")
        self._sizes = {
            key: _size(key, text) for key, text in parameters.items() if key not in options
        }
        texts = {key: text for key, text in parameters.items() if key in options}
        self._options = bind_parameters(self._run, texts, target)

    async def __call__(self, request: Request) -> Outcome:
        return await self._run(request, **self._options)

    async def _run(
        self,
        request: Request,
        precision: str = "",
        fallback: str = "none",
        compare: bool = False,
        tolerance: float | None = None,
        layers: int = 100,
    ) -> Outcome:
        require_positive(layers=layers)
        if fallback not in ("none", "host"):
            raise InputError(f"-p fallback={fallback}: expected none or host")
        if tolerance is not None and not (compare and 0 <= tolerance < math.inf):
            raise InputError("-p tolerance: it is for -p compare=true, and must not be negative")
        if compare and request.timing_only:
            raise InputError("-p compare needs values, which --timing-only does not compute")
        model = self._model
        session = Session(
            model,
            await request.machine.open_device(),
            precision=precision,
            host_fallback=fallback == "host",
            timing_only=request.timing_only,
            keep_layers=compare,
            progress=progress,
        )
        precision, random = session.precision, None if request.inputs else request.random
        async with session:
            with LayerProfile.attached(request.machine) as profile:
                outputs = await session.run(request.inputs, sizes=self._sizes, random=random)
            order, folded = {name: at for at, name in enumerate(session.layers)}, session.folded
        found = sorted(profile.layers(), key=lambda layer: order[layer.name])
        hosted = sum(layer.bound == "host" for layer in found)
        facts = [
            *(
                ("input", f"{n}  {_form(a)}{_origin(n, request)}")
                for n, a in session.inputs.items()
            ),
            *(("output", f"{name}  {_form(array)}") for name, array in outputs.items()),
            (
                "nodes",
                f"{len(model.nodes):,}: {folded:,} folded, and the rest in {len(found):,} layers"
                + f", {hosted:,} on the host" * bool(hosted),
            ),
            ("precision", f"float32 products take {precision} operands"),
        ]
        warnings = [] if request.timing_only else _overflows(outputs, precision)
        details: dict[str, Any] = {
            "precision": precision,
            "inputs": _documents(session.inputs),
            "outputs": _documents(outputs),
            "host_layers": hosted,
            "warnings": warnings,
        }
        verified, note = None, ""
        if compare:
            limit = _usual_tolerance(model, precision) if tolerance is None else tolerance
            differences = session.differences()
            first = next((each for each in differences if each.error > limit), None)
            verified, note = first is None, _verdict(differences, first, limit)
            errors = {each.layer: _finite(each.error) for each in differences}
            found = [
                attrs.evolve(each, extra={"error": errors.get(each.name, "")}) for each in found
            ]
            details["first_departure"] = first and first._asdict() | {"error": _finite(first.error)}
        parts = (
            table((), facts),
            layer_table(found, layers) if found else "",
            times(request.activity),
            table((), [("warning", each) for each in warnings]),
        )
        text, details["layers"] = "\n\n".join(filter(None, parts)), layer_documents(found)
        return Outcome(verified, outputs, details, note, lambda _: text, layer_rows(found))


def _size(key: str, text: str) -> int | tuple[int, ...]:
    if not re.fullmatch(r"\d{1,18}([x,]\d{1,18})*", text):
        raise InputError(
            f"-p {key}={text}: expected a length, or for an input a shape such as 1x128"
        )
    sides = tuple(map(int, re.split("[x,]", text)))
    return sides if len(sides) > 1 else sides[0]


def _form(array: Array) -> str:
    return describe(array.dtype, array.shape)


def _origin(name: str, request: Request) -> str:
    return "" if name in request.inputs or request.timing_only else ", seeded"


def _documents(arrays: Mapping[str, Array]) -> list[dict[str, Any]]:
    return [{"name": n, "dtype": a.dtype.name, "shape": list(a.shape)} for n, a in arrays.items()]


def _overflows(outputs: Mapping[str, Array], precision: str) -> list[str]:
    return [
        f"'{name}' has infinities or NaNs; if fp16 overflowed, -p precision=fp32 will not"
        for name, array in outputs.items()
        if precision == "fp16" and array.dtype in FLOATS and not np.isfinite(array).all()
    ]


def _usual_tolerance(model: Model, precision: str) -> float:
    if model.quantised:
        return _QUANTISED_TOLERANCE
    held = {each.dtype.name for each in model.inputs.values()}
    held |= {array.dtype.name for array in model.weights.values()}
    narrow = [name for name, dtype in (("fp16", "float16"), ("bf16", "bfloat16")) if dtype in held]
    return max(TOLERANCES[each] for each in (precision, *narrow))


def _finite(error: float) -> float | str:
    """JSON has no infinity."""
    return error if math.isfinite(error) else "inf"


def _verdict(differences: Sequence[Difference], first: Difference | None, limit: float) -> str:
    if first is None:
        worst = max((each.error for each in differences), default=0)
        return f"all layers are within {worst:.2g} of ONNX's reference evaluator (limit {limit:g})"
    return printable(
        f"layer '{first.layer}' ({first.op}) is the first to depart from ONNX's reference "
        f"evaluator: '{first.tensor}' is off by {first.error:.2g} (limit {limit:g})"
    )
