"""`accelemu run MODEL.onnx`, as a user meets it."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx_models import Builder

from accelemu.tools.cli import cli

TABLE = np.arange(40, dtype=np.float32).reshape(10, 4) / 16
WEIGHTS = np.float32([[1, -1], [2, 0], [0, -3], [1, 1]])


def small():
    b = Builder()
    rows = b.Gather(TABLE, b.input("ids", ["batch", "tokens"], np.int64), name="embed")
    scaled = b.Mul(rows, b.input("x", ["batch", "tokens", 1]), name="scale")
    return b.model(b.Tanh(b.MatMul(scaled, WEIGHTS, name="dense"), name="y"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small(), "m.onnx")
    np.save("ids.npy", np.int64([[3, 9, 0]]))
    np.save("x.npy", np.float32([[[0.5], [-0.25], [1]]]))


GIVEN = "--in ids=ids.npy --in x=x.npy"
SHORT = "-p tokens=3"


def run(line):
    return CliRunner().invoke(cli, ["run", *shlex.split(line)], catch_exceptions=False)


def document(line):
    result = run(f"{line} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(line):
    result = run(line)
    assert result.exit_code == 2, result.output
    return result.stderr


def expected():
    return np.tanh(TABLE[np.load("ids.npy")] * np.load("x.npy") @ WEIGHTS)


def test_an_output_does_not_replace_the_model():
    before = Path("m.onnx").read_bytes()
    assert "m.onnx is also an input" in refusal(f"m.onnx {GIVEN} --out y=m.onnx")
    assert Path("m.onnx").read_bytes() == before


def test_a_trace_does_not_replace_the_weights():
    Path("w.bin").write_bytes(b"weights")
    assert "also an input" in refusal(f"m.onnx {GIVEN} --trace w.bin")
    assert Path("w.bin").read_bytes() == b"weights"


def with_external_data(location, model="m.onnx"):
    """The table is moved to a file, and the model then says that it is at `location`."""
    proto = small()
    table = proto.graph.initializer[0]
    Path("table.bin").write_bytes(b"head" + table.raw_data)
    onnx.external_data_helper.set_external_data(table, location, 4, len(table.raw_data))
    table.ClearField("raw_data")
    Path(model).write_bytes(proto.SerializeToString())


def test_it_saves_outputs_and_prints_its_layers():
    result = run(f"m.onnx {GIVEN} --out y=y.npy --csv layers.csv --check")
    np.testing.assert_allclose(np.load("y.npy"), expected(), atol=2e-3)
    assert result.exit_code == 0
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["dense", "MatMul+Tanh"] in [row[:2] for row in rows]
    assert "dense,MatMul+Tanh," in Path("layers.csv").read_text()


def test_seeded_inputs_repeat_and_a_timed_run_takes_as_long():
    full, _, _ = (document(f"m.onnx {SHORT} --out y={n}.npy --seed {n % 2}") for n in range(3))
    first, other, again = (np.load(f"{n}.npy") for n in range(3))
    assert first.shape == (1, 3, 2)
    assert (first == again).all() and (first != other).any()  # noqa: PT018
    timed = document(f"m.onnx {SHORT} --timing-only")
    assert (timed["device_time_us"], timed["layers"]) == (full["device_time_us"], full["layers"])
    assert [layer["name"] for layer in timed["layers"]] == ["embed", "scale", "dense"]


def test_indices_that_the_device_computes_can_be_timed():
    b = Builder()
    onnx.save(b.model(b.Gather(TABLE, b.ArgMax(b.input("x", [2, 10]), axis=1))), "m.onnx")
    assert "Gather" in document("m.onnx --timing-only")["layers"][-1]["op"]


def test_compare_names_the_first_layer_that_departs():
    assert document(f"m.onnx {GIVEN} -p compare=true")["verified"] is True
    b = Builder()
    large = b.Mul(b.Relu(b.input("x", [1, 3, 1]), name="fine"), 1e6, name="large")
    overflowed = b.MatMul(large, np.float32([[1e-6, 1]]), name="dense")
    onnx.save(b.model(b.Softmax(overflowed, name="y"), large), "m.onnx")
    result = run("m.onnx --in x=x.npy --out y=y.npy -p compare=true --json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["first_departure"]["layer"]) == (1, "dense")
    assert "precision=fp32" in found["warnings"][0]
    assert not Path("y.npy").exists()
    assert document("m.onnx --in x=x.npy -p compare=true -p precision=fp32")["verified"] is True


def test_unsupported_ops_are_listed_at_once_and_may_run_on_the_host():
    b = Builder()
    x = b.Acos(b.Atan(b.Neg(b.input("x", [1, 3, 1]), name="before"), name="first"), name="second")
    wide = b.Cast(x, to=onnx.TensorProto.DOUBLE, name="third")
    onnx.save(b.model(b.Abs(x, name="y"), wide), "m.onnx")
    message = refusal("m.onnx")
    for part in ("Acos: second", "Atan: first", "Cast of float64: third", "fallback=host"):
        assert part in message
    found = document("m.onnx --in x=x.npy --out y=y.npy -p fallback=host --trace t.jsonl")
    np.testing.assert_allclose(np.load("y.npy"), np.arccos(np.arctan(-np.load("x.npy"))), 1e-6)
    hosted = [layer["name"] for layer in found["layers"] if layer["bound"] == "host"]
    assert hosted == ["first", "second", "third"]
    lines = Path("t.jsonl").read_text().splitlines()
    assert any('"host"' in line and '"second"' in line for line in lines)


def test_another_vendors_op_does_not_run_even_on_the_host():
    b = Builder()
    onnx.save(b.model(b.Relu(b.Magic(b.input("x", [2]), domain="acme", name="odd"))), "m.onnx")
    assert "acme.Magic: odd" in refusal("m.onnx")
    assert "node 'odd', acme.Magic(float32[2]): it is not" in refusal("m.onnx -p fallback=host")


def test_external_data_is_read_from_beside_the_model():
    with_external_data("table.bin")
    document(f"m.onnx {GIVEN} --out y=y.npy")
    np.testing.assert_allclose(np.load("y.npy"), expected(), atol=2e-3)
    Path("table.bin").write_bytes(b"short")
    assert "'table.bin', which has 5" in refusal("m.onnx")
    Path("table.bin").unlink()
    assert "'table.bin' is not a file" in refusal("m.onnx")


@pytest.mark.parametrize("location", ["../table.bin", "..\\table.bin", "link.bin", "absolute"])
def test_external_data_cannot_leave_the_models_folder(location):
    Path("inner").mkdir()
    Path("inner/link.bin").symlink_to("../table.bin")
    spelt = str(Path("table.bin").resolve()) if location == "absolute" else location
    with_external_data(spelt, "inner/m.onnx")
    assert "outside the model's folder" in refusal("inner/m.onnx")


def changed(change):
    proto = small()
    change(proto)
    return proto.SerializeToString()


FILES = {
    "truncated or damaged": lambda: small().SerializeToString()[:150],
    "no graph with outputs": lambda: b"",
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "pickle, which is never loaded": lambda: b"\x80\x04.",
    "opset 99, and opsets 7 to": lambda: changed(
        lambda m: setattr(m.opset_import[0], "version", 99)
    ),
    "tensor 'w0': it is damaged": lambda: changed(lambda m: m.graph.initializer[0].dims.append(3)),
    "'embed' is used, but no input": lambda: changed(lambda m: m.graph.node.pop(0)),
    "depends on its own result": lambda: changed(lambda m: m.graph.node[0].input.append("y")),
    "node 'dense', MatMul(float32[1, 128, 4], float32[2, 4])": lambda: changed(
        lambda m: m.graph.initializer[1].dims.reverse()
    ),
}


@pytest.mark.parametrize("message", FILES)
def test_a_bad_file_gets_one_message_that_names_it(message):
    Path("m.onnx").write_bytes(FILES[message]())
    (line,) = refusal("m.onnx").splitlines()
    assert "m.onnx: " in line
    assert message in line


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("none.onnx", "none.onnx: no such file"),
        ("m.onnx --in id=ids.npy", "--in id: m.onnx has no such input; it has ids, x"),
        ("m.onnx --out z=z.npy", "--out z: m.onnx has no such output; it has y"),
        ("m.onnx --in ids=ids.npy", "also needs input 'x' (float32[batch, tokens, 1])"),
        ("m.onnx --in x=ids.npy", "'x' must be float32[batch, tokens, 1], not int64[1, 3]"),
        ("m.onnx -p x=1x3x2", "'x' must be float32[batch, tokens, 1], not of shape [1, 3, 2]"),
        (f"m.onnx {GIVEN} -p tokens=4", "not of shape [1, 3], since tokens=4"),
        ("m.onnx --in ids=ten.npy --in x=x.npy", "'ids' holds 10, and picks from a table of 10"),
        ("m.onnx -p token=4", "did you mean 'tokens'?"),
        ("m.onnx -p tokens=many", "-p tokens=many: expected a length"),
        ("m.onnx -p precision=fp8", "there is no precision 'fp8'"),
        ("m.onnx -p compare=true --timing-only", "-p compare needs values"),
    ],
)
def test_bad_arguments_are_named_with_what_was_expected(line, message):
    np.save("ten.npy", np.int64([[3, 10, 0]]))
    assert message in refusal(line)


def test_what_is_too_large_is_refused_before_it_is_made():
    b = Builder()
    onnx.save(b.model(b.Relu(b.input("x", ["n"]))), "wide.onnx")
    assert "that a client of hexagon-v79 can map" in refusal("wide.onnx -p n=100000000000")
    b = Builder()
    onnx.save(b.model(b.Tile(np.float32([1, 2]), [2**40])), "folded.onnx")
    assert "that this computer has free" in refusal("folded.onnx")
