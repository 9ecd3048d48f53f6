"""A model's files: a Hugging Face folder or repository, or one GGUF file.

The configuration is read at once. The weights and the tokenizer wait until they are asked for, so
that a timing-only run, or a model that proves too large, fetches neither.
"""

import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.hub import Repository, locate
from accelemu.umd.llm import gguf_file
from accelemu.umd.llm.config import BUILT_IN, EMBEDDING, FINAL_NORM, HEAD, Config, in_layer
from accelemu.umd.llm.tokenizer import Tokenizer
from accelemu.umd.llm.weights import Weight
from accelemu.umd.ops.call import is_float
from accelemu.umd.safetensors import read_index

_EXPECTED = "a folder with config.json and model.safetensors, a GGUF file, or OWNER/NAME on the hub"
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_ROPE_FACTORS = "rope_freqs.weight"
_GGUF_NAMES = {"token_embd.weight": EMBEDDING, "output.weight": HEAD}
_GGUF_NAMES["output_norm.weight"] = FINAL_NORM
_GGUF_LAYER = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


class Checkpoint:
    """By itself, a configuration that has no files."""

    def __init__(self, name: str, config: Config) -> None:
        self.name, self.config = name, config

    @functools.cached_property
    def weights(self) -> Mapping[str, Weight]:
        """Those of `config.shapes`, with those shapes."""
        found, shapes = self._find_weights(), self.config.shapes()
        for name, shape in shapes.items():
            if name not in found:
                raise InputError(f"{self.name} has no tensor {name}; expected one of shape {shape}")
            if (weight := found[name]).shape != shape:
                raise InputError(
                    f"{weight.data.path}: {weight.name} has shape {weight.shape}, and the "
                    f"configuration needs {shape}"
                )
        for name in found.keys() - shapes.keys() - {HEAD}:
            if not name.endswith("inv_freq"):  # Old checkpoints keep RoPE's frequencies.
                kind = self.config.architecture
                raise InputError(f"{self.name}: this {kind} model has no use for tensor {name!r}")
        return {name: found[name] for name in shapes}

    def tokenizer(self) -> Tokenizer:
        raise self._no_files()

    def stored_format(self, name: str) -> str:
        """The device's format that is nearest to how a matrix is stored."""
        return "fp16"

    def _find_weights(self) -> Mapping[str, Weight]:
        raise self._no_files()

    def _no_files(self) -> InputError:
        return InputError(f"{self.name} is a configuration alone, so it needs --timing-only")


class _Folder(Checkpoint):
    def __init__(self, repository: Repository, config: Path, weights: Path | None = None) -> None:
        self._repository, self._fields, self._named = repository, _read_json(config), weights
        where = str(config) if repository.local else f"{repository.name}/{config.name}"
        super().__init__(repository.name, Config.from_json(self._fields, where))

    def tokenizer(self) -> Tokenizer:
        repository = self._repository
        path, settings = repository.get("tokenizer.json"), self._optional("tokenizer_config.json")
        if "chat_template" not in settings and (found := repository.find("chat_template.jinja")):
            settings["chat_template"] = found.read_text("utf-8", "replace")
        configs = (self._fields, self._optional("generation_config.json"))
        return Tokenizer.from_json(path, settings, [each.get("eos_token_id") for each in configs])

    def _optional(self, file: str) -> dict[str, Any]:
        return _read_json(path) if (path := self._repository.find(file)) else {}

    def _find_weights(self) -> Mapping[str, Weight]:
        stored = {name: a for path in self._shards() for name, a in read_index(path).items()}
        for name, array in stored.items():
            if not is_float(array.dtype):
                raise InputError(f"{array.path}: {name!r} holds {array.dtype}; expected floats")
        return {name: Weight(name, array.shape, array) for name, array in stored.items()}

    def _shards(self) -> list[Path]:
        repository = self._repository
        if path := self._named or repository.find("model.safetensors"):
            return [path]
        if not (path := repository.find("model.safetensors.index.json")):
            raise InputError(
                f"{self.name} has no model.safetensors, nor an index of its parts. Pickled "
                "weights are never read, and --timing-only needs none"
            )
        files = _read_json(path).get("weight_map")
        if not isinstance(files, dict) or not all(isinstance(f, str) for f in files.values()):
            raise InputError(f"{path}: weight_map must give a file for each tensor")
        return [repository.get(file) for file in dict.fromkeys(files.values())]


class _Gguf(Checkpoint):
    def __init__(self, path: Path) -> None:
        self._fields, tensors = gguf_file.read_header(path)
        if self._fields.get("split.count", 0) not in (0, 1):
            raise InputError(f"{path} is one of several parts; join them with llama-gguf-split")
        self._found = {
            _from_gguf(name): Weight(name, shape, data, kind)
            for name, (shape, kind, data) in tensors.items()
        }
        rows = self._found[EMBEDDING].shape[0] if EMBEDDING in self._found else None
        config = Config.from_gguf(self._fields, rows, str(path))
        if factors := self._found.pop(_ROPE_FACTORS, None):
            if factors.shape != (config.head_size // 2,) or factors.values().min() <= 0:
                raise InputError(f"{path}: {_ROPE_FACTORS} must be positive, one for each pair")
            stretch = factors.values() * np.array(config.stretch)
            config = attrs.evolve(config, stretch=tuple(stretch.tolist()))
        super().__init__(str(path), attrs.evolve(config, tied=HEAD not in self._found))

    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_gguf(self._fields, self.name)

    def stored_format(self, name: str) -> str:
        return self.weights[name].format

    def _find_weights(self) -> Mapping[str, Weight]:
        size = self.config.head_size if self.config.architecture == "llama" else 0
        return {
            name: attrs.evolve(weight, interleaved=size * bool(re.search("[qk]_proj", name)))
            for name, weight in self._found.items()
        }


def open_checkpoint(name: str) -> Checkpoint:
    """`name` is a path, a model or a file on the hub, or a key of `BUILT_IN`."""
    if name.lower().endswith(_PICKLES) and not Path(name).is_dir():
        raise InputError(f"{name}: pickled weights are never read; expected {_EXPECTED}")
    if "/" not in name and not (name and Path(name).exists()):
        if name.lower() in BUILT_IN:
            return Checkpoint(name, BUILT_IN[name.lower()])
        raise InputError(
            f"there is no model '{name}'; expected {_EXPECTED}. Of the built-in configurations, "
            f"{did_you_mean(name.lower(), BUILT_IN)}"
        )
    place = locate(name, "llm")
    if isinstance(place, Repository):
        if (config := place.find("config.json")) is None:
            raise InputError(f"{name} has no config.json. For GGUF, give {name}/FILE.gguf")
        return _Folder(place, config)
    if place.suffix.lower() not in (".json", ".safetensors"):
        return _Gguf(place)
    here = Path(name).expanduser().is_file()
    repository = Repository(str(place.parent) if here else "/".join(name.split("/")[:2]), "llm")
    if place.suffix.lower() == ".json":
        return _Folder(repository, place)
    return _Folder(repository, repository.get("config.json"), place)


def _from_gguf(name: str) -> str:
    match = re.fullmatch(r"blk\.(\d{1,9})\.(\w+)\.weight", name)
    if match and match[2] in _GGUF_LAYER:
        return in_layer(int(match[1]), _GGUF_LAYER[match[2]])
    return _GGUF_NAMES.get(name, name)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError(f"{path}: expected a JSON object, not a {type(fields).__name__}")
    return fields
