"""The primitives that ONNX's ops are lowered to: an immutable graph of values with known shapes.

A primitive of constants is a constant. Views move nothing, `map` is one elementwise step, and each
of the rest is an op of the library. Which of them share a kernel is decided later, in `fusion`.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from accelemu.umd.onnx import steps
from accelemu.umd.onnx.room import check_room
from accelemu.umd.onnx.types import (
    BOOL,
    FLOAT32,
    FLOATS,
    INT32,
    Array,
    DType,
    Shape,
    compact,
)

Term: TypeAlias = "Value | float"
VIEWS = ("transpose", "reshape", "broadcast_to", "narrow", "windows")
"""Each is the method of `Strided` that its `details` are the arguments of."""


class Label(NamedTuple):
    """The node that a value came from."""

    name: str
    op: str


class Quantised(NamedTuple):
    """`(integers - zero) * scale`. The scale and the zero point broadcast."""

    integers: "Value"
    scale: "Value"
    zero: "Value"


def _binary(step: str, *, reflected: bool = False) -> Callable[["Value", Term], "Value"]:
    return lambda a, b: apply(step, b, a) if reflected else apply(step, a, b)


@attrs.define(eq=False, repr=False, slots=False)
class Value:
    kind: str
    inputs: tuple["Value", ...]
    shape: Shape
    dtype: DType
    details: tuple[Any, ...] = ()
    label: Label | None = None
    quantised: Quantised | None = None
    """The same numbers as integers, for a product to use in its place."""

    @property
    def known(self) -> bool:
        return self.kind == "constant"

    @functools.cached_property
    def array(self) -> Array:
        """Of a constant. Dequantised weights are worked out only if this is asked for."""
        return np.asarray(self.details[0]())

    @property
    def number(self) -> float | None:
        """Of a constant that is one number throughout."""
        if not self.known or self.quantised or compact(self.array).size != 1:
            return None
        first = self.array.flat[0]
        return int(first) if self.dtype.kind in "iub" else float(first)

    @property
    def step(self) -> str:
        """Which elementwise step it is, or else its kind."""
        return str(self.details[0]) if self.kind == "map" else self.kind

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("lt", "le", "gt", "ge"))
    __and__, __or__ = _binary("min"), _binary("max")

    def __neg__(self) -> "Value":
        return self * -1


def make(
    kind: str, inputs: Iterable[Value], shape: Iterable[int], dtype: DType, *details: Any
) -> Value:
    sides = tuple(map(int, shape))
    if min(sides, default=0) < 0:
        raise ValueError(f"its result would have shape {sides}")
    return (
        full(sides, 0, dtype) if 0 in sides else Value(kind, tuple(inputs), sides, dtype, details)
    )


def constant(values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Value:
    array = np.asarray(values, dtype)
    return Value("constant", (), array.shape, array.dtype, (lambda: array,))


def full(shape: Sequence[int], number: Any, dtype: DType) -> Value:
    return constant(np.broadcast_to(np.asarray(number).astype(dtype), shape))


def ordered(
    roots: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False
) -> Iterator[Value]:
    """Each value that the roots need, after its inputs. It does not look behind a `stop`."""
    seen, stack = set(), [(root, False) for root in reversed(list(roots))]
    while stack:
        value, ready = stack.pop()
        if ready:
            yield value
        elif value not in seen and not stop(value):
            seen.add(value)
            stack += [(value, True), *((each, False) for each in reversed(value.inputs))]


def axis_in(rank: int, axis: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is not one of {rank} axes")
    return int(axis % rank)


# Elementwise steps.

_NEUTRAL: Mapping[str, float] = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


def apply(step: str, *terms: Term, dtype: DType | None = None) -> Value:
    """One of `steps.STEPS`. The result has by default the type of its first value."""
    own = next(each.dtype for each in terms[step == "where" :] if isinstance(each, Value))
    plain = FLOAT32 if own in FLOATS else INT32
    inputs = [each if isinstance(each, Value) else constant(each, plain) for each in terms]
    shape = np.broadcast_shapes(*(each.shape for each in inputs))
    dtype = dtype or (BOOL if step in steps.COMPARISONS else own)
    if all(each.known for each in inputs):
        arrays = [compact(each.array) for each in inputs]
        check_room("a constant", math.prod(np.broadcast_shapes(*(a.shape for a in arrays))) * 8)
        with np.errstate(all="ignore"):
            result = np.asarray(steps.STEPS[step].on_host(*arrays)).astype(dtype)
        return constant(np.broadcast_to(result, shape))
    if step == "where" and (chosen := inputs[0].number) is not None:
        return broadcast_to(convert(inputs[1 if chosen else 2], dtype), shape)
    if step in _NEUTRAL and inputs[1].number == _NEUTRAL[step] and inputs[0].dtype == dtype:
        return broadcast_to(inputs[0], shape)
    return make("map", inputs, shape, dtype, step)


def where(condition: Value, a: Term, b: Term) -> Value:
    first = a if isinstance(a, Value) or isinstance(b, Value) else constant(a, FLOAT32)
    return apply("where", condition, first, b)


def clip(x: Value, low: Term, high: Term) -> Value:
    return apply("min", apply("max", x, low), high)


def convert(x: Value, dtype: DType) -> Value:
    """As the device converts: floats are cut toward zero, and integers saturate."""
    return x if x.dtype == dtype else apply("convert", x, dtype=dtype)


def cast(x: Value, dtype: DType) -> Value:
    """As ONNX converts: integers wrap, and all but zero is true."""
    if dtype == BOOL != x.dtype:
        return apply("ne", x, 0)
    if x.dtype.kind in "iu" and dtype.kind in "iu" and dtype.itemsize < 4:
        low, span = int(np.iinfo(dtype).min), 256**dtype.itemsize
        if not np.can_cast(x.dtype, dtype):
            x = apply("mod", convert(x, INT32) - low, span) + low
    return convert(x, dtype)


# Views.


def transpose(x: Value, order: Sequence[int]) -> Value:
    order = [axis_in(x.ndim, axis) for axis in order]
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"{order} is not an order of {x.ndim} axes")
    if order == sorted(order):
        return x
    if x.quantised:
        parts = (transpose(with_rank(each, x.ndim), order) for each in x.quantised)
        return dequantise(Quantised(*parts), x.dtype)
    if x.known:
        return constant(x.array.transpose(order))
    return make("transpose", [x], (x.shape[axis] for axis in order), x.dtype, tuple(order))


def move_axis(x: Value, source: int, target: int) -> Value:
    order = list(range(x.ndim))
    order.insert(axis_in(x.ndim, target), order.pop(axis_in(x.ndim, source)))
    return transpose(x, order)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """One side may be -1."""
    try:
        sides = np.broadcast_to(False, x.shape).reshape(shape).shape
    except ValueError:
        raise ValueError(f"shape {list(x.shape)} cannot become {list(shape)}") from None
    if sides == x.shape:
        return x
    if x.known:
        if compact(x.array).size > 1:
            check_room("a constant", x.array.nbytes)
        return constant(x.array.reshape(sides))
    result = make("reshape", x.inputs if x.kind == "reshape" else [x], sides, x.dtype, sides)
    if x.quantised and x.quantised.scale.size == x.quantised.zero.size == 1:
        integers, scale, zero = x.quantised
        result.quantised = Quantised(
            reshape(integers, sides), reshape(scale, ()), reshape(zero, ())
        )
    return result


def with_rank(x: Value, rank: int) -> Value:
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one of `rank` axes."""
    return reshape(x, (-1,) + (1,) * (rank - 1 - axis_in(rank, axis)))


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    if np.broadcast_shapes(x.shape, tuple(shape)) != tuple(shape):
        raise ValueError(f"shape {list(x.shape)} does not broadcast to {list(shape)}")
    if x.shape == tuple(shape):
        return x
    if x.known:
        return constant(np.broadcast_to(x.array, shape))
    return make("broadcast_to", [x], shape, x.dtype, tuple(shape))


