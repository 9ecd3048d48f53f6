"""Elementwise ops: arithmetic, logic, activations and casts."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from accelemu.umd.onnx import values
from accelemu.umd.onnx.node import Node, Refusal, lowers
from accelemu.umd.onnx.types import BOOL, FLOAT32, FLOATS, INT32, from_onnx
from accelemu.umd.onnx.values import Value, apply, cast, clip, convert, where

_STEPS = {
    "Exp": "exp", "Log": "log", "Sqrt": "sqrt", "Tanh": "tanh", "Erf": "erf", "Sin": "sin",
    "Cos": "cos", "Floor": "floor", "Round": "round", "Equal": "eq", "Less": "lt",
    "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge", "And": "min", "Or": "max",
    "Xor": "ne", "Where": "where",
}  # fmt: skip


def _exp(x: Value) -> Value:
    return apply("exp", x)


def _sigmoid(x: Value) -> Value:
    return 1 / (_exp(-x) + 1)


def _hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return clip(x * alpha + beta, 0, 1)


def _elu(x: Value, alpha: float) -> Value:
    return where(x > 0, x, (_exp(x) - 1) * alpha)


def _remainder(a: Value, b: Value) -> Value:
    """With the sign of `a`, as C has it."""
    size = apply("mod", apply("abs", a), apply("abs", b))
    return where(a < 0, -size, size)


def quotient(a: Value, b: Value) -> Value:
    """Integers are cut toward zero."""
    return a / b if a.dtype in FLOATS else apply("floordiv", a - _remainder(a, b), b)


def _power(a: Value, b: Value) -> Value:
    if b.number in (2, 3):
        return values.broadcast_to(a * a if b.number == 2 else a * a * a, (a + b).shape)
    if a.dtype in FLOATS or b.dtype in FLOATS:
        return convert(apply("pow", convert(a, FLOAT32), convert(b, FLOAT32)), a.dtype)
    return apply("pow", a, b)


_FORMULAS: dict[str, Callable[..., Value]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": quotient,
    "Pow": _power,
    "Neg": lambda x: -x,
    "Abs": lambda x: apply("abs", x),
    "Sum": lambda *xs: functools.reduce(operator.add, xs),
    "Mean": lambda *xs: functools.reduce(operator.add, xs) / len(xs),
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
}
"""Those that can leave an integer type's range, and then wrap."""

_BOUNDED: dict[str, Any] = {
    "Identity": lambda x: x,
    "Max": lambda *xs: functools.reduce(operator.or_, xs),
    "Min": lambda *xs: functools.reduce(operator.and_, xs),
    "Relu": lambda x: apply("max", x, 0),
    "Not": lambda x: apply("eq", x, 0),
    "Ceil": lambda x: -apply("floor", -x),
    "Reciprocal": lambda x: 1 / x,
    "Sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "IsNaN": lambda x: apply("ne", x, x),
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Softplus": lambda x: apply("max", x, 0) + apply("log", _exp(-apply("abs", x)) + 1),
    "Softsign": lambda x: x / (apply("abs", x) + 1),
    "Tan": lambda x: apply("sin", x) / apply("cos", x),
    "Cosh": lambda x: (_exp(x) + _exp(-x)) / 2,
    "Sinh": lambda x: apply("tanh", x) * (_exp(x) + _exp(-x)) / 2,
    "CastLike": lambda x, like: cast(x, like.dtype),
    "com.microsoft.Gelu": lambda x: apply("gelu", x),
    "com.microsoft.BiasGelu": lambda x, bias: apply("gelu", x + bias),
}


@lowers(*_STEPS)
def step(node: Node) -> Value:
    return apply(_STEPS[node.op], *node.given)


@lowers(*_BOUNDED)
def bounded(node: Node) -> Value:
    result: Value = _BOUNDED[node.op](*node.given)
    return result


@lowers(*_FORMULAS)
def arithmetic(node: Node) -> Value:
    dtype = node[0].dtype
    if dtype in FLOATS or dtype.itemsize >= 4:
        return _FORMULAS[node.op](*node.given)
    return cast(_FORMULAS[node.op](*(convert(each, INT32) for each in node.given)), dtype)


@lowers("Mod")
def mod(node: Node) -> Value:
    return _remainder(node[0], node[1]) if node.get("fmod") else apply("mod", node[0], node[1])


@lowers("Cast")
def cast_to(node: Node) -> Value:
    return cast(node[0], from_onnx(node.get("to")))


@lowers("Sigmoid")
def sigmoid(node: Node) -> Value:
    return _sigmoid(node[0])


@lowers("Clip")
def clip_to(node: Node) -> Value:
    x = node[0]
    for at, name, other in ((1, "min", "max"), (2, "max", "min")):
        if (limit := node.optional(at) or node.get(name)) is not None:
            x = apply(other, x, limit)
    return x


@lowers("LeakyRelu")
def leaky_relu(node: Node) -> Value:
    return where(node[0] < 0, node[0] * node.get("alpha", 0.01), node[0])


@lowers("Elu")
def elu(node: Node) -> Value:
    return _elu(node[0], node.get("alpha", 1.0))


@lowers("Selu")
def selu(node: Node) -> Value:
    gamma: float = node.get("gamma", 1.0507009873554805)
    return _elu(node[0], node.get("alpha", 1.6732632423543772)) * gamma


@lowers("HardSigmoid")
def hard_sigmoid(node: Node) -> Value:
    return _hard_sigmoid(node[0], node.get("alpha", 0.2), node.get("beta", 0.5))


@lowers("Shrink")
def shrink(node: Node) -> Value:
    x, bias, limit = convert(node[0], FLOAT32), node.get("bias", 0.0), node.get("lambd", 0.5)
    return convert(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), node[0].dtype)


@lowers("Gelu")
def gelu(node: Node) -> Value:
    exact = node.refuse_unless("approximate", "none", "tanh") == "none"
    return apply("gelu" if exact else "gelu_tanh", node[0])


@lowers("com.microsoft.FastGelu")
def fast_gelu(node: Node) -> Value:
    return apply("gelu_tanh", node[0] + (node.optional(1) or 0))


@lowers("com.microsoft.QuickGelu")
def quick_gelu(node: Node) -> Value:
    return node[0] * _sigmoid(node[0] * node.get("alpha", 1.702))


@lowers("IsInf")
def is_inf(node: Node) -> Value:
    found = values.full(node[0].shape, False, BOOL)
    for name, infinity in (("detect_positive", math.inf), ("detect_negative", -math.inf)):
        if node.get(name, 1):
            found = apply("eq", node[0], infinity) | found
    return found


@lowers("Dropout")
def dropout(node: Node) -> list[Value]:
    if any(node.numbers("training_mode", 2, [False])):
        raise Refusal("in training mode")
    return [node[0], values.full(node[0].shape, 1, BOOL if node.opset >= 10 else node[0].dtype)]
