"""A Llama or Qwen3 decoder's forward pass, as a graph for a fixed number of tokens.

A run is given the tokens' embeddings and the position of the first. It returns the logits that
follow the last. Sums and the residual stream are float32, and the cache is fp16.
"""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from accelemu.uapi.sizes import ceil_div
from accelemu.umd import ops
from accelemu.umd.arrays import Array
from accelemu.umd.compiler.backends import backend_for
from accelemu.umd.compiler.backends.hexagon import library
from accelemu.umd.graph import Graph, Tensor
from accelemu.umd.hexagon.attention_plan import AttentionSpec
from accelemu.umd.llm import kernels
from accelemu.umd.llm.config import EMBEDDING, FINAL_NORM, in_layer
from accelemu.umd.llm.decoder import OUTPUT, Decoder
from accelemu.umd.ops.linear import library_of, linear

_TILES_AT_ONCE = 16
"""In a scratchpad. A kernel has under a dozen, which leaves room for what passes between nodes."""


class Forward:
    """`keys` is the most positions that a run fills, its own included."""

    def __init__(self, decoder: Decoder, name: str, tokens: int, keys: int) -> None:
        config, graph = decoder.config, Graph(name)
        self.graph = graph
        self._decoder, self._config, self._tokens = decoder, config, tokens
        self._position = graph.integer("position", most=keys - tokens)
        tiled = all(matrix.packing.tiled for matrix in decoder.matrices.values())
        heads = (config.heads, config.kv_heads, config.head_size)
        spec = AttentionSpec(tokens, keys, *heads, masked=tokens > 1)
        target = library_of(decoder.device) if tiled else None
        self._plan = plan = library.attention_plan(target, spec)
        self._mask = None
        if plan and spec.masked:
            self._mask = graph.input("mask", (plan.kv_blocks, spec.rows, plan.bc), np.float16)
        x = graph.input("embeddings", (tokens, config.hidden), np.float32)
        for layer in range(config.layers):
            self._layer = layer
            x = self._sum("attn_add", x, self._attention(x))
            x = self._sum("ffn_add", x, self._feed_forward(x))
        self._layer, role = OUTPUT
        graph.output("logits", self._normed_product(x[-1:], FINAL_NORM, role))

    def arrays(self, tokens: Sequence[int], position: int) -> dict[str, Array]:
        """The inputs of a run, besides `position`. As in llama.cpp, the host makes them."""
        table = self._decoder.checkpoint.weights[EMBEDDING]
        arrays = {"embeddings": np.vstack([table.rows(at, at + 1).values() for at in tokens])}
        if self._mask is not None:
            blocks, rows, width = self._mask.shape
            own = position + np.arange(rows)[:, None] // (rows // self._tokens)
            unseen = np.arange(blocks * width).reshape(blocks, 1, width) > own
            arrays["mask"] = np.where(unseen, np.float16(-np.inf), np.float16(0))
        return arrays

    def _attention(self, x: Tensor) -> Tensor:
        config, tokens = self._config, self._tokens
        qkv = self._normed_product(x, in_layer(self._layer, "input_layernorm"), "qkv")
        qkv = qkv.reshape(tokens, -1, config.head_size)
        shape = (config.kv_heads, tokens, config.heads // config.kv_heads, config.head_size)
        queries = self.graph.empty(shape, np.float16)
        keys, values = self._decoder.caches[self._layer]
        self._place("q", queries, qkv, 0, config.heads)
        self._place("k", keys, qkv, config.heads, config.kv_heads)
        self._place("v", values, qkv, config.heads + config.kv_heads, config.kv_heads)
        return self._product(self._attend(queries, keys, values).reshape(tokens, -1), "attn_out")

    def _attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        config, dtype = self._config, self._input_type("attn_out")
        constants: dict[str, Any] = {"position": self._position}
        if self._plan is None:
            shape = (self._tokens, config.heads, config.head_size)
            call = ops.Call(kernels.cached_attention_kernel, (q, k, v), shape, dtype, constants)
            return self._add("attention", "attention", call)
        inputs, constants["most"] = (q, k, v, self._mask), self._plan.spec.keys
        call = ops.Call(kernels.hexagon_attention_kernel, inputs, q.shape, dtype, constants)
        grouped = self._add("attention", "attention", call)
        if 1 in q.shape[:2]:
            return grouped
        return self._add("regroup", "attention", ops.transpose(grouped, (1, 0, 2, 3)))

    def _place(self, name: str, target: Tensor, qkv: Tensor, first: int, heads: int) -> None:
        scale = self._decoder.scales.get(in_layer(self._layer, f"self_attn.{name}_norm"))
        inputs = (qkv, scale, None if name == "v" else self._decoder.turns)
        constants = {"position": self._position, "first": first}
        constants |= {"epsilon": self._config.epsilon}
        if tiles := self._tiles(heads if self._tokens == 1 else self._tokens, qkv.shape[2]):
            constants["BM"] = tiles["BM"]
        call = ops.Call(kernels.place_heads_kernel, inputs, target.shape, target.dtype, constants)
        self._add(name, "cache_store" if name == "v" else "rope", call, target)

    def _feed_forward(self, x: Tensor) -> Tensor:
        scale, width = in_layer(self._layer, "post_attention_layernorm"), self._config.intermediate
        inputs, shape = (self._normed_product(x, scale, "gate_up"),), (self._tokens, width)
        tiles = self._tiles(*shape)
        call = ops.Call(kernels.swiglu_kernel, inputs, shape, self._input_type("down"), tiles)
        return self._product(self._add("swiglu", "swiglu", call), "down")

    def _sum(self, name: str, x: Tensor, change: Tensor) -> Tensor:
        if tiles := self._tiles(*x.shape):  # It takes its operands as one long row.
            tiles = {"BM": 1, "BN": tiles["BM"] * tiles["BN"]}
        return self._add(name, "add", ops.elementwise("add", x, change), **tiles)

    def _normed_product(self, x: Tensor, scale: str, role: str) -> Tensor:
        call = ops.rms_norm(x, self._decoder.scales[scale], epsilon=self._config.epsilon)
        call = attrs.evolve(call, dtype=self._input_type(role))
        normed = self._add(f"{role}_norm", "rms_norm", call, **self._tiles(*x.shape))
        return self._product(normed, role)

    def _product(self, x: Tensor, role: str) -> Tensor:
        _, packing, parts = self._decoder.matrices[self._layer, role]
        return self._add(role, f"matmul {role}", linear(x, packing, *parts))

    def _input_type(self, role: str) -> Any:
        return self._decoder.matrices[self._layer, role].packing.input_type

    def _tiles(self, rows: int, width: int) -> dict[str, Any]:
        """As many whole rows as fit, which need no padding; or a search, to share among cores."""
        target = backend_for(self._decoder.device).target
        elements = target.scopes[target.vector.scope].memory.size // _TILES_AT_ONCE // 4
        if width > elements or (self._tokens > 1 and target.blocks > 1):
            return {}
        return {"BM": ceil_div(rows, ceil_div(rows, elements // width)), "BN": width}

    def _add(
        self, name: str, op: str, call: ops.Call, out: Tensor | None = None, **tiles: Any
    ) -> Tensor:
        name = name if self._layer < 0 else f"blk.{self._layer}.{name}"
        return self.graph.add(call, name=name, op=op, out=out, **tiles)
