"""A buffer's array under the checker: a numpy view that tells of the host's reads and writes.

Memory cannot be trapped, so this goes by numpy's own protocols. Slicing is free, and gives another
such view; the bytes count as touched when they are assigned, computed with or copied out.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from accelemu.firmware.engines.region import Region
from accelemu.tools.check.regions import normal
from accelemu.uapi.probe import Line, user_line

Array: TypeAlias = npt.NDArray[Any]
Listener: TypeAlias = Callable[[Array, bool], None]
"""Takes a plain view of the elements touched, and whether they are written."""

_READING = frozenset(
    [
        "argmax",
        "argmin",
        "argpartition",
        "argsort",
        "astype",
        "choose",
        "compress",
        "copy",
        "dot",
        "dump",
        "dumps",
        "flatten",
        "item",
        "nonzero",
        "repeat",
        "round",
        "searchsorted",
        "take",
        "tobytes",
        "tofile",
        "tolist",
    ]
)
_WRITING = frozenset(["fill", "partition", "put", "sort"])
_WRITES_FIRST = frozenset([np.copyto, np.put, np.putmask, np.place, np.fill_diagonal])
_VIEWS_ONLY = frozenset(
    getattr(np, name)
    for name in [
        "array_split",
        "broadcast_to",
        "empty_like",
        "expand_dims",
        "flip",
        "full_like",
        "hsplit",
        "may_share_memory",
        "moveaxis",
        "ndim",
        "ones_like",
        "reshape",
        "result_type",
        "shape",
        "shares_memory",
        "size",
        "split",
        "squeeze",
        "swapaxes",
        "transpose",
        "vsplit",
        "zeros_like",
    ]
)
_MAX_REGIONS = 4096


class Watched(np.ndarray[Any, Any]):
    _listener: Listener | None = None
    _unused_at: Line | None = None
    """The line that made this view, until something is seen to use it."""

    def __array_finalize__(self, source: object) -> None:
        self._listener = getattr(source, "_listener", None)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_"):
            return super().__getattribute__(name)
        self._unused_at = None
        if name not in _READING and name not in _WRITING:
            return super().__getattribute__(name)
        return lambda *args, **kwargs: getattr(self._use(name in _WRITING), name)(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        plain = self._plain()
        result, part = plain[_unwrap(key)], _selected(plain, key)
        if isinstance(result, np.ndarray) and np.may_share_memory(result, plain):
            return watched(result, self._listener)
        for view in part:
            self._tell(view, False)
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        plain = self._plain()
        plain[_unwrap(key)] = _unwrap(value)
        for view in _selected(plain, key):
            self._tell(view, True)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        outputs = kwargs.pop("out", ())
        operands = [_unwrap(each, method == "at" and not at) for at, each in enumerate(inputs)]
        if outputs:
            kwargs["out"] = _unwrap(outputs, True)
        result = getattr(ufunc, method)(*operands, **kwargs)
        return outputs[0] if len(outputs) == 1 else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _VIEWS_ONLY:
            self._unused_at = None
            return super().__array_function__(function, types, args, kwargs)
        writes = function in _WRITES_FIRST
        args = [_unwrap(each, writes and not at) for at, each in enumerate(args)]
        kwargs = {name: _unwrap(each, name == "out") for name, each in kwargs.items()}
        return function(*args, **kwargs)

    def __len__(self) -> int:
        return len(self._plain())

    def __repr__(self) -> str:
        return repr(self._use(False))

    def __str__(self) -> str:
        return str(self._use(False))

    def __del__(self) -> None:
        # `np.array(view)` and `other[...] = view` call no hook. But a view that is made and dropped
        # within one line, with no other use, can only have been read.
        line = self._unused_at
        if line is not None and line == user_line():
            self._use(False)

    def _plain(self) -> Array:
        self._unused_at = None
        return np.asarray(self)

    def _use(self, write: bool) -> Array:
        plain = self._plain()
        self._tell(plain, write)
        return plain

    def _tell(self, view: Array, write: bool) -> None:
        if self._listener is not None:
            self._listener(view, write)


def watched(array: Array, listener: Listener | None) -> Array:
    view = array.view(Watched)
    view._listener, view._unused_at = listener, user_line()
    return view


def regions_of(view: Array, offset: int) -> Iterator[Region]:
    """The bytes of a view whose first element is at `offset`."""
    axes = []
    for count, stride in zip(view.shape, view.strides, strict=True):
        if count > 1 and stride:
            offset += min(stride, 0) * (count - 1)
            axes.append((abs(stride), count))
    row_bytes, outer = view.itemsize, list[tuple[int, int]]()
    for stride, count in sorted(axes):
        if not outer and stride <= row_bytes:
            row_bytes += stride * (count - 1)
        elif outer and stride == outer[-1][0] * outer[-1][1]:
            outer[-1] = (outer[-1][0], outer[-1][1] * count)
        else:
            outer.append((stride, count))
    (stride, rows), *rest = sorted(outer, key=lambda axis: -axis[1]) or [(0, 1)]
    for shifts in itertools.product(*(range(0, step * count, step) for step, count in rest)):
        yield normal(offset + sum(shifts), row_bytes, rows, stride)


def _unwrap(value: Any, write: bool = False) -> Any:
    """`value` with plain arrays for watched ones, which count as used."""
    if isinstance(value, Watched):
        return value._use(write)
    if type(value) in (list, tuple):
        return type(value)(_unwrap(each, write) for each in value)
    return value


def _selected(array: Array, key: Any) -> Iterator[Array]:
    """Views of the elements that `array[key]` names. Too many scattered ones become their hull."""
    parts = key if isinstance(key, tuple) else (key,)
    if isinstance(key, str):
        yield array[key]
    elif all(part is ... or isinstance(part, int | np.integer | slice | None) for part in parts):
        yield array[parts if any(part is ... for part in parts) else (*parts, ...)]
    else:
        grids: tuple[Array, ...] = np.indices(array.shape, sparse=True)
        indices = [np.broadcast_to(grid, array.shape)[_unwrap(key)].ravel() for grid in grids]
        if len(indices[0]) > _MAX_REGIONS:
            yield array[tuple(slice(axis.min(), axis.max() + 1) for axis in indices)]
        else:
            yield from (array[(*index, ...)] for index in zip(*indices, strict=True))
