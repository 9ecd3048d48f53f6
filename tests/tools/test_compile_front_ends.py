"""`accelemu run` and `accelemu compile` on the examples for Triton and TVM."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from optional import module_needing

from accelemu.tools.cli import cli

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.mark.parametrize(
    ("package", "example", "source", "mark"),
    [
        ("triton", "triton_softmax.py", "ttir", "tt.load"),
        ("tvm", "tvm_dense.py", "tir", "T.sblock"),
    ],
)
def test_an_example_runs_and_shows_its_passes(package, example, source, mark, tmp_path):
    module_needing(package, package)

    def invoke(command, *args):
        sizes = ["-p", "m=70", "-p", "n=130", "--device", "ascend-a2"]
        result = CliRunner().invoke(cli, [command, str(EXAMPLES / example), *sizes, *args])
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "verified  yes" in invoke("run", "--check")
    dumps = json.loads(invoke("compile", "--after", "all", "--json"))["ir"]
    assert [*list(dumps)[:2], list(dumps)[-1]] == [source, "frontend", "auto_sync"]
    assert mark in dumps[source]

    (dump := tmp_path / "kernel.ir").write_text(dumps["frontend"], "utf-8")
    runs = json.loads(invoke("compile", "--from-ir", str(dump), "--json"))["runs"]
    assert [(run["largest_difference"], run["findings"]) for run in runs] == [(0, [])] * 2
