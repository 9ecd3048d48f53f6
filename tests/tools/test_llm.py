"""`accelemu run llm`, as a user calls it. The reference is given the arrays that were written."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from command_line import accelemu
from tiny_models import END, LLAMA, QWEN3, random_weights, write_folder, write_gguf

from accelemu.tools.llm.reference import Reference
from accelemu.uapi.errors import InputError
from accelemu.umd.llm import decoder
from accelemu.umd.llm.checkpoint import open_checkpoint
from accelemu.umd.llm.config import Config

PROMPT = "-p prompt='hello, world'"
PROMPT_IDS = [259, *b", world"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def llm(line, status=0):
    return accelemu(f"run llm {line}", status=status)


def document(line, status=0):
    result = llm(f"{line} --json", status)
    assert status or result.stderr == ""
    return json.loads(result.stdout)


def folder(config=LLAMA, **options):
    weights = random_weights(config)
    write_folder(Path("model"), config, weights, **options)
    return weights


def reference(config, weights):
    return Reference(Config.from_json(config, ""), lambda name: [weights[name]])


def greedy(model, prompt, count):
    tokens = [int(model.logits(prompt).argmax())]
    while len(tokens) < count:
        tokens.append(int(model.logits(tokens[-1:]).argmax()))
    return tokens


def logit_error(config, weights, line):
    """The largest, over a run's steps. The logits have a deviation of about 1."""
    found = document(f"{line} --out logits=logits.npy")
    assert found["verified"] is True
    assert found["findings"] == []
    text = [*found["prompt_ids"], *found["token_ids"][:-1]]
    expected = reference(config, weights).logits(text, len(found["token_ids"]))
    return np.abs(np.load("logits.npy") - expected).max()


@pytest.mark.parametrize("config", [LLAMA, QWEN3], ids=["llama", "qwen3"])
def test_greedy_tokens_are_the_references(config):
    weights = folder(config, shards=2)
    found = document(f"-p model=model {PROMPT} -p tokens=8")
    assert found["prompt_ids"] == PROMPT_IDS
    assert found["token_ids"] == greedy(reference(config, weights), PROMPT_IDS, 8)
    assert (found["prefill"]["tokens"], found["decode"]["tokens"], found["jobs"]) == (8, 7, 8)
    assert found["decode"]["tokens_per_second"] == pytest.approx(7e6 / found["decode"]["time_us"])


def test_text_streams_before_the_report_and_stops_at_the_end_token():
    """With no layers' weights, an untied head maps each token to the next."""
    weights = {name: w * (w.ndim == 1) for name, w in random_weights(QWEN3).items()}
    reply = [*"é\x1b!".encode(), END]
    for at, (token, following) in enumerate(zip([PROMPT_IDS[-1], *reply], reply, strict=False)):
        weights["model.embed_tokens.weight"][token, at] = 1
        weights["lm_head.weight"][following, at] = 1
    write_folder(Path("model"), QWEN3, weights)
    output = llm(f"-p model=model {PROMPT}").stdout
    assert output.startswith("é\\x1b!\n\nllm on hexagon-v79\n")
    assert "matmul gate_up" in output
    assert "picks 5 of 5 tokens alike" in output


@pytest.mark.parametrize(
    ("config", "kind", "limit"),
    [(LLAMA, "Q4_0", 0.08), (QWEN3, "Q8_0", 0.08)],
    ids=["llama-q4_0", "qwen3-q8_0"],
)
def test_a_gguf_file_runs_in_its_own_format(config, kind, limit):
    held = write_gguf("m.gguf", config, random_weights(config), lambda _: kind)
    assert logit_error(config, held, f"-p model=m.gguf {PROMPT} --check -p tokens=2") < limit


