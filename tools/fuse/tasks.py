"""Tasks as the command line names them: `WORKLOAD:KEY=VALUE,...` or `SCRIPT.py:KEY=VALUE,...`.

A built-in one has its workload's parameters and defaults, and the kernel that `run` would use.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from accelemu.tools.kernels.launches import find_launch
from accelemu.tools.run import reference
from accelemu.tools.run.parameters import bind_parameters, require_positive
from accelemu.tools.run.request import Request, check_size
from accelemu.tools.run.target import load_body
from accelemu.tools.workloads.matmul import parse_tile
from accelemu.uapi.cmd.tiles import NUMPY_TYPES
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd import ops
from accelemu.umd.arrays import TYPE_NAMES, Array
from accelemu.umd.fusion.hexagon import kernels
from accelemu.umd.fusion.task import Task
from accelemu.umd.hexagon.attention_plan import AttentionSpec
from accelemu.umd.hexagon.device import HexagonDevice
from accelemu.umd.hexagon.streaming import RmsNormKernel, RowKernel, SoftmaxKernel
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import specify
from accelemu.umd.ops.call import Call

Check: TypeAlias = Callable[[Array], tuple[bool, str]]


class Work(NamedTuple):
    task: Task
    check: Check | None
    """Compares its result with numpy's. A script's kernel is held to its serial result."""
    spec: str = ""

    def twin(self) -> "Work":
        """The same again, on operands of its own."""
        operands = tuple(np.array(operand) for operand in self.task.operands)
        return self._replace(task=attrs.evolve(self.task, operands=operands))


@attrs.frozen
class _Maker:
    request: Request
    device: Any

    @property
    def hexagon(self) -> Target | None:
        return Target.of(self.device.figures) if isinstance(self.device, HexagonDevice) else None

    def of_op(self, call: Call, **tiles: Any) -> Task:
        return Task.of_op(self.device, call, np.zeros(call.shape, call.dtype), **tiles)


async def make_works(specs: Sequence[str], request: Request, device: Any) -> list[Work]:
    maker, works = _Maker(request, device), []
    for spec in specs:
        try:
            works.append(await _make(spec, maker))
        except InputError as error:
            raise InputError(f"task {spec}: {str(error).replace('-p ', '')}") from None
    return works


async def _make(spec: str, maker: _Maker) -> Work:
    script = re.fullmatch(r"(.*\.py)(?::(.*))?", spec, re.IGNORECASE | re.DOTALL)
    target, text = (script[1], script[2] or "") if script else spec.partition(":")[::2]
    parameters = _parameters(text)
    name = parameters.pop("name", "")
    if script:
        kernel = parameters.pop("kernel", None)
        with load_body(target, parameters) as body:
            found: Any = await find_launch(body, maker.request, target, kernel)
            task = Task.of_kernel(maker.device, found.kernel, *found.args, **found.keywords)
        return Work(attrs.evolve(task, name=name or task.name), None, spec)
    if target not in BUILT_IN:
        raise InputError(
            f"'{target}' is no script, nor an op to fuse; {did_you_mean(target, BUILT_IN)}"
        )
    arguments = bind_parameters(BUILT_IN[target], parameters, target)
    require_positive(**{key: size for key, size in arguments.items() if isinstance(size, int)})
    task, check = BUILT_IN[target](maker, **arguments)
    return Work(attrs.evolve(task, name=name or target), check, spec)


def _parameters(text: str) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for item in filter(str.strip, text.split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        if not (key and value):
            raise InputError(f"expected KEY=VALUE, not '{item}'")
        if key in parameters:
            raise InputError(f"'{key}' is given twice")
        parameters[key] = value
    return parameters


def _matmul(
    maker: _Maker,
    *,
    m: int = 512,
    n: int = 512,
    k: int = 512,
    dtype: str | None = None,
    weights: str | None = None,
    out: str | None = None,
    tile: str | None = None,
) -> tuple[Task, Check]:
    dtype = maker.device.matmul_type(dtype)
    generated = np.int8 if dtype == "int8" else np.float32
    a, b = (maker.request.generate(shape, generated) for shape in ((m, k), (k, n)))
    check_size((m, n), np.float32)
    sizes: Any = parse_tile(tile)
    spec = specify(a, b, dtype, weights, out, sizes)
    if target := maker.hexagon:
        task = kernels.matmul(target, spec, a, b)
    elif spec.weights != dtype:
        raise InputError(f"weights={weights} is not available on {maker.device.name}")
    else:
        stored = (each.astype(NUMPY_TYPES[TYPE_NAMES[dtype]]) for each in (a, b))
        tiles = dict(zip(("BM", "BK", "BN"), sizes, strict=True)) if sizes else {}
        task = maker.of_op(ops.matmul(*stored, dtype=spec.out_type), **tiles)
    return task, functools.partial(reference.check_matmul, a=a, b=b, dtype=dtype, weights=weights)


def _attention(
    maker: _Maker,
    *,
    queries: int = 512,
    keys: int = 512,
    heads: int | None = None,
    kv_heads: int | None = None,
    head_size: int = 128,
) -> tuple[Task, Check]:
    spec = AttentionSpec(queries, keys, heads or 16, kv_heads or heads or 8, head_size)
    if spec.heads % spec.kv_heads:
        raise InputError(f"heads ({spec.heads}) must be a multiple of kv_heads ({spec.kv_heads})")
    q = maker.request.generate((spec.heads, queries, head_size), np.float16)
    k, v = (maker.request.generate((spec.kv_heads, keys, head_size), np.float16) for _ in "kv")
    check = functools.partial(reference.check_attention, q=q, k=k, v=v, mask=None)
    if not (target := maker.hexagon):
        return maker.of_op(ops.attention(q, k, v, dtype=np.float32)), check
    grouped = q.reshape(spec.kv_heads, spec.group, queries, head_size).swapaxes(1, 2)
    task = kernels.attention(target, spec, np.ascontiguousarray(grouped), k, v)
    return task, lambda out: check(out.swapaxes(1, 2).reshape(q.shape))


def _rows(maker: _Maker, x: Array, kind: type[RowKernel], op: Callable[[Array], Call]) -> Task:
    return kernels.rows(target, kind, x) if (target := maker.hexagon) else maker.of_op(op(x))


def _softmax(maker: _Maker, *, m: int = 2048, n: int = 512) -> tuple[Task, Check]:
    x = maker.request.generate((m, n))
    return _rows(maker, x, SoftmaxKernel, ops.softmax), lambda y: reference.check_softmax(y, x)


def _rms_norm(maker: _Maker, *, m: int = 512, n: int = 2048) -> tuple[Task, Check]:
    x = maker.request.generate((m, n))
    return _rows(maker, x, RmsNormKernel, ops.rms_norm), lambda y: reference.check_rms_norm(y, x)


def _add(maker: _Maker, *, m: int = 1024, n: int = 1024) -> tuple[Task, Check]:
    a, b = (maker.request.generate((m, n), np.float16) for _ in "ab")
    return maker.of_op(ops.elementwise("add", a, b), BM=1), lambda c: reference.compare(c, a + b)


def _copy(maker: _Maker, *, bytes: int = 16 << 20) -> tuple[Task, Check]:
    source = maker.request.generate((bytes,), np.uint8)
    task = kernels.copy(source) if maker.hexagon else maker.of_op(ops.cast(source, np.uint8))
    return task, lambda copied: reference.compare(copied, source)


BUILT_IN: dict[str, Callable[..., tuple[Task, Check]]] = {
    "matmul": _matmul,
    "attention": _attention,
    "softmax": _softmax,
    "rms_norm": _rms_norm,
    "add": _add,
    "copy": _copy,
}
