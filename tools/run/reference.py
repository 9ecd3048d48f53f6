"""numpy's answers, to check the device's against. They are never passed off as the device's.

A tolerance follows from where the device rounds, so it scales with the data, and an error that is
small beside the largest element still shows.
"""

import numpy as np

from accelemu.tools.run.request import Outcome
from accelemu.uapi.cmd.tiles import NUMPY_TYPES, TILE, DType
from accelemu.umd.arrays import TYPE_NAMES, Array
from accelemu.umd.hexagon.matmul_plan import HVX_MAX_ROWS
from accelemu.umd.hexagon.weights import quantise
from accelemu.umd.ops.moe import Layer

_EPSILON = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_FP16_TINIEST, _FP16_SMALLEST_NORMAL = 2.0**-24, 2.0**-14


def compare(actual: Array, expected: Array, tolerance: Array | float = 0) -> tuple[bool, str]:
    """Whether all elements agree, and a few words on it. NaN agrees with NaN."""
    with np.errstate(all="ignore"):
        if actual.dtype.kind not in "iu":
            actual = actual.astype(expected.dtype)
        error = np.abs(actual - expected)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        wrong = ~(same | (error <= tolerance))
    if not wrong.any():
        largest = float(error.max(initial=0, where=~same))
        return True, f"largest error {largest:.2g}" if largest else "exact"
    first = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
    note = (
        f"{int(wrong.sum()):,} of {wrong.size:,} elements differ; the first, at {first}, "
        f"is {actual[first]:.6g} and should be {expected[first]:.6g}"
    )
    if np.isinf(actual[first]):
        note += "; sums beyond 65,504 overflow fp16, so scale the inputs"
    return False, note


def checked(name: str, actual: Array, comparison: tuple[bool, str] | None) -> Outcome:
    verified, note = comparison or (None, "")
    return Outcome(verified, {name: actual}, note=note)


def check_matmul(c: Array, a: Array, b: Array, dtype: str, weights: str | None) -> tuple[bool, str]:
    if dtype == "int8":
        exact = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
        limits = np.iinfo(c.dtype)
        return compare(c, exact.clip(limits.min, limits.max))
    given = (a, b)
    rounded = NUMPY_TYPES[TYPE_NAMES[dtype]]
    with np.errstate(all="ignore"):
        quantised = weights in ("q4_0", "q8_0")
        b = _round_trip(b, TYPE_NAMES[str(weights)]) if quantised else b.astype(rounded)
        few = quantised and len(a) <= HVX_MAX_ROWS
        a = _round_trip(a.T, DType.Q8_0).T if few else a.astype(np.float32).astype(rounded)
        a, b = a.astype(np.float32), b.astype(np.float32)
        # Expanded weights and partial sums are each rounded once, by half a unit in the last place.
        expected, magnitude = a @ b, np.abs(a) @ np.abs(b)
        magnitude *= 1.01 * _EPSILON[rounded.name]
        magnitude += np.abs(expected) * _EPSILON[c.dtype.name]
        if dtype == "fp16":  # Below 6e-5 its steps stop shrinking.
            magnitude += _FP16_TINIEST * (len(b) / TILE + 1 + quantised * np.abs(a).sum(1)[:, None])
    verified, note = compare(c, expected, magnitude)
    if dtype == "fp16" and any(
        0 < np.abs(x).max() < _FP16_SMALLEST_NORMAL for x in (*given, expected)
    ):
        note += "; but values this small lose their digits in fp16, so scale the inputs"
    return verified, note


def check_softmax(y: Array, x: Array) -> tuple[bool, str]:
    expected = _softmax(x.astype(np.float32).astype(np.float64))
    return compare(y, expected, 1e-5 * expected + 1e-30)


def check_rms_norm(y: Array, x: Array) -> tuple[bool, str]:
    x = x.astype(np.float32).astype(np.float64)
    expected = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6)
    return compare(y, expected, 1e-5 * np.abs(expected))


def check_attention(
    out: Array, q: Array, k: Array, v: Array, mask: Array | None
) -> tuple[bool, str]:
    q, k, v = (array.astype(np.float16).astype(np.float32) for array in (q, k, v))
    expected, tolerance = np.empty_like(out), np.empty_like(out)
    for head in range(len(q)):
        kv_head = head // (len(q) // len(k))
        scores = q[head] @ k[kv_head].T / np.float32(np.sqrt(q.shape[2]))
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        weights = _softmax(scores)
        expected[head] = weights @ v[kv_head]
        # Scores are rounded to fp16 before exp, and the running output once for each block of keys.
        largest = np.abs(np.where(weights > 1e-6, scores, 0)).max(axis=1, keepdims=True)
        roundings = 4 + 2 * largest + np.sqrt(k.shape[1] / 64)
        tolerance[head] = 2.0**-10 * roundings * (weights @ np.abs(v[kv_head])) + _FP16_TINIEST
    return compare(out, expected, tolerance)


def check_moe(y: Array, layer: Layer, x: Array) -> tuple[bool, str]:
    expected, magnitude = np.zeros((2, *x.shape), np.float32)
    for expert, matrices in enumerate(zip(layer.w_up, layer.w_down, strict=True)):
        up, down = (matrix.astype(np.float32) for matrix in matrices)
        tokens, ranks = np.nonzero(layer.choices == expert)
        gate, value = np.split(x[tokens].astype(np.float32) @ up, 2, axis=1)
        gated, weights = gate / (1 + np.exp(-gate)) * value, layer.weights[tokens, ranks, None]
        expected[tokens] += weights * (gated @ down)
        magnitude[tokens] += weights * (np.abs(gated) @ np.abs(down))
    # Five values on the way are rounded to fp16, each by half a unit in the last place.
    return compare(y, expected, 2.5 * _EPSILON["float16"] * magnitude + _FP16_TINIEST)


def _softmax(x: Array) -> Array:
    with np.errstate(all="ignore"):
        powers = np.exp(x - x.max(axis=-1, keepdims=True))
        weights: Array = powers / powers.sum(axis=-1, keepdims=True)
    return weights


def _round_trip(matrix: Array, dtype: DType) -> Array:
    """What quantising down the columns leaves of `matrix`."""
    levels, scales = quantise(np.pad(matrix, [(0, -len(matrix) % TILE), (0, 0)]), dtype)
    values: Array = (levels * scales.astype(np.float32)).reshape(-1, matrix.shape[1])
    return values[: len(matrix)]
