"""Finds LayerNorm, RMS norm, GELU and attention where an exporter has spelt them out.

Each rule looks back from a value that has just been made, and may give another in its place. What
that bypasses is dropped if nothing else uses it, so a rule need not know who does.
"""

from collections.abc import Iterator

import attrs
import numpy as np

from accelemu.umd.onnx import steps, values
from accelemu.umd.onnx.types import FLOAT32, FLOATS, Array
from accelemu.umd.onnx.values import Label, Value, convert

_PROBES = np.array([-4, -2.5, -1.2, -0.4, 0.3, 0.9, 1.7, 3.1, 11])
_GELU_DEPTH = 9
_HIDDEN = -1e30
"""A float32 score that is added to this or less is lost in it, as if it had been replaced."""
_MAX_HEAD = 256
"""A head's row must fit a tile whole."""


def recognise(value: Value, name: str) -> Value:
    if value.dtype not in FLOATS or value.known:
        return value
    for rule in (_gelu, _norm, _affine, _attention):
        if found := rule(value):
            result, op = found
            for each in values.ordered([result], lambda each: each.label is not None):
                each.label = Label(name, op)
            return result
    return value


def _sides(value: Value, step: str) -> Iterator[tuple[Value, Value]]:
    """Its two inputs, in either order if the step allows."""
    if value.step == step:
        a, b = value.inputs
        yield a, b
        if step in ("add", "mul"):
            yield b, a


def _same(a: Value, b: Value, depth: int = 3) -> bool:
    """Exporters repeat a subexpression, and LayerNorm's mean often comes twice."""
    if a is b or not depth or a.kind in ("input", "constant", "host", "part"):
        return a is b
    alike = (a.kind, a.details, a.dtype, len(a.inputs)) == (
        b.kind,
        b.details,
        b.dtype,
        len(b.inputs),
    )
    return alike and all(_same(*pair, depth - 1) for pair in zip(a.inputs, b.inputs, strict=True))


def _gelu(value: Value) -> tuple[Value, str] | None:
    """Its factors come in any order, so a smooth function of one value is judged by its curve."""
    if value.step not in ("mul", "div"):
        return None
    level, curved = [value], False
    for _ in range(_GELU_DEPTH):
        level = list(dict.fromkeys(i for each in level if each.kind == "map" for i in each.inputs))
        curved = curved or any(each.step in ("erf", "tanh") for each in level)
        for x in level if curved else ():
            if not x.known and x.shape == value.shape and (curve := _curve(value, x)) is not None:
                for step in ("gelu", "gelu_tanh"):
                    wanted = steps.STEPS[step].on_host(_PROBES)
                    if np.allclose(curve, wanted, 0, 1e-4 if value.dtype == FLOAT32 else 2e-4):
                        return values.apply(step, x), "Gelu"
    return None


def _curve(value: Value, x: Value, depth: int = _GELU_DEPTH) -> Array | float | None:
    if value is x:
        return _PROBES
    if not depth or value.step not in ("add", "mul", "div", "erf", "tanh"):
        return value.number
    inputs = [_curve(each, x, depth - 1) for each in value.inputs]
    if any(each is None for each in inputs):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(steps.STEPS[value.step].on_host(*inputs))


def _row_mean(value: Value) -> Value | None:
    """What it is the mean of, along the last axis."""
    mean = value.kind == "reduce" and value.details == ("mean", (value.ndim - 1,))
    return value.inputs[0] if mean else None


def _norm(value: Value) -> tuple[Value, str] | None:
    quotients = list(_sides(value, "div"))
    for top, factor in _sides(value, "mul"):
        quotients += [(top, below) for one, below in _sides(factor, "div") if one.number == 1]
    for top, root in quotients:
        for variance, epsilon in _sides(root.inputs[0], "add") if root.step == "sqrt" else ():
            squares = _row_mean(variance)
            if epsilon.number is None or not squares or top.shape != value.shape:
                continue
            if squares.step == "mul" and all(_same(each, top) for each in squares.inputs):
                for x, mean in _sides(top, "sub"):
                    if (source := _row_mean(mean)) and _same(source, x):
                        return values.norm(x, epsilon.number), "LayerNormalization"
                return values.norm(top, epsilon.number, centred=False), "RMSNormalization"
    return None


