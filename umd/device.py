"""What the runtime offers on every device, whichever driver is behind it."""

from typing import Any, ClassVar, Self

import numpy as np
import numpy.typing as npt
import trio

from accelemu.uapi.errors import InputError
from accelemu.uapi.syscalls import Syscalls
from accelemu.umd.arrays import Array
from accelemu.umd.matmul import MatmulSpec, choose, specify


class Device:
    """An open device node. Each family subclasses it, with whatever else its hardware can do."""

    MATMUL_TYPES: ClassVar[tuple[str, ...]] = ()
    """The arithmetic that it has, the default first."""

    def __init__(self, process: Syscalls, fd: int, name: str) -> None:
        self.process = process
        self.fd = fd
        self.name = name
        self.backend: Any = None
        """The compiler's back end for it, once one has been asked for."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with trio.CancelScope(shield=True):
            await self.close()

    async def close(self) -> None:
        """Close the node, which frees all that was made on it."""
        if self.fd >= 0:
            fd, self.fd = self.fd, -1
            await self.process.close(fd)

    async def matmul(
        self,
        a: npt.ArrayLike,
        b: npt.ArrayLike,
        *,
        dtype: str | None = None,
        weights: str | None = None,
        out: str | None = None,
        tile: tuple[int, int, int] | None = None,
    ) -> Array:
        """`a @ b`, computed by the device's engines.

        `dtype` is the arithmetic: `fp16`, `bf16` or `int8`. `weights` may be `q4_0` or `q8_0` to
        quantise `b`. `out` is the result's type, `fp32` or `int32` by default. `tile` is M, K, N.
        """
        a, b = np.asarray(a), np.asarray(b)
        spec = specify(a, b, self.matmul_type(dtype, a, b), weights, out, tile)
        return await self._matmul(spec, a, b)

    async def softmax(self, x: npt.ArrayLike) -> Array:
        """Softmax along the last axis, in float32."""
        from accelemu.umd.ops import operators  # The compiler imports this module.

        return await operators.softmax(self, np.asarray(x))

    async def attention(
        self,
        q: npt.ArrayLike,
        k: npt.ArrayLike,
        v: npt.ArrayLike,
        mask: npt.ArrayLike | None = None,
    ) -> Array:
        """`softmax(q @ k.T / sqrt(d) + mask) @ v` for each head, in FP16, with a float32 result.

        `q` is [head, query, d]; `k` and `v` are [KV head, key, d], and each KV head serves a run
        of heads. `mask` is [query, key]: numbers to add, or booleans that are True to attend.
        """
        from accelemu.umd.ops import operators

        q, k, v = np.asarray(q), np.asarray(k), np.asarray(v)
        return await operators.attention(self, q, k, v, None if mask is None else np.asarray(mask))

    def attention_tiles(self, keys: int, head_size: int) -> dict[str, int]:
        """Any tile sizes of `attention` that the family knows better than the compiler's search."""
        return {}

    async def noop(self, jobs: int = 1) -> None:
        """Launch jobs that do nothing, back to back, and wait for the last."""
        raise InputError(f"{self.name} has no job that does nothing")

    def matmul_type(self, dtype: str | None, *matrices: Array) -> str:
        """The arithmetic that `matmul` would use. Two int8 matrices get int8 by default."""
        if not self.MATMUL_TYPES:
            raise InputError(f"{self.name} has no matmul")
        integers = {matrix.dtype for matrix in matrices} == {np.dtype(np.int8)}
        if dtype is None and integers and "int8" in self.MATMUL_TYPES:
            return "int8"
        return choose("dtype", dtype, self.MATMUL_TYPES, f"on {self.name}")

    async def _matmul(self, spec: MatmulSpec, a: Array, b: Array) -> Array:
        from accelemu.umd.ops import operators

        return await operators.matmul(self, spec, a, b)
