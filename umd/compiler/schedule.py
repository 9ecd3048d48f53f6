"""Manual control over what the compiler would decide, in the manner of TVM's schedules."""

from typing import Any

import attrs

from accelemu.uapi.errors import InputError


@attrs.frozen
class Schedule:
    """Each method returns a longer schedule: `Schedule().split("k", 4).double_buffer("x")`.

    Loops and tiles go by the kernel's names for them. Whole-tensor kernels get loops i, j and k.
    """

    steps: tuple[tuple[Any, ...], ...] = ()

    def split(self, loop: str, factor: int) -> "Schedule":
        """Into `LOOP_outer`, and `LOOP_inner` of `factor` trips."""
        return self._then("split", loop, _at_least(1, "factor", factor))

    def reorder(self, *loops: str) -> "Schedule":
        """Nest these loops in this order, the first outermost."""
        _at_least(2, "the number of loops", len(loops))
        return self._then("reorder", *loops)

    def fuse(self, outer: str, inner: str) -> "Schedule":
        """Into one loop, `OUTER_INNER`."""
        return self._then("fuse", outer, inner)

    def bind_task(self, loop: str) -> "Schedule":
        """Share the loop's trips among the device's blocks."""
        return self._then("bind_task", loop)

    def cache_read(self, tensor: str, scope: str, at: str | None = None) -> "Schedule":
        """Keep the tiles loaded from `tensor` in `scope`, and load them at the top of loop `at`."""
        return self._then("cache_read", tensor, scope, at)

    def cache_write(self, tensor: str, scope: str) -> "Schedule":
        """Stage the tiles stored to `tensor` in `scope`, as `TENSOR_cache`."""
        return self._then("cache_write", tensor, scope)

    def set_scope(self, tile: str, scope: str) -> "Schedule":
        return self._then("set_scope", tile, scope)

    def set_address(self, tile: str, address: int) -> "Schedule":
        """`address` is an offset in the memory of the tile's scope."""
        return self._then("set_address", tile, _at_least(0, "address", address))

    def tensorize(self, tile: str, unit: str = "matrix") -> "Schedule":
        """Run the dot that makes `tile` on the `matrix` or the `vector` unit, or fail."""
        if unit not in ("matrix", "vector"):
            raise InputError(f"unit must be 'matrix' or 'vector', not {unit!r}")
        return self._then("tensorize", tile, unit)

    def double_buffer(self, tile: str, copies: int = 2) -> "Schedule":
        """Give a tile this many rotating copies. With 1, MultiBuffer leaves it alone."""
        return self._then("double_buffer", tile, _at_least(1, "copies", copies))

    def _then(self, *step: Any) -> "Schedule":
        return Schedule((*self.steps, step))


def _at_least(least: int, name: str, value: int) -> int:
    if not isinstance(value, int) or value < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {value!r}")
    return value