def narrow(x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    if count and not 0 <= start <= start + (count - 1) * step < x.shape[axis]:
        raise ValueError(f"axis {axis} of {list(x.shape)} has no {count} positions from {start}")
    if count == x.shape[axis]:
        return x
    if x.known:
        return constant(
            x.array[(slice(None),) * axis + (slice(start, start + count * step, step),)]
        )
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return make("narrow", [x], shape, x.dtype, axis, start, count, step)


def windows(x: Value, axis: int, size: int, step: int = 1, dilation: int = 1) -> Value:
    """`axis` becomes the positions of a window, and a new last axis its taps."""
    reach = (size - 1) * dilation + 1
    if min(size, step, dilation) < 1 or reach > x.shape[axis]:
        raise ValueError(
            f"a window that spans {reach} in steps of {step} does not fit in {x.shape[axis]}"
        )
    count = (x.shape[axis] - reach) // step + 1
    if x.known:
        every = np.lib.stride_tricks.sliding_window_view(x.array, reach, axis)
        return narrow(constant(every[..., ::dilation]), axis, 0, count, step)
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :], size)
    return make("windows", [x], shape, x.dtype, axis, count, step, size, dilation)


# Copies.


def concat(parts: Sequence[Value], axis: int) -> Value:
    axis = axis_in(parts[0].ndim, axis)
    if len({(p.shape[:axis], p.shape[axis + 1 :]) for p in parts}) > 1:
        raise ValueError(f"the shapes may differ only on axis {axis}")
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    filled = [part for part in parts if part.size]
    return filled[0] if len(filled) == 1 else make("concat", filled, shape, parts[0].dtype, axis)