def _affine(value: Value) -> tuple[Value, str] | None:
    """A norm takes a scale, and if it is centred then a bias."""
    for step, held in (("mul", 1), ("add", 2)):
        for norm, vector in _sides(value, step):
            if norm.kind != "norm" or len(norm.inputs) != held or norm.shape != value.shape:
                continue
            centred = norm.details[1]
            if vector.shape[-1:] == (vector.size,) == norm.shape[-1:] and (
                centred or step == "mul"
            ):
                inputs = (*norm.inputs, values.reshape(vector, (-1,)))
                whole = attrs.evolve(norm, inputs=inputs, label=None)
                return whole, "LayerNormalization" if centred else "RMSNormalization"
    return None


def _scaled(value: Value) -> tuple[Value, float] | None:
    """What it is a positive multiple of, and the factor."""
    for step in ("mul", "div"):
        for x, factor in _sides(value, step):
            if (factor.number or 0) > 0 and x.shape == value.shape:
                return x, (factor.number or 1) ** (1 if step == "mul" else -1)
    return None


def _keeps_matrices(value: Value) -> bool:
    same_rows = value.kind == "reshape" and value.inputs[0].shape[-2:] == value.shape[-2:]
    return same_rows or (value.step == "convert" and value.inputs[0].dtype in FLOATS)


def _attention(value: Value) -> tuple[Value, str] | None:
    if value.kind != "matmul":
        return None
    weights, v = value.inputs
    zeroes_nan = False
    while _keeps_matrices(weights) or (guarded := _without_nan(weights)):
        zeroes_nan |= not _keeps_matrices(weights)
        weights = weights.inputs[0] if _keeps_matrices(weights) else guarded  # type: ignore[assignment]
    if weights.kind != "softmax" or not (found := _scores(weights.inputs[0], 8)):
        return None
    product, scale, mask = found
    q, keys = product.inputs
    shape = value.inputs[0].shape
    if (
        max(q.shape[-1], v.shape[-1]) > _MAX_HEAD
        or product.shape != shape
        or shape[:-2] != value.shape[:-2]
    ):
        return None
    if scaled := _scaled(q):
        q, scale = scaled[0], scale * scaled[1]
    if scaled := _scaled(keys):
        keys, scale = scaled[0], scale * scaled[1]
    inputs = [q, values.move_axis(keys, -1, -2), convert(v, q.dtype)]
    if mask:
        mask = values.with_rank(mask, len(shape))
        inputs.append(values.broadcast_to(mask, (*mask.shape[:-1], shape[-1])))
    result = values.make("attention", inputs, value.shape, value.dtype, scale)
    if zeroes_nan:
        result = values.where(values.apply("ne", result, result), 0, result)
    return result, "Attention"


def _without_nan(value: Value) -> Value | None:
    """The x of `where(isnan(x), 0, x)`, which PyTorch puts after a softmax for hidden rows."""
    if value.step != "where":
        return None
    test, zero, x = value.inputs
    return x if test.step == "ne" and test.inputs == (x, x) and zero.number == 0 else None


def _scores(value: Value, depth: int) -> tuple[Value, float, Value | None] | None:
    """It as `product * scale + mask`."""
    if value.kind == "matmul":
        return (value, 1.0, None) if value.dtype in FLOATS else None
    if not depth:
        return None
    if (scaled := _scaled(value)) and (found := _scores(scaled[0], depth - 1)):
        product, scale, mask = found
        return product, scale * scaled[1], mask and mask * scaled[1]
    if _keeps_matrices(value) and (found := _scores(value.inputs[0], depth - 1)):
        product, scale, mask = found
        if mask and value.kind == "reshape":
            whole = values.broadcast_to(
                mask,
                (
                    *value.inputs[0].shape[:-2],
                    *values.with_rank(mask, max(mask.ndim, 2)).shape[-2:],
                ),
            )
            mask = values.reshape(whole, (*value.shape[:-2], *whole.shape[-2:]))
        return product, scale, mask
    for scores, addend in (*_sides(value, "add"), *_hidden(value)):
        if scores.shape == value.shape and (found := _scores(scores, depth - 1)):
            product, scale, mask = found
            addend = convert(addend, FLOAT32)
            return product, scale, mask + addend if mask else addend
    return None


def _hidden(value: Value) -> Iterator[tuple[Value, Value]]:
    """A `where` that puts a huge negative number in place of some scores, as an addition."""
    if value.step == "where":
        test, a, b = value.inputs
        if (a.number or 0) <= _HIDDEN:
            yield b, values.where(test, a.number or 0, 0)
        if (b.number or 0) <= _HIDDEN:
            yield a, values.where(test, 0, b.number or 0)
