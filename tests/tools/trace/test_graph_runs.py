"""What traces tell of graphs: the linting profile, the layers, and why ops did not overlap."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from accelemu.tools import open_machine
from accelemu.tools.cli import trace as trace_cli
from accelemu.tools.trace import reasons
from accelemu.tools.trace.graphs import GraphRuns
from accelemu.tools.trace.layers import Layer, LayerProfile, layer_rows, layer_table
from accelemu.tools.trace.lint.profile import lint, overlapped_time
from accelemu.tools.trace.lint.qnn import read_report, write_report
from accelemu.uapi import InputError
from accelemu.uapi.trace.engine import EngineAdd, EngineOp
from accelemu.uapi.trace.graph import GraphBegin, GraphEnd, GraphJob, GraphOp
from accelemu.umd import ops
from accelemu.umd.graph import Graph

NS = 1000
# name, resource, start and end in nanoseconds, then what it needs, shares, excludes and waits for.
OPS = [
    ("a.load", "dma", 0, 30, "", "", "", ""),
    ("b.load", "dma", 30, 50, "", "", "", ""),
    ("c.hmx", "hmx", 20, 45, "", "", "", ""),
    ("a.run", "hvx", 32, 60, "0", "", "", "0"),
    ("b.run", "hvx", 60, 70, "1", "", "hmx", "1 2"),
    ("d.load", "dma", 70, 80, "", "3", "", ""),
    ("d.hmx", "hmx", 80, 100, "5", "", "", "5"),
]
REPORT = """\
$ snpe-diagview --input_log SNPEDiag_0.log
Per-Graph Execution Times:
---------------
HTP Subnet 0: 4327266 cycles

Layer Times:
---------------
  0: Input OpId_2 (cycles) : 0 cycles : DSP
    Wait (Scheduler) time: 629 cycles
    Overlap time: 4770 cycles
    Overlap (wait) time: 565 cycles
    Resources:
  1: _block_1_Conv:OpId_23 (cycles) : 11,448 cycles : DSP
    Wait (Scheduler) time: 32 cycles
    Overlap time: 3022 cycles
      Output OpId_3
      _block_1_Relu:OpId_30
    Overlap (wait) time: 7 cycles
      _block_1_Conv:OpId_23
    Resources: HVX, DMA
"""


@pytest.fixture
def run():
    sink = GraphRuns()
    for engine, kind in (("hvx", "vector"), ("hmx", "matrix"), ("dma", "dma")):
        sink(0, EngineAdd("npu", engine, kind))
    sink(0, GraphBegin(1, "made", 0, 0))
    for at, (name, unit, _, _, *lists) in enumerate(OPS):
        sink(0, GraphOp(1, at, name, name[0], "op", 0, unit, unit != "hvx", *lists))
    sink(0, GraphJob(1, 7, -1))
    for at, (name, unit, start, end, *_) in sorted(enumerate(OPS), key=lambda each: each[1][3]):
        for job in (7, 8):  # The second is a rival's, with the same labels.
            own = job, "copy" if unit == "dma" else "add", f"{name}#{at}", "hvx0"
            sink(
                end * NS,
                EngineOp("npu", unit, *own, start * NS, start * NS, 64 * (unit == "dma"), 0),
            )
    sink(100 * NS, GraphEnd(1))
    return sink.runs[0]


def ask(*words):
    result = CliRunner().invoke(trace_cli.command, list(map(str, words)), catch_exceptions=False)
    return json.loads(result.stdout) if "--json" in words else result.stdout


def test_the_linting_profile_is_what_qnn_defines(run):
    """QNN-6. Overlap is a union, and a wait's overlap leaves out what it waits for."""
    profile = lint(run, 2000, by_op=True)
    nodes = {node.name: node for node in profile.nodes}
    a, last = nodes["a.run"], nodes["d.hmx"]
    assert (a.cycles, a.wait, a.overlap, a.wait_overlap) == (2 * 28, 2 * 32, 2 * 18, 2 * 12)
    assert (a.beside, a.beside_wait) == (["c.hmx", "b.load"], ["a.load"])
    assert nodes["c.hmx"].beside == ["a.load", "b.load"]
    assert (last.wait, last.wait_overlap, last.beside_wait) == (2 * 30, 0, ["d.load"])
    assert sum(node.cycles + node.wait for node in profile.nodes) == profile.cycles == 200
    assert [node.mask for node in lint(run, None).nodes] == [1 + 4, 1 + 4, 2, 2 + 4]
    assert overlapped_time(run) == 30 * NS


@pytest.mark.parametrize(
    ("a", "b", "kind", "words"),
    [
        ("b.load", "a.run", reasons.OVERLAPPED, "for 18 ns"),
        ("a.run", "a.load", reasons.DATA, "a.run needs a.load"),
        ("a.run", "b.run", reasons.NO_ASYNC, "main thread"),
        ("a.load", "b.load", reasons.CONTENDED, "both need DMA"),
        ("c.hmx", "b.run", reasons.CONTENDED, "b.run pops the HMX queue"),
        ("a.run", "d.hmx", reasons.SHARED, "d.load takes over VTCM that a.run uses"),
        ("b.run", "d.load", reasons.POLICY, "free to overlap"),
    ],
)
def test_each_reason_is_told_from_the_others(run, a, b, kind, words):
    ((reason, _),) = reasons.verdicts(run, a, b)
    assert reason.kind == kind
    assert words in reason.text


