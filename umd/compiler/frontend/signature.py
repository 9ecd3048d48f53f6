"""Sorts a call's arguments into what a program is specialised on and what it takes at launch."""

import inspect
import numbers
from collections.abc import Collection, Hashable, Mapping
from typing import Annotated, Any, TypeAlias

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import DType
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.values import Int, as_dtype
from accelemu.umd.compiler.frontend.views import View, dense_strides
from accelemu.umd.compiler.ir.nodes import Function, Tensor
from accelemu.umd.compiler.ir.scalars import Expr, Var

constexpr: TypeAlias = Annotated[Any, "constexpr"]
"""Annotates an integer parameter whose value the kernel is compiled for."""


class _Auto:
    def __repr__(self) -> str:
        return "tl.auto"


auto: Any = _Auto()
"""The default of a tile size that the compiler is to choose."""

Dynamic: TypeAlias = bool | Mapping[str, Collection[int]]


@attrs.frozen
class _Array:
    dtype: DType
    shape: tuple[int | None, ...]
    """None where the launch gives the side."""


@attrs.frozen
class _Constant:
    value: Hashable
    spelling: str
    """Keeps apart what Python holds equal, as 1, 1.0 and True."""


def array_of(value: Any) -> Any:
    """The array that a value is, or that a buffer holds; or None."""
    held = value if isinstance(value, np.ndarray) else getattr(value, "array", None)
    return held if isinstance(held, np.ndarray) else None


@attrs.frozen
class Signature:
    """Calls with equal signatures share a program."""

    parameters: tuple[tuple[str, _Array | _Constant | None], ...]
    """None is an integer that the launch gives."""
    grid: tuple[int | None, ...] | None

    @classmethod
    def of(
        cls,
        declared: inspect.Signature,
        arguments: Mapping[str, Any],
        grid: tuple[int, ...] | None,
        dynamic: Dynamic,
    ) -> "Signature":
        arrays = {n: array for n, v in arguments.items() if (array := array_of(v)) is not None}
        for name in () if isinstance(dynamic, bool) else dynamic:
            if name not in arrays:
                raise InputError(
                    f"dynamic: no array is named '{name}'; {did_you_mean(name, arrays)}"
                )
        kinds: dict[str, _Array | _Constant | None] = {}
        for name, value in arguments.items():
            parameter = declared.parameters[name]
            if name in arrays:
                kinds[name] = _array(name, arrays[name], dynamic)
            elif _is_constant(parameter, value):
                value = value.item() if isinstance(value, np.generic) else value
                if not _hashable(value):
                    kind = type(value).__name__
                    raise InputError(
                        f"{name} must be an array, a Buffer or a constant, not a {kind}"
                    )
                kinds[name] = _Constant(value, repr(value))
            else:
                kinds[name] = None
        return cls(tuple(kinds.items()), grid and tuple(None if dynamic else n for n in grid))

    @property
    def searched(self) -> list[str]:
        return [
            n for n, kind in self.parameters if isinstance(kind, _Constant) and kind.value is auto
        ]

    def declare(self, function: Function) -> tuple[dict[str, Any], tuple[Expr, ...] | None]:
        """Give `function` its parameters. Returns what the kernel sees of them, and the grid."""

        def scalar(name: str) -> Var:
            function.scalars += (name,)
            return Var(name)

        names = {
            name: function.fresh(name)
            for name, k in self.parameters
            if not isinstance(k, _Constant)
        }
        seen: dict[str, Any] = {}
        for name, kind in self.parameters:
            if isinstance(kind, _Array):
                sides = tuple(
                    scalar(function.fresh(f"{name}_dim{axis}")) if side is None else side
                    for axis, side in enumerate(kind.shape)
                )
                function.tensors[names[name]] = Tensor(names[name], kind.dtype, sides)
                seen[name] = View(names[name], kind.dtype, sides, dense_strides(sides))
            else:
                seen[name] = Int(scalar(names[name])) if kind is None else kind.value
        if self.grid is None:
            return seen, None
        return seen, tuple(scalar(f"grid_{a}") if n is None else n for a, n in enumerate(self.grid))

    def launch_arguments(
        self, arguments: Mapping[str, Any], grid: tuple[int, ...] | None
    ) -> list[Any]:
        """Those of a call that its program takes: the arrays, and then the integers."""
        arrays = [arguments[name] for name, kind in self.parameters if isinstance(kind, _Array)]
        integers = [arguments[name] for name, kind in self.parameters if kind is None]
        given = [n for n, side in zip(grid or (), self.grid or (), strict=True) if side is None]
        return [*arrays, *integers, *given]


def _array(name: str, array: Any, dynamic: Dynamic) -> _Array:
    try:
        dtype = as_dtype(array.dtype)
    except CompileError as error:
        raise InputError(f"{name}: {error.message}") from None
    every = range(-array.ndim, array.ndim)
    axes = every if dynamic is True else () if dynamic is False else dynamic.get(name, ())
    if any(axis not in every for axis in axes):
        raise InputError(f"dynamic: {name} has {array.ndim} axes, so {tuple(axes)} cannot be")
    free = {axis % array.ndim for axis in axes}
    return _Array(dtype, tuple(None if a in free else side for a, side in enumerate(array.shape)))


def _hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _is_constant(parameter: inspect.Parameter, value: Any) -> bool:
    annotation = parameter.annotation
    marked = annotation is constexpr or str(annotation).endswith("constexpr")
    plain = isinstance(value, numbers.Integral) and not isinstance(value, bool | DType)
    return marked or parameter.default is auto or not plain
