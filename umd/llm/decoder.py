"""What a decoder keeps on a device, for all its graphs: weights, a KV cache and RoPE's table.

Only their sizes are worked out here. The values are read when the first graph is prepared.
"""

import functools
from typing import NamedTuple

import numpy as np

from accelemu.uapi.cmd.tiles import TILE
from accelemu.uapi.errors import InputError
from accelemu.uapi.host import available_memory
from accelemu.umd.arrays import Array
from accelemu.umd.device import Device
from accelemu.umd.graph import Graph, Tensor
from accelemu.umd.llm.checkpoint import Checkpoint
from accelemu.umd.llm.config import EMBEDDING, HEAD, in_layer
from accelemu.umd.llm.weights import stacked
from accelemu.umd.native.device import NativeDevice
from accelemu.umd.ops.linear import FORMATS, Packing

_MATRICES = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attn_out": ("self_attn.o_proj",),
    "gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
}
"""Products of one input are made as one."""
OUTPUT = (-1, "head")
"""The key of the output head, among those of layers and roles."""
_PACKING_BYTES = 4
"""What each element of a matrix takes on the host, at most, while it is being packed."""


class Matrix(NamedTuple):
    names: tuple[str, ...]
    """Those of the checkpoint's matrices whose rows it has."""
    packing: Packing
    parts: list[Tensor]


class Decoder:
    """`format` is that of the weights; or None for the nearest to each one's own."""

    def __init__(
        self, checkpoint: Checkpoint, device: Device, format: str | None, positions: int
    ) -> None:
        self.checkpoint, self.config, self.positions = checkpoint, checkpoint.config, positions
        config, self.device = self.config, device
        self._shapes, self._lasting = config.shapes(), Graph()
        self.matrices = {
            (layer, role): self._matrix(tuple(in_layer(layer, name) for name in names), format)
            for layer in range(config.layers)
            for role, names in _MATRICES.items()
        }
        # llama.cpp's Q4_0 files also keep a finer head, since its errors go straight into logits.
        head = (EMBEDDING if config.tied else HEAD,)
        self.matrices[OUTPUT] = self._matrix(head, "q8_0" if format == "q4_0" else format)
        self.scales = {
            name: self._lasting.constant(
                functools.partial(self._read, name), shape, np.float32, name=name
            )
            for name, shape in self._shapes.items()
            if len(shape) == 1
        }
        shape = (config.kv_heads, positions, config.head_size)
        self.caches = [
            [self._lasting.state(f"{kind}{layer}", shape, np.float16) for kind in "kv"]
            for layer in range(config.layers)
        ]
        self.turns = self._lasting.constant(self._rope_table, shape[1:], np.float32, name="rope")

    @property
    def weight_bytes(self) -> int:
        matrices = sum(matrix.packing.nbytes for matrix in self.matrices.values())
        return matrices + sum(scale.nbytes for scale in self.scales.values())

    @property
    def formats(self) -> str:
        """Those of the layers' matrices."""
        used = {each.packing.format for key, each in self.matrices.items() if key != OUTPUT}
        return "+".join(each for each in FORMATS if each in used)

    @property
    def cache_bytes(self) -> int:
        return sum(cache.nbytes for pair in self.caches for cache in pair)

    def check_room(self, *, timing_only: bool) -> None:
        """Refuse a model that is too large, before any of it is fetched or compiled."""
        device, needed = self.device, self.weight_bytes + self.cache_bytes
        limits: list[tuple[int, int | None, str]] = []
        if isinstance(device, NativeDevice):
            limits.append((needed, device.addresses.size, f"a client of {device.name} can map"))
        if not timing_only:
            packings = (matrix.packing for matrix in self.matrices.values())
            packing = _PACKING_BYTES * max(each.outputs * each.inputs for each in packings)
            limits.append((needed + packing, available_memory(), "this computer has free"))
        for size, room, whose in limits:
            if room is not None and size > room:
                raise InputError(
                    f"{self.checkpoint.name} needs {size / 2**20:,.0f} MiB, and {whose} "
                    f"{room / 2**20:,.0f} MiB. Its weights take {self.weight_bytes / 2**20:,.0f} "
                    f"MiB in {self.formats}, and its KV cache {self.cache_bytes / 2**20:,.0f} MiB"
                )

    def _matrix(self, names: tuple[str, ...], format: str | None) -> Matrix:
        outputs, inputs = sum(self._shapes[name][0] for name in names), self._shapes[names[0]][1]
        if format is None:
            stored = {self.checkpoint.stored_format(name) for name in names}
            format = next(each for each in FORMATS if each in stored)
        if format != "fp16" and inputs % TILE:
            raise InputError(
                f"{names[0]} has {inputs} inputs, and {format} needs a multiple of {TILE}"
            )
        packing = Packing.of(self.device, outputs, inputs, format)
        waiting: dict[int, Array] = {}

        def part(index: int) -> Array:
            if index not in waiting:
                matrices = [self.checkpoint.weights[name] for name in names]
                waiting.update(enumerate(packing.pack(stacked(matrices, packing.format))))
            return waiting.pop(index)

        parts = [
            self._lasting.constant(functools.partial(part, index), *form, name=names[0])
            for index, form in enumerate(packing.parts)
        ]
        return Matrix(names, packing, parts)

    def _read(self, name: str) -> Array:
        return self.checkpoint.weights[name].values()

    def _rope_table(self) -> Array:
        angles = np.outer(np.arange(self.positions), self.config.frequencies())
        return np.hstack([np.cos(angles), np.sin(angles)])
