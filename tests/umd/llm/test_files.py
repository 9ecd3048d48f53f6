"""Reading models: configurations, safetensors, GGUF, tokenizers, and the hub."""

import json
import math
import types

import gguf
import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from tiny_models import END, LLAMA, QWEN3, START, random_weights, write_folder, write_gguf

from accelemu.uapi.errors import InputError
from accelemu.umd.llm.checkpoint import open_checkpoint
from accelemu.umd.llm.config import BUILT_IN, Config
from accelemu.umd.llm.tokenizer import Tokenizer
from accelemu.umd.llm.weights import stacked

Q = "model.layers.0.self_attn.q_proj.weight"


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "model", LLAMA, random_weights(LLAMA))


def read_all(path):
    checkpoint = open_checkpoint(str(path))
    checkpoint.tokenizer().encode("hello", chat=True)
    return {name: weight.values() for name, weight in checkpoint.weights.items()}


@pytest.mark.parametrize(
    ("name", "millions"),
    [("smollm2-135m", 135), ("llama-3.2-1b", 1236), ("qwen3-0.6b", 596), ("qwen3-4b", 4022)],
)
def test_built_in_configurations_have_their_models_sizes(name, millions):
    assert round(BUILT_IN[name].parameters / 1e6) == millions


def test_llama_3_stretches_only_the_long_wavelengths():
    scaling = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    scaling["original_max_position_embeddings"] = 128
    expected = []
    for rate in (500 ** (-pair / 8) for pair in range(8)):
        length = math.tau / rate
        smooth = (128 / length - 1) / (4 - 1)
        between = (1 - smooth) * rate / 8 + smooth * rate
        expected.append(rate if length < 128 / 4 else rate / 8 if length > 128 else between)
    config = Config.from_json(LLAMA | {"rope_scaling": scaling}, "")
    assert config.frequencies() == pytest.approx(expected)
    assert len(set(np.round(config.stretch, 6))) > 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2'; expected 'llama' or"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": "96"}, "hidden_size is '96'; expected a positive number"),
        ({"num_hidden_layers": 10**9}, "expected a whole number up to 1,024"),
        ({"num_key_value_heads": 4}, "must be a multiple of num_key_value_heads"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'; expected 'silu'"),
        ({"attention_bias": True}, "attention_bias"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_type is 'yarn'"),
        ({"intermediate_size": 128}, r"gate_proj.weight has shape \(160, 96\).*needs \(128, 96\)"),
        ({"num_hidden_layers": 3}, "has no tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "has no use for tensor 'model.layers.1"),
    ],
)
def test_a_configuration_that_cannot_be_run_rightly_is_refused(folder, change, message):
    (folder / "config.json").write_text(json.dumps(LLAMA | change))
    with pytest.raises(InputError, match=message):
        read_all(folder)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("config.json", lambda data: data[:-5], "config.json is not JSON"),
        ("tokenizer.json", lambda data: data[:99], "tokenizer.json has no usable tokenizer"),
        ("tokenizer_config.json", lambda data: data.replace(b"endfor", b"x"), "chat template"),
        ("model.safetensors", lambda data: data[:-1], "not a whole safetensors file: it has"),
        ("model.safetensors", lambda data: b"", "length of a header"),
        ("model.safetensors", lambda data: b"version https://git-lfs", "git lfs pull"),
        ("model.safetensors", lambda data: data.replace(b"[96]", b"[97]"), "shape needs 194"),
        ("model.safetensors", lambda data: data[:-2] + b"\xff\xff", "has a NaN"),
    ],
)
def test_a_damaged_file_is_named(folder, file, damage, message):
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(InputError, match=message):
        read_all(folder)


def test_weights_may_be_named_and_a_configuration_may_have_a_byte_order_mark(folder):
    (folder / "config.json").write_text(json.dumps(LLAMA), "utf-8-sig")
    tuned = random_weights(LLAMA, seed=1)
    safetensors.numpy.save_file(tuned, folder / "tuned.safetensors")
    assert np.array_equal(read_all(folder / "tuned.safetensors")[Q], tuned[Q])


