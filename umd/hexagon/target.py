"""The part of a core that a kernel may use, and how it lays its buffers out in that VTCM."""

from collections.abc import Mapping
from typing import Any, Self

import attrs

from accelemu.uapi.cmd.tiles import VTCM, Word
from accelemu.uapi.errors import InputError
from accelemu.uapi.sizes import round_up

REGION_ALIGNMENT = 2048
"""HMX operands must start on a tile (TILE-1)."""
VECTOR_BYTES = 128


@attrs.frozen
class Target:
    threads: int
    vtcm_bytes: int
    """How much a kernel may use: all of VTCM, unless it runs beside others."""
    dma_field_bits: int = 24
    vtcm_base: int = VTCM
    use_hmx: bool = True
    """False leaves every matmul to HVX, however many rows it has."""

    @classmethod
    def of(cls, figures: Mapping[str, Any]) -> Self:
        for key, least in (("hmx.queue_capacity", 3), ("dma.ring_capacity", 5)):
            if figures[key] < least:  # They do not check pushes, any more than the backend does.
                raise InputError(f"the built-in kernels need '{key}' to be at least {least}")
        return cls(figures["hvx.threads"], figures["vtcm.bytes"], figures["dma.field_bits"])

    def after(self, used: int) -> Self:
        """What is left beside a kernel that uses this many bytes."""
        used = round_up(used, REGION_ALIGNMENT)
        return attrs.evolve(
            self, vtcm_bytes=self.vtcm_bytes - used, vtcm_base=self.vtcm_base + used
        )

    def too_small(self, what: str, needed: int) -> InputError:
        return InputError(
            f"VTCM overflow: {what} needs {needed:,} bytes, and {self.vtcm_bytes:,} are available"
        )


@attrs.frozen
class Slots:
    """Copies of one buffer that a pipeline takes in turn. Index it with the step."""

    address: Word
    size: int
    count: int

    def __getitem__(self, step: Word) -> Word:
        return self.address + step % self.count * self.size


class Arena:
    """Lays regions out one after another. There is no allocator on the device (VTCM-1)."""

    def __init__(self, base: Word) -> None:
        self.base = base
        self.used = 0

    def take(self, size: int, count: int = 1, alignment: int = REGION_ALIGNMENT) -> Slots:
        """`count` copies of a region, each rounded up to `alignment`."""
        slots = Slots(self.base + self.used, round_up(size, alignment), count)
        self.used += slots.size * count
        return slots
