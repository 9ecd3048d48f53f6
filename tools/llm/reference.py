"""A Llama or Qwen3 decoder in numpy's float32, to check the device's and to time it against.

It shares only the configuration's numbers with the graphs. It asks for each weight as it uses it,
so checking a text takes one pass over the files, and little memory.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from accelemu.umd.arrays import Array
from accelemu.umd.llm.config import Config

Weights = Callable[[str], Iterable[Array]]
"""Gives a tensor, by its name in a Hugging Face checkpoint, in one or more runs of rows."""


class Reference:
    """Each call continues the text of those before it."""

    def __init__(self, config: Config, weights: Weights) -> None:
        self._config, self._weights = config, weights
        nothing = np.zeros((config.kv_heads, 0, config.head_size), np.float32)
        self._past = [(nothing, nothing)] * config.layers

    def logits(self, tokens: Sequence[int], last: int = 1) -> Array:
        """Those that follow each of the `last` tokens."""
        x = self._embed(np.array(tokens))
        for layer in range(self._config.layers):
            own = f"model.layers.{layer}"
            x = x + self._attention(self._norm(x, f"{own}.input_layernorm"), layer)
            normed = self._norm(x, f"{own}.post_attention_layernorm")
            gate, up = (self._linear(normed, f"{own}.mlp.{n}_proj") for n in ("gate", "up"))
            x = x + self._linear(gate * (1 + np.tanh(gate / 2)) / 2 * up, f"{own}.mlp.down_proj")
        head = "model.embed_tokens" if self._config.tied else "lm_head"
        return self._linear(self._norm(x[-last:], "model.norm"), head)

    def _embed(self, tokens: Array) -> Array:
        x, first = np.empty((len(tokens), self._config.hidden), np.float32), 0
        for rows in self._weights("model.embed_tokens.weight"):
            here = (tokens >= first) & (tokens < first + len(rows))
            x[here] = rows[tokens[here] - first]
            first += len(rows)
        return x

    def _attention(self, x: Array, layer: int) -> Array:
        config, own = self._config, f"model.layers.{layer}.self_attn"
        count, size = len(x), config.head_size
        q, k, v = (
            self._linear(x, f"{own}.{name}_proj").reshape(count, -1, size).swapaxes(0, 1)
            for name in "qkv"
        )
        if config.normed_heads:
            q, k = self._norm(q, f"{own}.q_norm"), self._norm(k, f"{own}.k_norm")
        keys, values = self._past[layer]
        positions = keys.shape[1] + np.arange(count)
        keys = np.concatenate([keys, self._rotate(k, positions)], axis=1)
        values = np.concatenate([values, v], axis=1)
        self._past[layer] = keys, values
        groups = self._rotate(q, positions).reshape(config.kv_heads, -1, count, size)
        unseen = np.arange(keys.shape[1]) > positions[:, None]
        heads = []
        for group, own_keys, own_values in zip(groups, keys, values, strict=True):
            scores = np.where(unseen, -np.inf, group @ own_keys.T * size**-0.5)
            powers = np.exp(scores - scores.max(-1, keepdims=True))
            heads += list(powers / powers.sum(-1, keepdims=True) @ own_values)
        return self._linear(np.hstack(heads), f"{own}.o_proj")

    def _rotate(self, x: Array, positions: Array) -> Array:
        half = x.shape[-1] // 2
        rates = self._config.theta ** (-np.arange(half) / half) / np.array(self._config.stretch)
        turns = np.exp(1j * positions[:, None] * rates).astype(np.complex64)
        turned = (x[..., :half] + 1j * x[..., half:]) * turns
        return np.concatenate([turned.real, turned.imag], axis=-1)

    def _norm(self, x: Array, name: str) -> Array:
        (scale,) = self._weights(f"{name}.weight")
        return np.asarray(
            x / np.sqrt((x * x).mean(-1, keepdims=True) + self._config.epsilon) * scale
        )

    def _linear(self, x: Array, name: str) -> Array:
        return np.hstack([x @ rows.T for rows in self._weights(f"{name}.weight")])
