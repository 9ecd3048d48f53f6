"""`tl.make_block_ptr` and `tl.advance`, which Triton has removed and many kernels still use.

Triton lets a back end stand a module of its own in for one that kernels import. This is
`triton.language` with block pointers again, which become tensors of pointers as a kernel is read.
"""

import types
from typing import Any

from accelemu.uapi.extras import require

tl = require("triton.language", "triton")
core = require("triton.language.core", "triton")


class _BlockType(core.base_type):  # type: ignore[misc,name-defined]
    def __init__(self, fields: Any, block: tuple[int, ...]) -> None:
        self.fields, self.block, self.element_ty = fields, block, fields[0].element_ty

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BlockType) and self.mangle() == other.mangle()

    def mangle(self) -> str:
        return f"B{self.fields.mangle()}{'_'.join(map(str, self.block))}B"

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        self.fields._flatten_ir_types(builder, out)

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple["_BlockPointer", int]:
        fields, cursor = self.fields._unflatten_ir(handles, cursor)
        return _BlockPointer(fields, self.block), cursor


class _BlockPointer(core.base_value):  # type: ignore[misc,name-defined]
    def __init__(self, fields: Any, block: tuple[int, ...]) -> None:
        """`fields` has the base, the shape, the strides and the offsets."""
        self.fields, self.block = fields, block
        self.type = self.dtype = _BlockType(fields.type, block)

    def advance(self, offsets: Any, _semantic: Any = None) -> "_BlockPointer":
        *fixed, old = self.fields
        pairs = zip(old, _integers(offsets, len(old), _semantic), strict=True)
        new = tl.tuple([_semantic.add(a, b, False) for a, b in pairs])
        return _BlockPointer(tl.tuple([*fixed, new]), self.block)

    def elements(self, checked: Any, semantic: Any) -> tuple[Any, Any]:
        """Their pointers, and a mask for the axes that are checked."""
        (pointers, *axes), mask, wanted = self.fields, None, _constants(checked)
        for axis, (side, stride, offset) in enumerate(zip(*axes, strict=True)):
            index = semantic.add(offset, semantic.arange(0, self.block[axis]), False)
            for other in range(len(self.block)):
                index = index if other == axis else semantic.expand_dims(index, other)
            pointers = semantic.add(pointers, semantic.mul(index, stride, False), False)
            if axis in wanted or axis - len(self.block) in wanted:
                above = semantic.greater_equal(index, semantic.to_tensor(0))
                inside = semantic.and_(above, semantic.less_than(index, side))
                mask = inside if mask is None else semantic.and_(mask, inside)
        return pointers, mask

    def _flatten_ir(self, handles: list[Any]) -> None:
        self.fields._flatten_ir(handles)

    def _set_name(self, builder: Any, name: str) -> None:
        self.fields._set_name(builder, name)


def make_block_ptr(
    base: Any,
    shape: Any,
    strides: Any,
    offsets: Any,
    block_shape: Any,
    order: Any,
    _semantic: Any = None,
) -> _BlockPointer:
    """`order` is only a hint of the layout, which the strides already give."""
    block = _constants(block_shape)
    fields = [_integers(each, len(block), _semantic) for each in (shape, strides, offsets)]
    return _BlockPointer(tl.tuple([base, *fields]), block)


def advance(base: _BlockPointer, offsets: Any, _semantic: Any = None) -> _BlockPointer:
    return base.advance(offsets, _semantic)


def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: Any = "",
    _semantic: Any = None,
    **hints: Any,
) -> Any:
    if isinstance(pointer, _BlockPointer):
        pointer, mask = _elements(pointer, mask, boundary_check, _semantic)
        padding = float("nan") if _constants(padding_option) == ("nan",) else 0
        other = None if mask is None else padding
    return tl.load(pointer, mask, other, **hints, _semantic=_semantic)


def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    _semantic: Any = None,
    **hints: Any,
) -> Any:
    if isinstance(pointer, _BlockPointer):
        pointer, mask = _elements(pointer, mask, boundary_check, _semantic)
    return tl.store(pointer, value, mask, **hints, _semantic=_semantic)


def _elements(pointer: _BlockPointer, mask: Any, checked: Any, semantic: Any) -> tuple[Any, Any]:
    if core._unwrap_if_constexpr(mask) is not None:
        raise ValueError("a block pointer takes boundary_check, and no mask")
    return pointer.elements(checked, semantic)


def _listed(values: Any) -> list[Any]:
    values = values.value if isinstance(values, tl.constexpr) else values
    return list(values) if isinstance(values, tuple | list | tl.tuple) else [values]


def _constants(values: Any) -> tuple[Any, ...]:
    return tuple(map(core._unwrap_if_constexpr, _listed(values)))


def _integers(values: Any, count: int, semantic: Any) -> Any:
    if len(listed := _listed(values)) != count:
        raise ValueError(f"this block pointer has {count} axes, not {len(listed)}")
    return tl.tuple([semantic.cast(semantic.to_tensor(each), tl.int64) for each in listed])


language = types.ModuleType(tl.__name__)
vars(language).update(vars(tl))
vars(language).update({f.__name__: core.builtin(f) for f in (make_block_ptr, advance, load, store)})
