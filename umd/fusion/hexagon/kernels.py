"""Hexagon's hand-scheduled kernels as tasks, each with a menu of tilings.

The tilings of one task add the same numbers in the same order: a matmul keeps its cut of K, and
attention its blocks of keys. Operands are as `HexagonDevice` lays them out.
"""

import contextlib
from collections.abc import Iterable

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import NUMPY_TYPES, TILE
from accelemu.uapi.errors import InputError
from accelemu.uapi.sizes import ceil_div, round_up
from accelemu.umd.arrays import Array
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.fusion.task import Address, Task, Tiling
from accelemu.umd.hexagon.attention import Operands, emit_attention
from accelemu.umd.hexagon.attention_plan import AttentionPlan, AttentionSpec, plan_attention
from accelemu.umd.hexagon.matmul import emit_matmul
from accelemu.umd.hexagon.matmul_plan import MatmulPlan, plan_matmul
from accelemu.umd.hexagon.streaming import CopyKernel, RowKernel
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import MatmulSpec

_VTCM_SHARES = (1, 3 / 4, 5 / 8, 1 / 2, 3 / 8, 1 / 4)
_STEP_BYTES = (0, 128 << 10, 512 << 10, 1 << 20)
"""0 is the kernel's own choice."""
_TRANSFER_BYTES = (8 << 20, 2 << 20, 512 << 10)


def matmul(target: Target, spec: MatmulSpec, a: Array, b: Array) -> Task:
    first = plan_matmul(spec, target)
    plans = {(first.mc, first.nc): first}
    for share in () if spec.tile else _VTCM_SHARES:
        room = attrs.evolve(target, vtcm_bytes=int(target.vtcm_bytes * share))
        # Narrower chunks cost little, where shorter ones fetch and expand the weights again.
        narrower = (attrs.evolve(first, target=room, nc=nc) for nc in range(first.nc, TILE, -TILE))
        with contextlib.suppress(InputError):
            plan = next((each for each in narrower if each.fits()), None) or plan_matmul(spec, room)
            if plan.kc == first.kc:
                plans.setdefault((plan.mc, plan.nc), plan)
    c = np.zeros((spec.m, spec.n), spec.out_type)
    operands = [c, first.pack_a(a), first.pack_b(b)]
    operands += [np.zeros(c.shape, NUMPY_TYPES[first.sum_type])] * first.needs_workspace

    def tiling(plan: MatmulPlan) -> Tiling:
        cb = HexagonBuilder()
        emit_matmul(cb, plan, a=cb.arg(1), b=cb.arg(2), c=cb.arg(0), workspace=cb.arg(3))
        cb.cache_flush(cb.arg(0), c.nbytes)  # CACHE-2
        return _tiling(f"{plan.mc}x{plan.kc}x{plan.nc}", cb, operands, plan.vtcm_bytes)

    return _task("matmul", operands, map(tiling, plans.values()))


def attention(target: Target, spec: AttentionSpec, q: Array, k: Array, v: Array) -> Task:
    """`q`, and so the result, are [KV head, query, head of its group, d]."""
    first = plan_attention(spec, target)
    unit = int(ceil_div(TILE, spec.group))
    heights = [first.br, *(round_up(ceil_div(first.br, parts), unit) for parts in (2, 4))]
    operands = [np.zeros(q.shape, np.float32), q, k, v]

    def tiling(plan: AttentionPlan) -> Tiling:
        cb = HexagonBuilder()
        emit_attention(cb, plan, Operands(cb.arg(0), cb.arg(1), cb.arg(2), cb.arg(3), mask=0))
        cb.cache_flush(cb.arg(0), operands[0].nbytes)
        return _tiling(f"{plan.br}x{plan.bc}", cb, operands, plan.vtcm_bytes)

    plans = (attrs.evolve(first, br=br) for br in dict.fromkeys(heights) if br <= first.br)
    return _task("attention", operands, map(tiling, plans))


def rows(target: Target, kind: type[RowKernel], x: Array) -> Task:
    operands, tilings = [np.zeros_like(x), x], dict[int, Tiling]()
    for size in _STEP_BYTES:
        cb, steps = HexagonBuilder(), size and ceil_div(x.nbytes, size)
        kernel = kind(target, len(x), x.shape[1], cb.arg(1), cb.arg(0), steps=steps)
        kernel.emit(cb)
        tilings.setdefault(
            kernel.steps, _tiling(_steps(kernel.steps), cb, operands, kernel.vtcm_bytes)
        )
    return _task(kind.NAME, operands, tilings.values())


def copy(source: Array) -> Task:
    operands, tilings = [np.zeros_like(source), source], dict[int, Tiling]()
    for size in _TRANSFER_BYTES:
        cb = HexagonBuilder()
        kernel = CopyKernel(
            source.nbytes, cb.arg(1), cb.arg(0), steps=ceil_div(source.nbytes, size)
        )
        kernel.emit(cb)
        tilings.setdefault(kernel.steps, _tiling(_steps(kernel.steps), cb, operands, 0))
    return _task("copy", operands, tilings.values())


def _steps(count: int) -> str:
    return f"{count} step{'s' * (count > 1)}"


def _tiling(name: str, cb: HexagonBuilder, operands: list[Array], vtcm_bytes: int) -> Tiling:
    return Tiling(name, bytes(cb), tuple(map(Address, range(len(operands)))), vtcm_bytes)


def _task(name: str, operands: list[Array], tilings: Iterable[Tiling]) -> Task:
    return Task(name, tuple(operands), frozenset([0]), tuple(tilings))
