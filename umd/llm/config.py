"""A model's shape, from a config.json or from a GGUF file's metadata, and the tensors it implies.

Whatever would change the arithmetic and is not built is refused, so that no model runs wrongly.
"""

import math
from collections.abc import Mapping
from typing import Any, Self

import attrs
import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import Array

ARCHITECTURES = ("llama", "mistral", "qwen3")
EMBEDDING, HEAD, FINAL_NORM = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"

_LARGEST = {"layers": 1 << 10, "context": 1 << 30}
_JSON_KEYS = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "intermediate": "intermediate_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_size": "head_dim",
    "vocabulary": "vocab_size",
    "context": "max_position_embeddings",
    "epsilon": "rms_norm_eps",
    "theta": "rope_theta",
}
_GGUF_KEYS = {
    "layers": "block_count",
    "hidden": "embedding_length",
    "intermediate": "feed_forward_length",
    "heads": "attention.head_count",
    "kv_heads": "attention.head_count_kv",
    "head_size": "attention.key_length",
    "vocabulary": "vocab_size",
    "context": "context_length",
    "epsilon": "attention.layer_norm_rms_epsilon",
    "theta": "rope.freq_base",
}
_DEFAULTS = {"context": 2048, "epsilon": 1e-6, "theta": 10000.0}


