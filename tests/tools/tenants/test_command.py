"""`accelemu run tenants` on every device that can be shared."""

import json

import pytest
from click.testing import CliRunner

from accelemu.firmware.engines import operations
from accelemu.tools.cli.run import command

MIX = """
duration_ms = 2
tenant = [
    { name = "fast", m = 8, k = 8, n = 8, period_ms = 1 },
    { name = "one", m = 8, k = 16, n = 8, matmuls = 2 },
    { name = "two", m = 8, k = 8, n = 16, matmuls = 2 },
]
"""
QUICK_XDNA = ("--set", "firmware.switch_us=100", "--set", "firmware.load_core_us=0")
QUICK_CARD = ("--set", "qsm.activate_us=100", "--set", "qsm.deactivate_us=100")


@pytest.fixture
def run(tmp_path):
    def invoke(device, *arguments, mix=MIX, status=0, columns=80):
        (tmp_path / "mix.toml").write_text(mix)
        quick = QUICK_XDNA if "xdna" in device else QUICK_CARD * (device == "aic100")
        words = [
            "tenants",
            "--device",
            device,
            "-p",
            f"mix={tmp_path}/mix.toml",
            *quick,
            *arguments,
        ]
        result = CliRunner(env={"COLUMNS": str(columns)}).invoke(command, words)
        if status == 2:
            return str(result.exception)
        assert result.exit_code == status, (result.output, result.exception)
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return invoke


@pytest.mark.parametrize("device", ["xdna-npu4-spatial", "xdna-npu1", "aic100"])
@pytest.mark.slow
def test_each_way_shares_as_it_says(run, device):
    document = run(device, "--json")
    assert document["verified"] is True
    spatial, temporal, mixed = (way["tenants"] for way in document["sharing"].values())
    columns = [column for tenant in spatial.values() for column in tenant["columns"]]
    assert len(columns) == len(set(columns))
    assert temporal["fast"]["columns"] == temporal["one"]["columns"] == temporal["two"]["columns"]
    assert mixed["one"]["columns"] == mixed["two"]["columns"] != mixed["fast"]["columns"]
    for alone in (*spatial.values(), mixed["fast"]):
        assert alone["reconfigurations"] == 0 < alone["matmuls"]
    fast = temporal["fast"]
    assert fast["reconfiguration_us"] == pytest.approx(100 * fast["reconfigurations"], abs=100)
    assert fast["p99_us"] > spatial["fast"]["p99_us"]
    assert fast["reconfigurations"] >= fast["requests"] > 0
    assert mixed["one"]["matmuls"] < spatial["one"]["matmuls"]
    assert ("cannot time-slice" in document["sharing"]["temporal"]["note"]) == (device == "aic100")


def test_a_device_that_cannot_be_split_says_so_and_the_text_fits(run):
    text = run("xdna-npu4", columns=79)
    assert "spatial: not possible: this driver gives every context all the columns" in text
    assert max(len(line) for line in text.splitlines()) == 79
    assert "\x1b" not in text
    assert "every context all the columns" in run("xdna-npu4", "-p", "sharing=mixed", status=2)


@pytest.mark.parametrize("device", ["xdna-npu4-spatial", "aic100"])
def test_a_seed_repeats_and_timing_only_changes_no_figure(run, tmp_path, device):
    traces = [tmp_path / name for name in "ab"]
    options = ("--json", "-p", "sharing=mixed", "--seed", "3")
    first, _ = (run(device, *options, "--trace", str(trace)) for trace in traces)
    assert traces[0].read_bytes() == traces[1].read_bytes()
    timed = run(device, *options, "--timing-only")
    assert (timed["sharing"], timed["verified"]) == (first["sharing"], None)


def test_one_wrong_result_fails_the_run(run, monkeypatch):
    product, calls = operations._product, iter(range(10**6))
    monkeypatch.setattr(operations, "_product", lambda a, b: product(a, b) + (next(calls) == 9))
    assert run("aic100", "--json", "-p", "sharing=spatial", status=1)["verified"] is False


def test_bad_input(run):
    assert "has no partitions to share" in run("gpu", status=2)
    assert "did you mean 'spatial'" in run("aic100", "-p", "sharing=spacial", status=2)
    bf16 = MIX.replace("n = 16", 'n = 16, dtype = "bf16"')
    assert "mix.toml: tenant 'two': dtype=bf16 is not" in run("aic100", mix=bf16, status=2)
    crowd = "[[tenant]]\nm = 8\nk = 8\nn = 8\n" * 7
    assert "temporal: tenant7 was refused" in run("xdna-npu1", mix=crowd, status=2)
