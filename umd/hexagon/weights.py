"""Weights as the host stores them: quantised in blocks along K, then repacked into 32x32 tiles."""

import numpy as np

from accelemu.uapi.cmd.tiles import NUMPY_TYPES, TILE, DType
from accelemu.uapi.structs import Bytes
from accelemu.umd.arrays import Array

PACKED_TILE_BYTES = {DType.F16: 2048, DType.I8: 1024, DType.Q4_0: 576, DType.Q8_0: 1088}
"""One tile's worth of weights in DDR."""


def quantise(matrix: Array, dtype: DType) -> tuple[Array, Array]:
    """Signed levels and FP16 scales, for blocks of 32 down each column (QUANT-1, QUANT-2).

    The rows must be a multiple of 32. Both results are indexed [block, row in block, column].
    """
    blocks = matrix.astype(np.float32, copy=False).reshape(-1, TILE, matrix.shape[1])
    low, high = blocks.min(axis=1, keepdims=True), blocks.max(axis=1, keepdims=True)
    if dtype == DType.Q4_0:
        scales, top = np.where(-low > high, low, high) / np.float32(-8), 7
    else:
        scales, top = np.maximum(-low, high) / np.float32(127), 127
    with np.errstate(all="ignore"):
        levels = np.rint(blocks / np.where(scales == 0, np.float32(1), scales))
        return np.minimum(levels, top).astype(np.int8), scales.astype(np.float16)


def pack_weights(matrix: Array, dtype: DType) -> Bytes:
    """A K x N matrix, of whole tiles, as the kernels fetch it: each 32 columns are contiguous."""
    if dtype in NUMPY_TYPES:
        return np.ascontiguousarray(matrix.astype(NUMPY_TYPES[dtype]).T).view(np.uint8).ravel()
    return pack_tiles(*quantise(matrix, dtype), dtype)


def pack_tiles(levels: Array, scales: Array, dtype: DType) -> Bytes:
    """The results of `quantise`, for a multiple of 32 columns."""
    levels, scales = np.ascontiguousarray(levels), np.ascontiguousarray(scales)
    # [N tile][K tile][pair of k][n][k in the pair] (QUANT-3, QUANT-4)
    pairs = levels.reshape(len(levels), TILE // 2, 2, -1, TILE).transpose(3, 0, 1, 4, 2)
    if dtype == DType.Q4_0:
        values = (pairs[..., 0] + 8).astype(np.uint8) | (pairs[..., 1] + 8).astype(np.uint8) << 4
    else:
        values = pairs.view(np.uint8)
    tile_scales = scales.reshape(len(levels), -1, TILE).transpose(1, 0, 2).view(np.uint8)
    tiles: Bytes = np.concatenate([values.reshape(*pairs.shape[:2], -1), tile_scales], axis=2)
    return tiles.ravel()