def pad(x: Value, pads: Sequence[tuple[int, int]], fill: Term = 0, *, dense: bool = False) -> Value:
    """With `dense`, the result lies in memory in the order of its axes, even with no padding."""
    if not dense and not any(map(any, pads)):
        return x
    filler = reshape(fill, ()) if isinstance(fill, Value) else constant(fill, x.dtype)
    shape = [side + before + after for side, (before, after) in zip(x.shape, pads, strict=True)]
    if x.known and filler.known:
        check_room("a constant", math.prod(shape) * x.dtype.itemsize)
        return constant(np.pad(x.array, pads, constant_values=filler.array))
    return make("pad", [x, filler], shape, x.dtype, tuple(before for before, _ in pads), dense)


def take(x: Value, indices: Value, axis: int) -> Value:
    """As numpy's, for indices that are not negative."""
    if indices.known and indices.size:
        picks = indices.array.reshape(-1).astype(np.int64)
        if picks.min() < 0 or picks.max() >= x.shape[axis]:
            raise ValueError(f"an index is outside the {x.shape[axis]} positions of axis {axis}")
        if x.known:
            return constant(np.take(x.array, indices.array, axis))
        gaps = set(np.diff(picks).tolist()) or {1}
        if len(gaps) == 1 and min(gaps) > 0:
            part = narrow(x, axis, int(picks[0]), len(picks), min(gaps))
            return reshape(part, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    table, rank = move_axis(x, axis, 0), indices.ndim
    picked = convert(indices, INT32) if indices.dtype.itemsize < 4 else indices
    rows = make("gather", [table, picked], indices.shape + table.shape[1:], x.dtype)
    return transpose(
        rows, [*range(rank, rank + axis), *range(rank), *range(rank + axis, rows.ndim)]
    )


# Ops of the library.


def matmul(a: Value, b: Value) -> Value:
    """Of stacks of matrices. Floats keep their type, and int8 gives int32."""
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"{list(a.shape)} cannot be multiplied by {list(b.shape)}")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    dtype = a.dtype if a.dtype in FLOATS else INT32
    return make("matmul", [a, b], shape, dtype) if a.shape[-1] else full(shape, 0, dtype)


def fold(kind: str, x: Value, taps: int, weights: Value | None = None) -> Value:
    """The `sum`, `product` or `max` of `x * weights` over its last `taps` axes."""
    dtype = x.dtype if x.dtype in FLOATS or kind == "max" or x.dtype.itemsize > 2 else INT32
    if not x.size:
        return full(x.shape[: x.ndim - taps], _of_nothing(kind, dtype), dtype)
    inputs = [x] if weights is None else [x, weights]
    return make("fold", inputs, x.shape[: x.ndim - taps], dtype, kind)


def reduce(kind: str, x: Value, axes: Iterable[int]) -> Value:
    """The `sum`, `mean`, `max` or `min`. The axes are kept, with sides of 1."""
    chosen = tuple(sorted(a for a in {axis_in(x.ndim, axis) for axis in axes} if x.shape[a] != 1))
    shape = [1 if axis in chosen else side for axis, side in enumerate(x.shape)]
    if not x.size:
        return full(shape, _of_nothing(kind, x.dtype), x.dtype)
    if x.known:
        return constant(getattr(np, kind)(x.array, chosen, keepdims=True), x.dtype)
    return make("reduce", [x], shape, x.dtype, kind, chosen) if chosen else x


def _of_nothing(kind: str, dtype: DType) -> float:
    low, high = (-math.inf, math.inf) if dtype in FLOATS else (0, 1)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return {"sum": 0, "product": 1, "mean": math.nan, "max": low, "min": high}[kind]


def softmax(x: Value) -> Value:
    """Along the last axis."""
    return make("softmax", [x], x.shape, x.dtype)


def norm(x: Value, epsilon: float, *, centred: bool = True) -> Value:
    """Along the last axis. `recognise` adds a scale and a bias as further inputs."""
    return make("norm", [x], x.shape, x.dtype, epsilon, centred)


def dequantise(parts: Quantised, dtype: DType) -> Value:
    integers, scale, zero = parts

    def compute() -> Value:
        return convert((convert(integers, FLOAT32) - convert(zero, FLOAT32)) * scale, dtype)

    if all(part.known for part in parts):
        shape = np.broadcast_shapes(*(part.shape for part in parts))
        return Value("constant", (), shape, dtype, (lambda: compute().array,), quantised=parts)
    return attrs.evolve(compute(), quantised=parts)
