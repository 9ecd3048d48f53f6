"""A Llama or Qwen3 decoder's forward pass, as a graph for a fixed number of tokens.

A run is given the tokens' embeddings and the position of the first. It returns the logits that
follow the last. Sums and the residual stream are float32, and the cache is fp16.
"""

from typing import Any

import attrs
import numpy as np

from accelemu.umd import ops
from accelemu.umd.compiler import Options
from accelemu.umd.graph import Graph, Tensor
from accelemu.umd.hexagon.matmul_plan import HVX_MAX_ROWS
from accelemu.umd.llm import kernels
from accelemu.umd.llm.config import FINAL_NORM, in_layer
from accelemu.umd.llm.decoder import OUTPUT, Decoder
from accelemu.umd.ops.linear import linear

_ON_VECTOR_UNIT = Options(disable=frozenset({"map_engines"}))
_KEYS_AT_ONCE = 128


def forward(decoder: Decoder, name: str, tokens: int) -> Graph:
    return _Builder(decoder, Graph(name), tokens).build()


class _Builder:
    def __init__(self, decoder: Decoder, graph: Graph, tokens: int) -> None:
        self._decoder, self._config = decoder, decoder.config
        self._graph, self._tokens = graph, tokens
        self._position = graph.integer("position", most=decoder.positions - tokens)
        self._layer = 0
        # A VTCM with room for the library's panels of weights also holds any row of activations.
        self._roomy = all(matrix.packing.tiled for matrix in decoder.matrices.values())

    def build(self) -> Graph:
        x = self._graph.input("embeddings", (self._tokens, self._config.hidden), np.float32)
        for layer in range(self._config.layers):
            self._layer = layer
            x = self._sum("attn_add", x, self._attention(x))
            x = self._sum("ffn_add", x, self._feed_forward(x))
        self._layer, role = OUTPUT
        self._graph.output("logits", self._normed_product(x[-1:], FINAL_NORM, role))
        return self._graph

    def _attention(self, x: Tensor) -> Tensor:
        config, tokens = self._config, self._tokens
        qkv = self._normed_product(x, in_layer(self._layer, "input_layernorm"), "qkv")
        qkv = qkv.reshape(tokens, -1, config.head_size)
        queries = self._graph.empty((config.heads, tokens, config.head_size), np.float16)
        keys, values = self._decoder.caches[self._layer]
        self._place("q", queries, qkv, 0)
        self._place("k", keys, qkv, config.heads)
        self._place("v", values, qkv, config.heads + config.kv_heads)
        constants = {"position": self._position}
        constants |= self._tiles(BM=config.heads // config.kv_heads, BN=_KEYS_AT_ONCE)
        if self._roomy and tokens <= HVX_MAX_ROWS:  # FA-1
            constants |= {"options": _ON_VECTOR_UNIT}
        shape, dtype = (tokens, config.heads, config.head_size), self._input_type("attn_out")
        inputs = (queries, keys, values)
        call = ops.Call(kernels.cached_attention_kernel, inputs, shape, dtype, constants)
        attended = self._add("attention", "attention", call)
        return self._product(attended.reshape(tokens, -1), "attn_out")

    def _place(self, name: str, target: Tensor, qkv: Tensor, first: int) -> None:
        scale = self._decoder.scales.get(in_layer(self._layer, f"self_attn.{name}_norm"))
        inputs = (qkv, scale, None if name == "v" else self._decoder.turns)
        constants = {"position": self._position, "first": first, "cached": name != "q"}
        constants |= {"epsilon": self._config.epsilon, **self._tiles(BM=target.shape[0])}
        call = ops.Call(kernels.place_heads_kernel, inputs, target.shape, target.dtype, constants)
        self._add(name, "cache_store" if name == "v" else "rope", call, target)

    def _feed_forward(self, x: Tensor) -> Tensor:
        scale, width = in_layer(self._layer, "post_attention_layernorm"), self._config.intermediate
        inputs, shape = (self._normed_product(x, scale, "gate_up"),), (self._tokens, width)
        tiles = self._tiles(BM=1, BN=width)
        call = ops.Call(kernels.swiglu_kernel, inputs, shape, self._input_type("down"), tiles)
        return self._product(self._add("swiglu", "swiglu", call), "down")

    def _sum(self, name: str, x: Tensor, change: Tensor) -> Tensor:
        call = ops.elementwise("add", x, change)
        return self._add(name, "add", call, **self._tiles(BM=1, BN=x.size))

    def _normed_product(self, x: Tensor, scale: str, role: str) -> Tensor:
        call = ops.rms_norm(x, self._decoder.scales[scale], epsilon=self._config.epsilon)
        call = attrs.evolve(call, dtype=self._input_type(role))
        normed = self._add(f"{role}_norm", "rms_norm", call, **self._tiles(BM=1, BN=x.size))
        return self._product(normed, role)

    def _product(self, x: Tensor, role: str) -> Tensor:
        _, packing, parts = self._decoder.matrices[self._layer, role]
        return self._add(role, f"matmul {role}", linear(x, packing, *parts))

    def _input_type(self, role: str) -> Any:
        return self._decoder.matrices[self._layer, role].packing.input_type

    def _tiles(self, **sizes: int) -> dict[str, Any]:
        """For one token, tiles that need no padding, where they are sure to fit. Else a search."""
        return sizes if self._roomy and self._tokens == 1 else {}

    def _add(
        self, name: str, op: str, call: ops.Call, out: Tensor | None = None, **tiles: Any
    ) -> Tensor:
        name = name if self._layer < 0 else f"blk.{self._layer}.{name}"
        return self._graph.add(call, name=name, op=op, out=out, **tiles)
