"""How a matmul is cut to fit VTCM: the path, the chunk sizes and the layout (MM-1 to MM-6).

K is split only when even the smallest chunk would not fit, or when asked. The parts are equal, and
the host stores each part's operands apart, so that every part is the same dense problem.
"""

import bisect
from collections.abc import Callable

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import ITEM_BYTES, NUMPY_TYPES, TILE, TILE_BYTES, DType, Word
from accelemu.uapi.errors import InputError
from accelemu.uapi.sizes import ceil_div, round_up
from accelemu.umd.arrays import TYPE_NAMES, Array
from accelemu.umd.hexagon.target import Arena, Slots, Target
from accelemu.umd.hexagon.weights import PACKED_TILE_BYTES, pack_weights
from accelemu.umd.matmul import MatmulSpec

HVX_MAX_ROWS = 4
_SPLIT_DEPTH = 4096
"""The longest part when K has to be split. Longer ones would leave room for only thin chunks."""
_HVX_CHUNK_BYTES = 64 << 10
_STAGING_WIDTHS = (512, 256, 128, 64, 32)
_DMA_ROWS = (1 << 16) - 1


@attrs.frozen
class HmxLayout:
    activations: Slots
    raw: Slots
    weights: Slots
    outputs: Slots
    biases: Slots
    staging: Slots
    """Activations on their way in. It overlays the weights and outputs, which are idle then."""
    staging_width: int
    size: int


@attrs.frozen
class HvxLayout:
    activations: Slots
    raw: Slots
    """Two for each thread."""
    size: int