def test_neither_a_pickle_nor_a_file_outside_the_folder_is_read(folder):
    (folder / "model.safetensors").rename(folder.parent / "outside")
    (folder / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(InputError, match="Pickled weights are never read"):
        read_all(folder)
    index = {"weight_map": {Q: "../outside"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="outside the model's folder"):
        read_all(folder)


@pytest.mark.parametrize("kind", ["BF16", "Q8_0", "Q4_0", "Q5_1"])
def test_gguf_weights_keep_their_values(tmp_path, kind):
    held = write_gguf(tmp_path / "m.gguf", LLAMA, random_weights(LLAMA), lambda _: kind)
    read = read_all(tmp_path / "m.gguf")
    assert all(np.array_equal(read[name], values) for name, values in held.items())
    weight = open_checkpoint(str(tmp_path / "m.gguf")).weights[Q]
    assert weight.format == {"BF16": "fp16", "Q4_0": "q4_0"}.get(kind, "q8_0")
    if kind.lower() == weight.format:
        levels, scales = stacked([weight], weight.format)
        assert np.array_equal((levels * scales.astype(np.float32)).reshape(96, 96).T, held[Q])


def test_a_damaged_gguf_header_is_read_or_refused_and_never_crashes(tmp_path, rng):
    path = tmp_path / "m.gguf"
    write_gguf(path, QWEN3, random_weights(QWEN3), lambda _: "Q4_0")
    whole, header = path.read_bytes(), gguf.GGUFReader(path).data_offset
    for size in (0, 3, 20, header // 2, header, len(whole) - 40):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"m\.gguf is not a whole GGUF file"):
            read_all(path)
    refusals = 0
    for at in [*rng.integers(600, size=40), *rng.integers(header - 1100, header, size=40)]:
        path.write_bytes(whole[:at] + rng.bytes(1) + whole[at + 1 :])
        try:
            read_all(path)
        except InputError:
            refusals += 1
    assert refusals > 40


def test_both_forms_of_a_tokenizer_agree(folder, tmp_path):
    write_gguf(tmp_path / "m.gguf", LLAMA, random_weights(LLAMA))
    for path in (folder, tmp_path / "m.gguf"):
        tokenizer = open_checkpoint(str(path)).tokenizer()
        assert tokenizer.encode("hello é", chat=True) == [START, 259, *" é".encode(), END]
        assert tokenizer.ends == {END}
        assert list(map(tokenizer.stream([259]), [*"é".encode(), END])) == ["", "é", ""]


@pytest.mark.parametrize(
    ("rules", "expected"), [("gpt-2", [3, 3]), ("llama-bpe", [3, 0, 1]), ("qwen2", [0, 1, 0, 1])]
)
def test_gguf_names_the_rules_that_split_digits(rules, expected):
    own = {"model": "gpt2", "pre": rules, "tokens": ["1", "2", "3", "12"], "merges": ["1 2"]}
    tokenizer = Tokenizer.from_gguf({f"tokenizer.ggml.{k}": v for k, v in own.items()}, "")
    assert tokenizer.encode("1212") == expected


def test_sentence_pieces_merge_by_score_and_fall_back_on_bytes():
    tokens = ["<s>", "\u2581", "a", "b", "c", "ab", "bc", *(f"<0x{n:02X}>" for n in range(256))]
    own = {"model": "llama", "tokens": tokens, "bos_token_id": 0}
    own |= {"scores": [0.0] * 5 + [-2.0, -1.0] + [0.0] * 256, "token_type": [3] + [1] * 262}
    tokenizer = Tokenizer.from_gguf({f"tokenizer.ggml.{k}": v for k, v in own.items()}, "")
    assert tokenizer.encode("abc ab!") == [0, 1, 2, 6, 1, 5, 7 + ord("!")]
    assert "".join(map(tokenizer.stream([0, 2]), [1, 5, 7 + ord("!")])) == " ab!"


def test_the_hub_is_asked_only_for_what_is_needed(folder, monkeypatch):
    asked = []

    def download(repository, file):
        asked.append(file)
        if repository != "owner/tiny":
            raise ConnectionError("no route\nand more")
        if not (folder / file).exists():
            error = OSError("absent")
            error.response = types.SimpleNamespace(status_code=404)
            raise error
        return folder / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert open_checkpoint("owner/tiny").config.hidden == 96
    assert asked == ["config.json"]
    assert np.array_equal(read_all("owner/tiny")[Q], random_weights(LLAMA)[Q])
    with pytest.raises(InputError, match=r"owner/other is no folder here.*: no route$"):
        open_checkpoint("owner/other")
