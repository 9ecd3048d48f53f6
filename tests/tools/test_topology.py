"""`accelemu run LAYERS.csv`, on files as people save them."""

import csv
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from command_line import accelemu

from accelemu.firmware.profile import builtin_profiles
from accelemu.tools.cli import cli
from accelemu.tools.topology import workload
from accelemu.tools.topology.reader import read_topology
from accelemu.uapi import InputError

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "layers.csv"
GEMM = "Layer,M,N,K,\nqkv,1200,96,64,\nout,70,45,100,\n"
CONVOLUTION = EXAMPLE.read_text("utf-8").partition("\n")[0] + "\n"


@pytest.fixture
def save(tmp_path):
    def save(text):
        path = tmp_path / "net.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return save


def run(*arguments, status=0):
    return accelemu("run", *arguments, status=status)


def test_convolutions_take_the_cycles_that_scalesim_gave():
    """It has a stride that rounds up, and a depthwise layer that it expands to 16."""
    document = json.loads(run(EXAMPLE, "--device", "systolic", "--json").stdout)
    recorded = [1117, 16 * 993, 1987, 31607, 189]
    assert [layer["cycles"] for layer in document["layers"]] == recorded
    assert document["total"]["cycles"] == sum(recorded)
    assert document["verified"] is True


def test_the_matmul_workload_gives_its_cycles_too():
    sizes = [word for axis in "mnk" for word in ("-p", f"{axis}=256")]
    output = run("matmul", *sizes, "--device", "systolic", "--set", "array.dataflow=os", "--json")
    assert json.loads(output.stdout)["cycles"] == 20_351


@pytest.mark.parametrize(
    "device",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("hexagon-v79", "soc")))
        for name in builtin_profiles()
        if name != "vgem"
    ],
)
def test_it_runs_on_every_profile(save, device):
    document = json.loads(run(save(GEMM), "--device", device, "--json").stdout)
    layers = document["layers"]
    assert [layer["macs"] for layer in layers] == [1200 * 96 * 64, 70 * 45 * 100]
    assert min(layer["time_us"] for layer in layers) > 0
    assert sum(layer["time_us"] for layer in layers) < document["device_time_us"]
    assert document["verified"] is True


@pytest.mark.parametrize(
    "text",
    [
        GEMM.replace(",\n", "\n"),
        GEMM.replace(",", ";").replace("1200", "1.200"),
        GEMM.replace(",", "\t"),
        GEMM.lower().replace("layer", "LAYER NAME"),
        "My network, 2024\n\n" + GEMM,
        GEMM.replace("\n", "\n\n,,,,\n"),
        GEMM.replace("\n", "\r\n").encode("utf-8-sig"),
        GEMM.encode("utf-16"),
        GEMM.partition("\n")[2],
        GEMM.replace("M,N,K", "rows,columns,depth"),
        GEMM + "Total,1270,141,164\n# the end\n",
        "K,Name,Notes,N,M\n64,qkv,slow,96,1200\n100,out,,45,70.0\n",
        ",Layer,M,N,K,Sparsity,\n,qkv,1200,96,64,2:4,\n,out,70,45,100,1:1,\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(save, text):
    layers = [(each.name, each.m, each.n, each.k) for each in read_topology(save(text))]
    assert layers == [("qkv", 1200, 96, 64), ("out", 70, 45, 100)]


@pytest.mark.parametrize("heading", [CONVOLUTION, CONVOLUTION.upper(), "a,b,c\n", ""])
def test_a_convolution_is_a_product(save, heading):
    rows = "c,10,7,3,2,4,5,2,\nc_dp,10,7,3,2,4,5,2,\nendpoint,1,1,1,1,4,5,1,\n"
    layers = [(each.m, each.n, each.k, each.count) for each in read_topology(save(heading + rows))]
    assert layers == [(5 * 4, 5, 24, 1), (5 * 4, 5, 6, 4), (1, 5, 4, 1)]


def test_a_numbered_layer_is_no_comment(save):
    layers = read_topology(save("#,M,N,K\n#1,2,3,4\n#old,5,6,7\n#2,8,9,10\n"))
    assert [each.name for each in layers] == ["#1", "#2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + GEMM.replace("45", "4S"), "row 5, column 3: N must be a number, not '4S'"),
        (GEMM.replace("45", "4.5"), "row 3, column 3: N must be a whole number"),
        (GEMM.replace("45", "0"), "row 3, column 3: N must be at least 1"),
        (GEMM.replace(",100", ""), "row 3, column 4: K is missing"),
        ("qkv,x,96,64\nout,70,45,100\n", "row 1, column 2: M must be a number"),
        ("a,b,c,d\nqkv,x,y,64\nout,70,45,100\n", "row 2, column 2: M must be a number"),
        (CONVOLUTION + "c,8,8,3,9,1,1,1\n", "row 2, column 5: Filter Width is 9, which is more"),
        ("c,8,8,3,3,1,1\n", "row 1, column 8: Strides is missing"),
        ("Layer,M,N,K\nhuge,1e9,1e9,1\n", "row 2: an array of"),
        ("Layer,M,N,K\n", "there are no layers"),
    ],
)
def test_a_bad_cell_is_named(save, text, message):
    with pytest.raises(InputError, match=rf"net\.csv: {message}"):
        CliRunner().invoke(
            cli.get_command(None, "run"),
            [str(save(text)), "--device", "systolic", "--timing-only"],
            catch_exceptions=False,
        )


def test_the_table_is_saved_with_names_that_stay_text(save, tmp_path):
    path, out = save("Layer,M,N,K,S\n=1+1,2,3,4\n1-2,5,6,7,2:4\nplain,8,9,1\n"), tmp_path / "o.csv"
    text = run(path, "--device", "systolic", "--csv", out).stdout
    assert "\n=1+1 " in text
    assert "ran dense" in text
    rows = list(csv.DictReader(out.read_text("utf-8").splitlines()))
    assert [(row["layer"], row["macs"]) for row in rows] == [
        ("'=1+1", "24"),
        ("'1-2", "210"),
        ("plain", "72"),
    ]
    assert "also an input" in run(path, "--csv", path, status=2).stderr


def test_a_wrong_layer_fails_the_run(save, monkeypatch):
    right = workload.SystolicDevice._matmul

    async def wrong(self, spec, a, b):
        return await right(self, spec, a[::-1] if spec.m == 70 else a, b)

    monkeypatch.setattr(workload.SystolicDevice, "_matmul", wrong)
    assert "layer out: " in run(save(GEMM), "--device", "systolic", status=1).stderr
