"""A Hexagon device, with operators that take numpy arrays and run the kernels of this package."""

import numpy as np
import numpy.typing as npt

from accelemu.uapi.cmd.tiles import NUMPY_TYPES
from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import Array, check_values, stored_as
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.hexagon.attention import Operands, emit_attention
from accelemu.umd.hexagon.attention_plan import AttentionSpec, plan_attention
from accelemu.umd.hexagon.matmul import emit_matmul
from accelemu.umd.hexagon.matmul_plan import plan_matmul
from accelemu.umd.hexagon.streaming import SoftmaxKernel
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import MatmulSpec
from accelemu.umd.native.device import NativeDevice


class HexagonDevice(NativeDevice):
    MATMUL_TYPES = ("fp16", "int8")

    async def softmax(self, x: npt.ArrayLike) -> Array:
        x = stored_as("x", np.asarray(x), "fp32")
        cb, n = HexagonBuilder(), x.shape[-1]
        m = x.size // n
        SoftmaxKernel(Target.of(self.figures), m, n, cb.arg(1), cb.arg(0)).emit(cb)
        return await self.compute(cb, f"softmax {m}x{n}", x.shape, np.float32, [x])

    async def attention(
        self,
        q: npt.ArrayLike,
        k: npt.ArrayLike,
        v: npt.ArrayLike,
        mask: npt.ArrayLike | None = None,
    ) -> Array:
        q, k, v = np.asarray(q), np.asarray(k), np.asarray(v)
        spec = _specify_attention(q, k, v, None if mask is None else np.shape(mask))
        plan = plan_attention(spec, Target.of(self.figures))
        grouped = (spec.kv_heads, spec.group, spec.queries, spec.head_size)
        inputs = [array.astype(np.float16) for array in (q.reshape(grouped).swapaxes(1, 2), k, v)]
        if mask is not None:
            inputs.append(_pack_mask(np.asarray(mask), spec.group, plan.bc))
        cb = HexagonBuilder()
        emit_attention(cb, plan, Operands(cb.arg(0), cb.arg(1), cb.arg(2), cb.arg(3), cb.arg(4)))
        out = await self.compute(cb, str(plan), inputs[0].shape, np.float32, inputs)
        return out.swapaxes(1, 2).reshape(q.shape)

    async def _matmul(self, spec: MatmulSpec, a: Array, b: Array) -> Array:
        plan, cb = plan_matmul(spec, Target.of(self.figures)), HexagonBuilder()
        emit_matmul(cb, plan, a=cb.arg(1), b=cb.arg(2), c=cb.arg(0), workspace=cb.arg(3))
        inputs = [plan.pack_a(a), plan.pack_b(b)]
        if plan.needs_workspace:
            inputs.append(np.zeros((spec.m, spec.n), NUMPY_TYPES[plan.sum_type]))
        return await self.compute(cb, str(plan), (spec.m, spec.n), spec.out_type, inputs)


def _specify_attention(q: Array, k: Array, v: Array, mask: tuple[int, ...] | None) -> AttentionSpec:
    for name, array in (("q", q), ("k", k), ("v", v)):
        if array.ndim != 3 or array.size == 0:
            raise InputError(f"{name} must be [head, token, d], not of shape {array.shape}")
        check_values(name, array, "fp16")
    (heads, queries, size), (kv_heads, keys, _) = q.shape, k.shape
    if k.shape != v.shape or k.shape[2] != size:
        raise InputError(f"shapes do not match: q is {q.shape}, k is {k.shape} and v is {v.shape}")
    if heads % kv_heads:
        raise InputError(f"heads ({heads}) must be a multiple of kv_heads ({kv_heads})")
    if mask not in (None, (queries, keys)):
        raise InputError(f"mask must be {queries} queries x {keys} keys, not of shape {mask}")
    return AttentionSpec(queries, keys, heads, kv_heads, size, masked=mask is not None)


def _pack_mask(mask: Array, group: int, width: int) -> Array:
    check_values("mask", mask, "fp32")
    if mask.dtype == bool:
        mask = np.where(mask, 0, -np.inf)
    with np.errstate(over="ignore"):  # Masks often spell minus infinity as a huge number.
        rows = np.repeat(mask.astype(np.float16), group, axis=0)
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % width)])
    return rows.reshape(len(rows), -1, width).swapaxes(0, 1)