def test_layers_add_up_to_their_runs(run):
    layers = LayerProfile([run, run]).layers()
    assert [(each.name, each.time // NS, each.ddr_bytes, each.bound) for each in layers] == [
        ("a", 2 * 60, 128, "memory"),
        ("b", 2 * 10, 128, "memory"),
        ("c", 0, 0, "compute"),
        ("d", 2 * 30, 128, "compute"),
    ]
    shown = [line.split()[0] for line in layer_table(layers, most=2).splitlines()]
    assert shown == ["layer", "a", "d", "2", "total"]
    headings, (row,) = layer_rows([Layer("conv", "Conv", 2_000_000, extra={"cycles": 5})])
    assert {"time_us": 2, "cycles": 5}.items() <= dict(zip(headings, row, strict=True)).items()


async def test_two_ops_are_kept_apart_only_by_address_reuse(virtual_clock, tmp_path):
    """QNN-5: the same two overlap when they are given separate space, at a higher peak."""
    graph, rng = Graph(), np.random.default_rng(0)
    x, a = rng.standard_normal((64, 512), np.float32), rng.integers(-2, 3, (128, 128)).astype("f2")
    graph.output("y", graph.add(ops.softmax(x), name="softmax", BM=32, BN=512))
    graph.output("c", graph.add(ops.matmul(a, a), name="product"))
    path, peaks = tmp_path / "run.jsonl", []
    async with open_machine(trace=path, check=True) as machine:
        device = await machine.open_device()
        for window in (0, 16):
            async with await graph.prepare(device, window=window) as prepared:
                out = await prepared.run()
            np.testing.assert_array_equal(out["c"], a.astype("f4") @ a)
            np.testing.assert_allclose(out["y"], np.exp(x) / np.exp(x).sum(1)[:, None], rtol=1e-5)
            peaks.append(prepared.vtcm_bytes)
        assert machine.findings == []
    assert peaks[0] < peaks[1]
    apart = ask("apart", path, "softmax", "product", "--run", 1)
    assert "softmax and product did not overlap: shared addresses" in apart
    assert ask("apart", path, "--json")["pairs"][0]["reason"] == "overlapped"
    narrow, wide = (ask("lint", path, "--run", n, "--json")["profiles"][0] for n in (1, 2))
    overlaps = [{node["name"]: node["NODE_OVERLAP"] for node in p["nodes"]} for p in (narrow, wide)]
    assert overlaps[0]["softmax"] == 0 < overlaps[1]["softmax"]

    report = tmp_path / "report.txt"
    report.write_text(ask("lint", path, "--qnn").replace("softmax", "_Softmax"), "utf-16")
    both = ask("lint", path, report, "--json")
    assert both["matches"] == [[0, 0], [1, 1]]
    assert "2 nodes matched by name" in ask("lint", path, report)
    with pytest.raises(InputError, match="no node or op 'softmux'; did you mean 'softmax'"):
        ask("apart", path, "softmux", "product")


@pytest.mark.parametrize("profile", ["ascend-a2", "xdna-npu4", "aic100"])
async def test_other_families_work_is_put_down_to_its_node(virtual_clock, profile):
    graph = Graph()
    small, large = graph.input("small", 512, "f4"), graph.input("large", 4096, "f4")
    for name, x in (("small", small), ("large", large)):
        graph.output(name, graph.add(ops.elementwise("neg", x), name=name, BM=1, BN=512))
    graph.host(np.copy, [small], [graph.empty(512, "f4")], name="host", seconds=1e-3)
    async with open_machine(profile, timing_only=True) as machine:
        prepared = await graph.prepare(await machine.open_device(), timing_only=True)
        with LayerProfile.attached(machine) as sums:
            await prepared.run()
    first, second, host = sums.layers()
    assert first.ddr_bytes >= 2 * small.nbytes
    assert second.ddr_bytes == 8 * first.ddr_bytes
    assert (host.bound, host.engines) == ("host", {"host": 10**9})


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("HTP", "\x1b[1;32mHTP"),
        lambda text: text.replace("  ", "\t"),
        lambda text: text.replace("  ", "").replace("\n", "\r\n\r\n"),
    ],
)
def test_a_real_report_is_read_however_it_was_saved(saved):
    """QNN-7."""
    report = read_report(saved(REPORT), "r.txt")
    first, conv = report.nodes
    assert (report.cycles, report.notes, first.name, first.id, first.mask) == (
        4327266,
        [],
        "Input",
        2,
        0,
    )
    assert (conv.cycles, conv.wait, conv.overlap, conv.wait_overlap, conv.mask) == (
        11448,
        32,
        3022,
        7,
        5,
    )
    assert (conv.beside, conv.beside_wait) == (["Output", "_block_1_Relu"], ["_block_1_Conv"])
    assert read_report(write_report(report), "r.txt") == report


def test_a_damaged_report_is_refused_or_noted():
    with pytest.raises(InputError, match=r"r\.txt:14: expected a number of cycles"):
        read_report(REPORT.replace("time: 32 cycles", "time: 3.2k cycles"), "r.txt")
    with pytest.raises(InputError, match="not a linting report"):
        read_report("Layer Times:\n  0: conv:OpId_2 (cycles) : 5 cycles : DSP", "r.txt")
    assert "may be cut off" in read_report(REPORT[:-30], "r.txt").notes[0]
