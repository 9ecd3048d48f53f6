"""The work of each stage: its commands, and beside them the same in numpy, to check against.

A job's arguments are its output, its input and the stage's table. The camera's input is the offset
of the frame in its table, which is the scene. All arithmetic is exact or rounds once, to nearest
even, so the check allows no error at all.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from accelemu.tools.pipeline.scene import Scene
from accelemu.umd import CommandBuilder, Copy, DType, Matmul, Tile, Vector, VectorOp
from accelemu.umd.arrays import Array

_LUMA = {1: (256,), 3: (77, 150, 29), 4: (77, 150, 29, 0)}
"""BT.601's weights, in 256ths."""
_BLACK_LEVEL, _GAIN = 16, 1.25
_PATCH = 16
_STEP = 4


class Stage(NamedTuple):
    name: str
    commands: bytes
    table: Array
    """Constant, and in memory of its own."""
    output_bytes: int
    reference: Callable[[Array], Array]


def make_stages(scene: Scene) -> list[Stage]:
    height, width, channels = scene.shape
    return [
        _camera(scene),
        _isp(height * width, channels),
        _gpu(height, width),
        _npu(height * width),
        _encoder(height, width),
    ]


def _camera(scene: Scene) -> Stage:
    """Captures a frame."""
    cb, (height, width, channels) = CommandBuilder(), scene.shape
    cb.run(Copy(cb.arg(0), cb.arg(2) + cb.arg(1), width * channels, height, 0, scene.stride))
    return Stage("camera", bytes(cb), scene.pixels, height * width * channels, lambda frame: frame)


def _isp(pixels: int, channels: int) -> Stage:
    """Takes the luma, less the black level, with a gain."""
    cb, weights = CommandBuilder(), _LUMA[channels]
    table = np.array([_GAIN / 256, -_GAIN * _BLACK_LEVEL, *weights], np.float32)
    luma, raw, affine = Tile(cb.arg(0), DType.U8), Tile(cb.arg(1), DType.U8), _floats(cb, 0)
    cb.run(Matmul(luma, raw, _floats(cb, 2), pixels, 1, channels, scale_bias=affine))

    def reference(frame: Array) -> Array:
        return _to_bytes((frame @ np.array(weights, np.float32) / 256 - _BLACK_LEVEL) * _GAIN)

    return Stage("isp", bytes(cb), table, pixels, reference)


def _gpu(height: int, width: int) -> Stage:
    """Shades each pixel by a texture: a vignette."""
    cb = CommandBuilder()
    y, x = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    texture = (np.rint(256 - 64 * (x * x + y * y)) / 256).astype(np.float32)
    shaded, luma = Tile(cb.arg(0), DType.U8), Tile(cb.arg(1), DType.U8)
    cb.run(Vector(VectorOp.MUL, shaded, height, width, luma, _floats(cb, 0)))
    size = _patches(height * width) * _PATCH
    return Stage("gpu", bytes(cb), texture, size, lambda image: _to_bytes(image * texture))


def _npu(pixels: int) -> Stage:
    """Sharpens each run of 16 pixels, with an integer linear layer."""
    cb, patches = CommandBuilder(), _patches(pixels)
    weights = 3 * np.eye(_PATCH) - np.eye(_PATCH, k=1) - np.eye(_PATCH, k=-1)
    weights[0, 0] = weights[-1, -1] = 2
    sharp, image = Tile(cb.arg(0), DType.U8), Tile(cb.arg(1), DType.U8)
    cb.run(Matmul(sharp, image, Tile(cb.arg(2), DType.I8), patches, _PATCH, _PATCH))

    def reference(image: Array) -> Array:
        runs = np.pad(image.ravel(), (0, -pixels % _PATCH)).reshape(-1, _PATCH)
        wide = np.pad(runs, [(0, 0), (1, 1)], "edge").astype(np.int16)
        result = (3 * wide[:, 1:-1] - wide[:, :-2] - wide[:, 2:]).clip(0, 255)
        return result.ravel()[:pixels].reshape(image.shape)

    return Stage("npu", bytes(cb), weights.astype(np.int8), patches * _PATCH, reference)


def _encoder(height: int, width: int) -> Stage:
    """Quantises each pixel, and predicts it from the one above.

    Its output is the residuals, a row of zeros to predict the first from, and the quantised frame.
    """
    cb, pixels = CommandBuilder(), height * width
    residuals, image = Tile(cb.arg(0), DType.I8), Tile(cb.arg(1), DType.U8)
    above, own = (Tile(cb.arg(0) + pixels + skip, DType.I8) for skip in (0, width))
    cb.run(Vector(VectorOp.FLOOR_DIV, own, height, width, image, scalar=_STEP))
    cb.run(Vector(VectorOp.SUB, residuals, height, width, own, above))

    def reference(image: Array) -> Array:
        return np.diff(image // _STEP, axis=0, prepend=0).astype(np.int8)

    return Stage("encoder", bytes(cb), np.empty(0), 2 * pixels + width, reference)


def _floats(cb: CommandBuilder, first: int) -> Tile:
    return Tile(cb.arg(2) + 4 * first, DType.F32)


def _patches(pixels: int) -> int:
    return -(-pixels // _PATCH)


def _to_bytes(values: Array) -> Array:
    rounded: Array = np.rint(values).clip(0, 255).astype(np.uint8)
    return rounded