def test_a_token_moves_each_formats_bytes_and_timing_only_takes_the_same_time():
    folder()
    layers, head = 2 * 96 * (2 * 96 + 2 * 32 + 3 * 160), 96 * 288
    for weights, block, head_block in (("fp16", 64, 64), ("q8_0", 34, 34), ("q4_0", 18, 34)):
        line = f"-p model=model -p prompt_tokens=1 -p tokens=1 -p weights={weights}"
        found = document(f"{line} --timing-only")
        moved = sum(op["ddr_bytes"] for op in found["prefill"]["ops"] if "matmul" in op["op"])
        logits = 4 * LLAMA["vocab_size"]
        assert moved == (layers * block + head * head_block) // 32 + logits
    assert document(line)["total_time_us"] == found["total_time_us"]


@pytest.mark.slow
def test_a_prompt_may_go_in_batches_and_a_head_of_64_goes_to_hmx():
    config = QWEN3 | {"head_dim": 64, "num_attention_heads": 2, "max_position_embeddings": 300}
    line = "-p model=model -p prompt_tokens=257 -p batch=128 -p tokens=1"
    assert logit_error(config, folder(config), line) < 0.02


def test_a_wrong_kernel_fails_the_run(monkeypatch):
    folder()
    table = decoder.Decoder._rope_table
    monkeypatch.setattr(decoder.Decoder, "_rope_table", lambda self: table(self) * 0 + 1)
    assert document(f"-p model=model {PROMPT} -p tokens=1", status=1)["verified"] is False


def test_a_configuration_alone_can_be_timed_and_not_run():
    Path("config.json").write_text(json.dumps(LLAMA))
    line = f"-p model=config.json -p prompt={'x' * 32} -p tokens=1"
    assert "taken as 8 tokens" in llm(f"{line} --timing-only --csv ops.csv").stdout
    assert "prefill,matmul head" in Path("ops.csv").read_text("utf-8-sig")
    assert "has no tokenizer.json" in llm(line, status=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-p model=qwen3-4b --timing-only", "a client of hexagon-v79 can map 3,200 MiB"),
        ("-p model=qwen3-4", "did you mean 'qwen3-4b'"),
        ("-p model=qwen3-0.6b", "needs --timing-only"),
        ("-p model=./absent", "no such file or folder"),
        ("-p model=pytorch_model.bin", "pickled weights are never read"),
        ("-p model=model -p weights=q4", "did you mean 'q4_0'"),
        ("-p model=model -p tokens=300", "takes 256 positions"),
        ("-p model=model -p prompt_tokens=1e12", "takes 256 positions"),
        ("-p model=model -p prompt=a -p prompt_tokens=3", "takes no prompt"),
    ],
)
def test_bad_parameters_get_one_message(line, message):
    folder()
    assert message in llm(line, status=2).stderr


def test_a_model_too_large_for_the_host_is_refused_before_its_weights_are_read(monkeypatch):
    folder()
    Path("model/model.safetensors").unlink()
    monkeypatch.setattr(decoder, "available_memory", lambda: 100_000)
    assert "this computer has free" in llm("-p model=model", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "config", "kind"),
    [
        ("--device ascend-a2", LLAMA | {"num_hidden_layers": 1}, "Q4_0"),
        ("--device ascend-950", QWEN3, "F16"),
        ("--device xdna-npu4", QWEN3, "Q8_0"),
        ("--set vtcm.bytes=65536", LLAMA, "F16"),
    ],
)
def test_it_runs_in_the_tile_language_alone(options, config, kind):
    held = write_gguf("m.gguf", config, random_weights(config), lambda _: kind)
    line = f"-p model=m.gguf {PROMPT} -p tokens=2 --check {options}"
    assert logit_error(config, held, line) < 0.02


@pytest.mark.slow
def test_smollm2_gives_the_references_first_16_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        checkpoint = open_checkpoint(name)
        files = checkpoint.weights["model.norm.weight"].data.path
    except InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    found = document(f"-p model={name} -p prompt='The capital of France is'")
    weights = {n: w.astype(np.float32) for n, w in safetensors.numpy.load_file(files).items()}
    model = reference(json.loads(files.with_name("config.json").read_text()), weights)
    assert found["token_ids"] == greedy(model, found["prompt_ids"], 16)
    assert found["text"].startswith(" Paris")