@attrs.frozen
class MatmulPlan:
    spec: MatmulSpec
    target: Target
    mc: int
    kc: int
    nc: int

    def __str__(self) -> str:
        spec, path = self.spec, "HVX" if self.on_hvx else "HMX"
        shape, tile = f"{spec.m}x{spec.k}x{spec.n}", f"{self.mc}x{self.kc}x{self.nc}"
        return f"matmul {shape} {spec.weights} on {path}, tile {tile}"

    @property
    def on_hvx(self) -> bool:
        return self.spec.m <= HVX_MAX_ROWS or not self.target.use_hmx

    @property
    def pipelined(self) -> bool:
        return self.spec.m > TILE

    @property
    def integer(self) -> bool:
        return self.spec.dtype == "int8"

    @property
    def a_type(self) -> DType:
        """In DDR."""
        return DType.I8 if self.integer else DType.F32

    @property
    def b_type(self) -> DType:
        return TYPE_NAMES[self.spec.weights]

    @property
    def sum_type(self) -> DType:
        """Of the partial sums, which wait in DDR between the parts of K."""
        return DType.I32 if self.integer else DType.F32

    @property
    def parts(self) -> int:
        return int(ceil_div(self.spec.k, self.kc))

    @property
    def n_chunks(self) -> int:
        return int(ceil_div(self.spec.n, self.nc))

    @property
    def steps(self) -> int:
        """How many HMX jobs it takes."""
        return self.parts * int(ceil_div(self.spec.m, self.mc)) * self.n_chunks

    @property
    def needs_workspace(self) -> bool:
        """Whether the partial sums need a buffer of their own, the result's type being narrower."""
        return self.parts > 1 and TYPE_NAMES[self.spec.out] != self.sum_type

    @property
    def vtcm_bytes(self) -> int:
        return self.hvx_layout().size if self.on_hvx else self.hmx_layout().size

    def hmx_layout(self) -> HmxLayout:
        mc, kc, nc, copies = self.mc, self.kc, self.nc, 2 if self.pipelined else 1
        operand, output = (1, 4) if self.integer else (2, 2)
        arena = Arena(self.target.vtcm_base)
        arena.take(256)  # Scales and biases; the space is kept, though they are 1 and 0.
        activations = arena.take(mc * kc * operand)
        shared = arena.used
        raw = arena.take(self._raw_bytes, copies)
        weights = arena.take(nc * kc * operand, copies)
        outputs = arena.take(mc * nc * output, copies)
        biases = arena.take(nc * 4 * self.integer, copies)
        for width in _STAGING_WIDTHS:
            width = min(width, kc)
            overlay = Arena(raw.address)
            blocks = min(2 * self.target.threads, mc // TILE * ceil_div(kc, width))
            staging = overlay.take(TILE * width * ITEM_BYTES[self.a_type], blocks)
            if shared + overlay.used <= arena.used:
                break
        size = max(arena.used, shared + overlay.used)
        return HmxLayout(activations, raw, weights, outputs, biases, staging, width, size)

    def hvx_layout(self) -> HvxLayout:
        arena = Arena(self.target.vtcm_base)
        activations = arena.take(self.spec.m * self.kc * 2)
        raw = arena.take(self._raw_bytes, 2 * min(self.target.threads, self.n_chunks))
        return HvxLayout(activations, raw, arena.used)

    def pack_a(self, a: Array) -> Array:
        """`a` as the kernel reads it: [part][row][k], padded with zeros."""
        packed = np.zeros((self.parts, self.spec.m, self.kc), NUMPY_TYPES[self.a_type])
        for part, rows in enumerate(packed):
            piece = a[:, part * self.kc :][:, : self.kc]
            rows[:, : piece.shape[1]] = piece
        return packed

    def pack_b(self, b: Array) -> Array:
        """`b` as the kernel reads it: [part][packed weights], padded with zeros."""
        k, n = b.shape
        if (k, n % TILE) != (self.parts * self.kc, 0):
            b = np.pad(b, [(0, self.parts * self.kc - k), (0, -n % TILE)])
        return np.stack([pack_weights(part, self.b_type) for part in np.split(b, self.parts)])

    def b_offset(self, part: Word, column: Word) -> Word:
        """Where the weights from `column` on lie in the result of `pack_b`."""
        tiles = (part * ceil_div(self.spec.n, TILE) + column // TILE) * (self.kc // TILE)
        return tiles * PACKED_TILE_BYTES[self.b_type]

    @property
    def _raw_bytes(self) -> int:
        return self.nc // TILE * (self.kc // TILE) * TILE_BYTES[self.b_type]

    def fits(self) -> bool:
        """Whether VTCM holds the layout, and a DMA descriptor each transfer."""
        a_stride = self.kc * ITEM_BYTES[self.a_type]
        return (
            self.vtcm_bytes <= self.target.vtcm_bytes
            and (self.on_hvx or a_stride < 1 << self.target.dma_field_bits)
            and self.nc // TILE * (self.kc // TILE) <= _DMA_ROWS
        )


def plan_matmul(spec: MatmulSpec, target: Target) -> MatmulPlan:
    """Choose the chunks, or check those of `spec.tile`."""
    m, k, n = (round_up(side, TILE) for side in (spec.m, spec.k, spec.n))
    if spec.tile is not None:
        if any(side % TILE for side in spec.tile):
            raise InputError(f"tile sizes must be multiples of {TILE} on Hexagon, not {spec.tile}")
        mc, kc, nc = map(min, spec.tile, (m, k, n))
        plan = MatmulPlan(spec, target, mc, kc, nc)
        if plan.vtcm_bytes > target.vtcm_bytes:
            raise target.too_small(f"tile={mc}x{kc}x{nc}", plan.vtcm_bytes)
        if not plan.fits():
            raise InputError(f"tile={mc}x{kc}x{nc} has too long a K for this device's DMA")
        return plan

    smallest = MatmulPlan(spec, target, TILE, k, TILE)
    if not smallest.fits():
        longest = _largest(min(k, _SPLIT_DEPTH), lambda kc: attrs.evolve(smallest, kc=kc).fits())
        if not longest:
            needed = attrs.evolve(smallest, kc=TILE).vtcm_bytes
            raise target.too_small("the smallest matmul tile", needed)
        smallest = attrs.evolve(smallest, kc=round_up(ceil_div(k, ceil_div(k, longest)), TILE))
    if smallest.on_hvx:
        wanted = _HVX_CHUNK_BYTES * TILE * TILE // (smallest.kc * TILE_BYTES[smallest.b_type])
        return _widest(smallest, max(min(wanted, n // target.threads), TILE))

    tallest = _largest(m, lambda mc: attrs.evolve(smallest, mc=mc).fits())
    plans = (_widest(attrs.evolve(smallest, mc=mc), n) for mc in range(TILE, tallest + 1, TILE))
    return min(
        plans,  # MM-6
        key=lambda p: (3 * n * ceil_div(m, p.mc) + 2 * spec.m * p.n_chunks, -p.mc * p.nc),
    )


def _widest(plan: MatmulPlan, most: int) -> MatmulPlan:
    nc = _largest(most, lambda nc: attrs.evolve(plan, nc=nc).fits())
    return attrs.evolve(plan, nc=max(nc, TILE))


def _largest(most: int, fits: Callable[[int], bool]) -> int:
    """The largest multiple of a tile, up to `most`, that fits; 0 if none does."""
    sizes = range(TILE, most + 1, TILE)
    return TILE * bisect.bisect_left(sizes, True, key=lambda size: not fits(size))
