"""What the camera sees. It lies in the camera's own memory, and a frame is a window on it."""

from typing import Self

import attrs
import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import Array

_CHANNELS = (1, 3, 4)
_PAN = 251
"""A generated scene repeats after this many frames: a prime, so that a stale buffer shows."""


@attrs.frozen(eq=False)
class Scene:
    pixels: Array
    """[clip, row, column, channel], of bytes."""
    width: int
    """Of a frame. If the scene is wider, the camera pans by a column a frame."""

    @classmethod
    def generate(cls, height: int, width: int, random: np.random.Generator) -> Self:
        """Coloured waves, with noise."""
        rows, columns, channels = np.ogrid[:height, : width + _PAN - 1, :3]
        waves = np.sin(columns / (23 + 9 * channels)) * np.cos(rows / 37 + channels)
        noise = random.integers(0, 16, waves.shape, np.uint8)
        return cls((120 + 110 * waves).astype(np.uint8)[None] + noise, width)

    @classmethod
    def of(cls, frames: Array) -> Self:
        """A user's clip, or one picture."""
        pixels = frames if frames.ndim > 2 and frames.shape[-1] in _CHANNELS else frames[..., None]
        pixels = pixels[None] if pixels.ndim == 3 else pixels
        if pixels.ndim != 4 or not pixels.size:
            raise InputError(
                "--in frames must be frames x height x width, with or without a last axis of 1, 3 "
                f"or 4 channels, not of shape {frames.shape}"
            )
        with np.errstate(invalid="ignore"):
            stored = pixels.astype(np.uint8) if pixels.dtype.kind in "biuf" else None
        if stored is None or (stored != pixels).any():
            raise InputError(
                f"--in frames must hold whole numbers from 0 to 255, and this {frames.dtype} array "
                "has others; scale it, and save it as uint8"
            )
        return cls(stored, stored.shape[2])

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of a frame."""
        return self.pixels.shape[1], self.width, self.pixels.shape[3]

    @property
    def stride(self) -> int:
        return int(self.pixels.shape[2] * self.pixels.shape[3])

    def frame(self, index: int) -> Array:
        clip, column = self._place(index)
        return self.pixels[clip, :, column : column + self.width]

    def offset(self, index: int) -> int:
        """Of a frame's first byte."""
        clip, column = self._place(index)
        height, _, channels = self.shape
        return clip * height * self.stride + column * channels

    def _place(self, index: int) -> tuple[int, int]:
        clips, _, columns, _ = self.pixels.shape
        return index % clips, index % (columns - self.width + 1)
