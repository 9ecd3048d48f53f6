"""A Llama or Qwen3 decoder as graphs: one for each number of tokens that a run takes.

The graphs share the weights and the KV cache. A run is given its tokens' embeddings, and returns the
logits that follow the last. Sums and the residual stream are float32, and the cache is fp16.
"""

import functools
from typing import NamedTuple

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import TILE
from accelemu.uapi.errors import InputError
from accelemu.umd import ops
from accelemu.umd.device import Device
from accelemu.umd.graph import Graph, Tensor
from accelemu.umd.graph.tensor import Integer
from accelemu.umd.llm import kernels
from accelemu.umd.llm.checkpoint import Checkpoint
from accelemu.umd.llm.config import EMBEDDING, FINAL_NORM, HEAD, in_layer
from accelemu.umd.llm.weights import stacked
from accelemu.umd.matmul import Array
from accelemu.umd.ops.linear import Packing, linear

_MATRICES = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attn_out": ("self_attn.o_proj",),
    "gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
}
"""Products of one input are made as one."""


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
        config, self._device = self.config, device
        self._shapes, self._lasting = config.shapes(), Graph()
        self.matrices = {
            (layer, role): self._matrix(tuple(in_layer(layer, name) for name in names), format)
            for layer in range(config.layers)
            for role, names in _MATRICES.items()
        }
        # llama.cpp's Q4_0 files also keep a finer head, since its errors go straight into logits.
        head = (EMBEDDING if config.tied else HEAD,)
        self.matrices[-1, "head"] = self._matrix(head, "q8_0" if format == "q4_0" else format)
        self._scales = {
            name: self._lasting.constant(
                functools.partial(self._read, name), shape, np.float32, name=name
            )
            for name, shape in self._shapes.items()
            if len(shape) == 1
        }
        shape = (config.kv_heads, positions, config.head_size)
        self._caches = [
            [self._lasting.state(f"{kind}{layer}", shape, np.float16) for kind in "kv"]
            for layer in range(config.layers)
        ]
        self._turns = self._lasting.constant(self._rope_table, shape[1:], np.float32, name="rope")

    @property
    def weight_bytes(self) -> int:
        matrices = sum(matrix.packing.nbytes for matrix in self.matrices.values())
        return matrices + sum(scale.nbytes for scale in self._scales.values())

    @property
    def cache_bytes(self) -> int:
        return sum(cache.nbytes for pair in self._caches for cache in pair)

    def graph(self, name: str, tokens: int) -> Graph:
        graph = Graph(name)
        x = graph.input("embeddings", (tokens, self.config.hidden), np.float32)
        position = graph.integer("position", most=self.positions - tokens)
        for layer in range(self.config.layers):
            x = self._layer(_Nodes(graph, f"blk.{layer}."), layer, x, position)
        nodes = _Nodes(graph, "")
        graph.output("logits", self._normed_product(nodes, x[-1:], FINAL_NORM, -1, "head"))
        return graph

    def _layer(self, nodes: "_Nodes", layer: int, x: Tensor, position: Integer) -> Tensor:
        qkv = self._normed_product(nodes, x, in_layer(layer, "input_layernorm"), layer, "qkv")
        attended = self._attention(nodes, layer, qkv, position)
        change = self._product(nodes, attended, layer, "attn_out")
        x = nodes.add("attn_add", "add", ops.elementwise("add", x, change))

        norm = in_layer(layer, "post_attention_layernorm")
        gate_up = self._normed_product(nodes, x, norm, layer, "gate_up")
        shape = (x.shape[0], self.config.intermediate)
        dtype = self.matrices[layer, "down"].packing.input_type
        gated = nodes.add(
            "swiglu", "swiglu", ops.Call(kernels.swiglu_kernel, (gate_up,), shape, dtype)
        )
        change = self._product(nodes, gated, layer, "down")
        return nodes.add("ffn_add", "add", ops.elementwise("add", x, change))

    def _attention(self, nodes: "_Nodes", layer: int, qkv: Tensor, position: Integer) -> Tensor:
        config, (keys, values), tokens = self.config, self._caches[layer], qkv.shape[0]
        heads = qkv.reshape(tokens, -1, config.head_size)
        queries = nodes.graph.empty((config.heads, tokens, config.head_size), np.float16)
        for name, op, target, first in (
            ("q", "rope", queries, 0),
            ("k", "rope", keys, config.heads),
            ("v", "cache_store", values, config.heads + config.kv_heads),
        ):
            scale = self._scales.get(in_layer(layer, f"self_attn.{name}_norm"))
            inputs = (heads, scale, self._turns if op == "rope" else None)
            constants = {"first": first, "cached": name != "q", "epsilon": config.epsilon}
            constants["position"] = position
            call = ops.Call(kernels.place_heads_kernel, inputs, target.shape, np.float16, constants)
            nodes.add(name, op, call, target)
        shape = (tokens, config.heads, config.head_size)
        dtype = self.matrices[layer, "attn_out"].packing.input_type
        inputs, constants = (queries, keys, values), {"position": position}
        call = ops.Call(kernels.cached_attention_kernel, inputs, shape, dtype, constants)
        return nodes.add("attention", "attention", call).reshape(tokens, -1)

    def _normed_product(
        self, nodes: "_Nodes", x: Tensor, scale: str, layer: int, role: str
    ) -> Tensor:
        norm = ops.rms_norm(x, self._scales[scale], epsilon=self.config.epsilon)
        norm = attrs.evolve(norm, dtype=self.matrices[layer, role].packing.input_type)
        return self._product(nodes, nodes.add(f"{role}_norm", "rms_norm", norm), layer, role)

    def _product(self, nodes: "_Nodes", x: Tensor, layer: int, role: str) -> Tensor:
        _, packing, parts = self.matrices[layer, role]
        return nodes.add(role, f"matmul {role}", linear(x, packing, *parts))

    def _matrix(self, names: tuple[str, ...], format: str | None) -> Matrix:
        outputs, inputs = sum(self._shapes[name][0] for name in names), self._shapes[names[0]][1]
        if format is None:
            stored = {self.checkpoint.stored_format(name) for name in names}
            format = next(each for each in ("fp16", "q8_0", "q4_0") if each in stored)
        if format != "fp16" and inputs % TILE:
            raise InputError(
                f"{names[0]} has {inputs} inputs, and {format} needs a multiple of {TILE}"
            )
        packing = Packing.of(self._device, outputs, inputs, format)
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


class _Nodes(NamedTuple):
    """Adds nodes to a graph, with a common start to their names."""

    graph: Graph
    prefix: str

    def add(self, name: str, op: str, call: ops.Call, out: Tensor | None = None) -> Tensor:
        return self.graph.add(call, name=self.prefix + name, op=op, out=out)
