"""Functions of a tile, for `elementwise` and for the epilogues of products.

They are inlined where they are called. Any kernel that returns a tile can stand in their place.
"""

from typing import Any

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.compiler import tl


@tl.kernel
def relu(x: Any) -> Any:
    return tl.maximum(x, 0)


@tl.kernel
def sigmoid(x: Any) -> Any:
    return 1 / (1 + tl.exp(-x))


@tl.kernel
def silu(x: Any) -> Any:
    return x / (1 + tl.exp(-x))


@tl.kernel
def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))


@tl.kernel
def gelu_tanh(x: Any) -> Any:
    return 0.5 * x * (1 + tl.tanh(0.7978845608028654 * x * (1 + 0.044715 * x * x)))


@tl.kernel
def neg(x: Any) -> Any:
    return -x


@tl.kernel
def add(a: Any, b: Any) -> Any:
    return a + b


@tl.kernel
def sub(a: Any, b: Any) -> Any:
    return a - b


@tl.kernel
def mul(a: Any, b: Any) -> Any:
    return a * b


@tl.kernel
def div(a: Any, b: Any) -> Any:
    return a / b


@tl.kernel
def swiglu(gate: Any, value: Any) -> Any:
    return silu(gate) * value


@tl.kernel
def where(condition: Any, a: Any, b: Any) -> Any:
    return tl.where(condition != 0, a, b)


_OWN_UNARY = {"relu": relu, "sigmoid": sigmoid, "silu": silu, "gelu": gelu, "gelu_tanh": gelu_tanh}
_MATHS = ("exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos", "abs", "floor")
_BY_ARITY: dict[int, dict[str, Any]] = {
    1: _OWN_UNARY | {"neg": neg} | {name: getattr(tl, name) for name in _MATHS},
    2: {"add": add, "sub": sub, "mul": mul, "div": div, "swiglu": swiglu}
    | {"max": tl.maximum, "min": tl.minimum},
    3: {"where": where},
}


def lookup(function: Any, arity: int = 1) -> Any:
    """The function of that name and number of operands. Anything but a name is left as it is."""
    if not isinstance(function, str):
        return function
    known = _BY_ARITY.get(arity, {})
    if function not in known:
        hint = did_you_mean(function, known)
        raise InputError(f"there is no function '{function}' of {arity} operands; {hint}")
    return known[function]
