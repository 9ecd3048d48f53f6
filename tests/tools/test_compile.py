"""`accelemu compile`, the example kernel, and the workloads that are built on the op library."""

from pathlib import Path

import numpy as np
import pytest
from command_line import accelemu, document

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "kernel.py"
SMALL = ("-p", "m=70", "-p", "n=96", "-p", "k=200")


def parameters(**values):
    return [part for key, value in values.items() for part in ("-p", f"{key}={value}")]


@pytest.mark.parametrize("device", ["hexagon-v79", "xdna-npu1", "aic100", "ascend-a2"])
def test_the_example_runs_on_every_family(device):
    assert document("run", EXAMPLE, *SMALL, "--device", device, "--check")["verified"]


ATTENTION = {"queries": 40, "keys": 70, "heads": 2, "kv_heads": 1, "head_size": 32, "causal": 1}
WORKLOADS = [
    *(("add", device, {"m": 33, "n": 70}) for device in ("xdna-npu4", "aic100", "ascend-950")),
    *(("attention", device, ATTENTION) for device in ("xdna-npu4", "ascend-a2")),
    *(("softmax", device, {"m": 33, "n": 70}) for device in ("xdna-npu4", "ascend-a2")),
    ("matmul", "ascend-a2", {"m": 70, "n": 33, "k": 200, "tile": "32x64x16", "out": "fp16"}),
    ("matmul", "ascend-950", {"m": 17, "n": 33, "k": 70, "dtype": "int8", "out": "int16"}),
    ("moe", "ascend-a2", {"tokens": 20, "hidden": 32, "intermediate": 16}),
]


@pytest.mark.parametrize(("workload", "device", "values"), WORKLOADS)
@pytest.mark.slow
def test_a_workload_is_right_and_clean(workload, device, values):
    assert document("run", workload, *parameters(**values), "--device", device, "--check")[
        "verified"
    ]


def test_add_takes_files_and_gains_from_a_second_buffer(tmp_path, rng):
    a, b = rng.standard_normal((2, 64, 4096)).astype(np.float16)
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    files = [f"--in=a={tmp_path}/a.npy", f"--in=b={tmp_path}/b.npy", f"--out=c={tmp_path}/c.npy"]
    single, double = (
        document("run", "add", *files, *parameters(tile=16384, buffers=count))["device_time_us"]
        for count in (1, 2)
    )
    np.testing.assert_array_equal(np.load(tmp_path / "c.npy"), a + b)
    assert double < 0.95 * single


def test_one_moe_launch_beats_five():
    sizes = parameters(tokens=256, hidden=256, intermediate=128)
    result = document("run", "moe", *sizes, "--device", "ascend-a2", "--timing-only")
    assert result["jobs"] == 6
    assert result["fused_time_us"] < result["op_by_op_time_us"]


def test_by_default_it_shows_the_last_ir_and_the_memory_plan():
    text = accelemu("compile", EXAMPLE, *SMALL, "--device", "xdna-npu4").stdout
    assert "after='auto_sync'" in text
    assert "dense, core memory:" in text


def test_json_has_each_pass_that_changed_the_ir_and_the_listing():
    result = document("compile", "matmul", *SMALL, "--device=ascend-a2", "--after=all", "--listing")
    assert result["kernel"] == "matmul_kernel"
    assert {"frontend", "infer_scopes", "plan_memory"} <= result["ir"].keys()
    assert "check_overflow" in result["passes"]
    assert "check_overflow" not in result["ir"]
    assert result["tiles"].keys() == {"BM", "BN", "BK"}
    assert "Mmad" in result["listing"]


@pytest.mark.parametrize("after", ["frontend", "infer_scopes", "auto_sync"])
def test_a_dump_runs_as_the_kernel_does(tmp_path, after):
    command, dump = ("compile", EXAMPLE, *SMALL), tmp_path / "dump.ir"
    dump.write_text(accelemu(*command, "--after", after).stdout)
    compiled, edited = document(*command, "--from-ir", dump)["runs"]
    assert edited["device_time_us"] == compiled["device_time_us"]
    assert edited["largest_difference"] == 0


def test_a_dump_without_its_waits_is_caught(tmp_path):
    command = ("compile", "add", *parameters(m=8, n=64), "--device", "xdna-npu4")
    lines = accelemu(*command, "--after", "auto_sync").stdout.splitlines(keepends=True)
    dump = tmp_path / "dump.ir"
    dump.write_text("".join(line for line in lines if "wait(" not in line))
    _, edited = document(*command, "--from-ir", dump, status=1)["runs"]
    assert edited["findings"]
    assert edited["largest_difference"] > 0


def test_ablation_shows_what_a_pass_buys():
    result = document("compile", "add", *parameters(m=64, n=4096, tile=16384), "--ablate")
    rows = {row["pass_off"]: row for row in result["ablation"]}
    assert list(rows) == ["none", *result["passes"]]
    assert rows["multibuffer"]["device_time_us"] > 1.05 * rows["none"]["device_time_us"]
    assert {row["largest_difference"] for row in rows.values()} == {0}
    assert (rows["multibuffer"]["same_program"], rows["schedule"]["same_program"]) == (False, True)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("compile", "noop"), "launches no tile kernel"),
        (("compile", EXAMPLE, *SMALL, "--kernel", "dens"), "did you mean 'dense'"),
        (("compile", EXAMPLE, *SMALL, "--after", "autosync"), "did you mean 'auto_sync'"),
        (("compile", EXAMPLE, *SMALL, "--disable", "nothing"), "no pass 'nothing'"),
        (("compile", EXAMPLE, *SMALL, "--from-ir", EXAMPLE), "kernel.py:1"),
        (("compile", "add", "--device=ascend-a2", *parameters(m=4096, tile=48000)), "x 2 copies"),
        (("run", "add", "-p", "buffers=3"), "expected 1 or 2"),
        (("run", "moe"), "needs an Ascend device"),
        (("run", "matmul", "--device", "ascend-a2", "-p", "weights=q4_0"), "not available"),
    ],
)
def test_bad_input_gets_one_message(args, message):
    assert message in accelemu(*args, status=2).stderr
