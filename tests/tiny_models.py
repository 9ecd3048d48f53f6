"""Small random language models, written by the formats' own packages."""

import json

import gguf
import ml_dtypes
import numpy as np
import safetensors.numpy

LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": 262,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "tie_word_embeddings": True,
}
QWEN3 = LLAMA | {
    "model_type": "qwen3",
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "head_dim": 32,
    "tie_word_embeddings": False,
}
TEMPLATE = "{% for m in messages %}<s>{{ m.content }}{% endfor %}{{ eos_token }}"
MERGES = ["h e", "l l", "he ll", "hell o"]
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
TOKENS = [chr(byte if byte in _PRINTABLE else 256 + _OTHERS.index(byte)) for byte in range(256)]
TOKENS += [merge.replace(" ", "") for merge in MERGES] + ["<s>", "</s>"]
"""A byte's token is its value."""
START, END = 260, 261


def head_size(config):
    return config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])


def random_weights(config, seed=0):
    """Float32 arrays that bfloat16 holds exactly."""
    random = np.random.default_rng(seed)
    width, inner, size = config["hidden_size"], config["intermediate_size"], head_size(config)
    q, kv = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    layer = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (q, width),
        "self_attn.k_proj": (kv, width),
        "self_attn.v_proj": (kv, width),
        "self_attn.o_proj": (width, q),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    if config["model_type"] == "qwen3":
        layer |= {"self_attn.q_norm": (size,), "self_attn.k_norm": (size,)}
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = shapes["model.embed_tokens"]
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}

    def draw(shape):
        values = random.standard_normal(shape)
        values = 1 + values / 4 if len(shape) == 1 else values / np.sqrt(shape[1])
        return values.astype(ml_dtypes.bfloat16).astype(np.float32)

    return {f"{name}.weight": draw(shape) for name, shape in shapes.items()}


def write_folder(path, config, weights, shards=1):
    path.mkdir()
    (path / "config.json").write_text(json.dumps(config))
    files = {name: f"part{at % shards}.safetensors" for at, name in enumerate(weights)}
    if shards == 1:
        files = dict.fromkeys(weights, "model.safetensors")
    else:
        (path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    for file in set(files.values()):
        own = {n: w.astype(ml_dtypes.bfloat16) for n, w in weights.items() if files[n] == file}
        safetensors.numpy.save_file(own, path / file)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    rules = {
        "version": "1.0",
        "added_tokens": [
            {"id": at, "content": TOKENS[at], "special": True, **flags} for at in (START, END)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": {t: at for at, t in enumerate(TOKENS)}, "merges": MERGES},
    }
    (path / "tokenizer.json").write_text(json.dumps(rules))
    settings = {"eos_token": "</s>", "chat_template": TEMPLATE}
    (path / "tokenizer_config.json").write_text(json.dumps(settings))
    return path


def byte_pairs(writer, tokens=TOKENS, merges=MERGES, rules="gpt-2", special=(START, END)):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(rules)
    writer.add_token_list(tokens)
    writer.add_token_merges(merges)
    writer.add_token_types([3 if at in special else 1 for at in range(len(tokens))])
    writer.add_eos_token_id(special[-1])
    writer.add_chat_template(TEMPLATE)


def write_gguf(path, config, weights, kind=lambda name: "F16", tokenizer=byte_pairs):
    """As llama.cpp's converter lays a model out. Returns the values that the file then has."""
    architecture, size = config["model_type"], head_size(config)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    tokenizer(writer)
    family = gguf.MODEL_ARCH[architecture.upper()]
    names, held = gguf.get_tensor_name_map(family, config["num_hidden_layers"]), {}
    for name, values in weights.items():
        stored = gguf.GGMLQuantizationType[kind(name) if values.ndim == 2 else "F32"]
        data = gguf.quantize(values, stored)
        held[name] = gguf.dequantize(data, stored)
        if architecture == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            data = data.reshape(-1, 2, size // 2, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(names.get_name(name, (".weight",)) or name, data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return held