@attrs.frozen
class Config:
    architecture: str
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    """The most positions that it takes."""
    epsilon: float = 1e-6
    theta: float = 1e6
    tied: bool = True
    """Whether the embedding is also the output head."""
    stretch: tuple[float, ...] = (1.0,)
    """What RoPE's frequencies are divided by: one number, or one for each."""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any], where: str) -> Self:
        architecture = _one_of(fields, "model_type", ARCHITECTURES, where)
        for key, allowed in {
            "hidden_act": (None, "silu"),
            "attention_bias": (None, False),
            "mlp_bias": (None, False),
            "rope_interleaved": (None, False),
            "use_sliding_window": (None, False),
            "partial_rotary_factor": (None, 1),
            "quantization_config": (None,),
        }.items():
            _one_of(fields, key, allowed, where)
        rope = fields.get("rope_parameters") or fields.get("rope_scaling") or {}
        if not isinstance(rope, dict):
            raise InputError(f"{where}: rope_scaling must be an object, not {rope!r}")
        fields = {"rope_theta": rope.get("rope_theta"), **fields}
        if architecture == "qwen3":
            fields.setdefault("head_dim", 128)
        config = cls(architecture, **_sizes(fields, _JSON_KEYS, where))
        context = config.context
        if architecture == "mistral" and fields.get(
            "sliding_window"
        ):  # Until then it hides no key.
            context = min(context, int(_number(fields, "sliding_window", where)))
        tied = _one_of(fields, "tie_word_embeddings", (None, False, True), where)
        stretch = _stretch(config, rope, f"{where}: rope_scaling")
        return attrs.evolve(config, context=context, tied=bool(tied), stretch=stretch)

    @classmethod
    def from_gguf(cls, fields: Mapping[str, Any], vocabulary: int | None, where: str) -> Self:
        architecture = _one_of(fields, "general.architecture", ("llama", "qwen3"), where)
        keys = {name: f"{architecture}.{key}" for name, key in _GGUF_KEYS.items()}
        sizes = _sizes({keys["vocabulary"]: vocabulary, **fields}, keys, where)
        for key, allowed in {
            "expert_count": (None, 0),
            "rope.dimension_count": (None, sizes["head_size"]),
            "attention.value_length": (None, sizes["head_size"]),
            "rope.scaling.type": (None, "none", "linear"),
        }.items():
            _one_of(fields, f"{architecture}.{key}", allowed, where)
        factor = f"{architecture}.rope.scaling.factor"
        scaled = fields.get(factor) and fields.get(f"{architecture}.rope.scaling.type") != "none"
        return cls(
            architecture, **sizes, stretch=(_number(fields, factor, where) if scaled else 1,)
        )

    @property
    def normed_heads(self) -> bool:
        return self.architecture == "qwen3"

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes().values()))

    def frequencies(self) -> Array:
        """RoPE's angle for each pair of a head's elements, at position 1."""
        powers = np.arange(0, self.head_size, 2) / self.head_size
        return np.asarray(self.theta**-powers / np.array(self.stretch))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor, by its name in a Hugging Face checkpoint. Matrices are [output, input]."""
        hidden, size = self.hidden, self.head_size
        layer: dict[str, tuple[int, ...]] = {
            "input_layernorm": (hidden,),
            "self_attn.q_proj": (self.heads * size, hidden),
            "self_attn.k_proj": (self.kv_heads * size, hidden),
            "self_attn.v_proj": (self.kv_heads * size, hidden),
            "self_attn.o_proj": (hidden, self.heads * size),
            "post_attention_layernorm": (hidden,),
            "mlp.gate_proj": (self.intermediate, hidden),
            "mlp.up_proj": (self.intermediate, hidden),
            "mlp.down_proj": (hidden, self.intermediate),
        }
        if self.normed_heads:
            layer |= {"self_attn.q_norm": (size,), "self_attn.k_norm": (size,)}
        shapes = {in_layer(n, name): layer[name] for n in range(self.layers) for name in layer}
        shapes |= {EMBEDDING: (self.vocabulary, hidden), FINAL_NORM: (hidden,)}
        return shapes if self.tied else shapes | {HEAD: shapes[EMBEDDING]}


def in_layer(layer: int, name: str) -> str:
    return f"model.layers.{layer}.{name}.weight"


BUILT_IN = {
    "smollm2-135m": Config("llama", 30, 576, 1536, 9, 3, 64, 49152, 8192),
    "llama-3.2-1b": Config("llama", 16, 2048, 8192, 32, 8, 64, 128256, 131072),
    "llama-3.2-3b": Config("llama", 28, 3072, 8192, 24, 8, 128, 128256, 131072),
    "qwen3-0.6b": Config("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 40960),
    "qwen3-1.7b": Config("qwen3", 28, 2048, 6144, 16, 8, 128, 151936, 40960),
    "qwen3-4b": Config("qwen3", 36, 2560, 9728, 32, 8, 128, 151936, 40960),
}
"""The sizes of some public models, to be timed with no files."""


def _one_of(fields: Mapping[str, Any], key: str, allowed: tuple[Any, ...], where: str) -> Any:
    value = fields.get(key)
    if value not in allowed:
        names = " or ".join(repr(each) for each in allowed if each is not None) or "none"
        given = "missing" if value is None else f"{value!r:.60}"
        raise InputError(f"{where}: {key} is {given}; expected {names}")
    return value


def _number(fields: Mapping[str, Any], key: str, where: str) -> float:
    value = fields.get(key)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e30:
        given = "missing" if value is None else f"{value!r:.60}"
        raise InputError(f"{where}: {key} is {given}; expected a positive number")
    return value


def _sizes(fields: Mapping[str, Any], keys: Mapping[str, str], where: str) -> dict[str, Any]:
    sizes: dict[str, Any] = {}
    for name, key in keys.items():
        defaults = dict(_DEFAULTS)
        if "heads" in sizes:
            defaults |= {"kv_heads": sizes["heads"], "head_size": sizes["hidden"] // sizes["heads"]}
        given = fields if fields.get(key) is not None else {key: defaults.get(name)}
        value, most = _number(given, key, where), _LARGEST.get(name, 1 << 22)
        if name not in ("epsilon", "theta") and not (isinstance(value, int) and value <= most):
            raise InputError(f"{where}: {key} is {value}; expected a whole number up to {most:,}")
        sizes[name] = value
    if sizes["heads"] % sizes["kv_heads"]:
        raise InputError(f"{where}: {keys['heads']} must be a multiple of {keys['kv_heads']}")
    if sizes["head_size"] % 2:
        raise InputError(f"{where}: {keys['head_size']} is {sizes['head_size']}; RoPE needs pairs")
    return sizes


def _stretch(config: Config, rope: Mapping[str, Any], where: str) -> tuple[float, ...]:
    rope = {"rope_type": rope.get("type"), **rope}
    kind = _one_of(rope, "rope_type", (None, "default", "linear", "llama3"), where)
    if kind in (None, "default"):
        return (1.0,)
    factor = _number(rope, "factor", where)
    if kind == "linear":
        return (factor,)
    # Llama 3 slows the pairs that turn few times in its first context, and ramps up to the others.
    low, high = (_number(rope, f"{end}_freq_factor", where) for end in ("low", "high"))
    if low >= high:
        raise InputError(f"{where}: low_freq_factor must be below high_freq_factor")
    context = _number(rope, "original_max_position_embeddings", where)
    kept = np.clip((context * config.frequencies() / math.tau - low) / (high - low), 0, 1)
    return tuple((1 / ((1 - kept) / factor + kept)).tolist())
