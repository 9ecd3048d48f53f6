"""The docs' programs run, and their links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import accelemu

from accelemu.tools.run.parameters import parameters_of
from accelemu.tools.workloads import load_workload, workload_names

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "docs" / "examples"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run(*arguments):
    return accelemu("run", *arguments, status=None)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_python_on_a_page_is_that_of_an_example(page):
    examples = [path.read_text("utf-8") for path in EXAMPLES.glob("*.py")]
    assert blocks(ROOT / page, "python")
    for block in blocks(ROOT / page, "python"):
        assert any(block in example for example in examples), block


def test_every_workload_is_listed_with_its_parameters():
    page = (ROOT / "docs" / "cli.md").read_text("utf-8")
    rows = dict(re.findall(r"^\| \[?`(\w+)`\S* \| (.*)", page.partition("## Workloads")[2], re.M))
    for name in workload_names():
        assert set(parameters_of(load_workload(name).run)) <= set(re.findall(r"\w+", rows[name]))


def test_first_result(capsys):
    runpy.run_path(EXAMPLES / "first_result.py")["machine"].close()
    assert capsys.readouterr().out.startswith("300.0 after ")


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ("graph.py", 0, "jobs         3"),
        ("raw_client.py", 0, "verified  yes"),
        ("command_buffer.py", 0, "verified  yes"),
        ("command_buffer.py -p pop=false", 1, "verified  NO"),
        ("python_op.py", 0, "5 of 20 pushes found the queue full"),
    ],
)
def test_the_tutorials_scripts(monkeypatch, arguments, status, text):
    monkeypatch.chdir(EXAMPLES)
    result = run(*arguments.split())
    assert (result.exit_code, text in result.stdout) == (status, True), result.output


@pytest.mark.slow
def test_the_machine_fixture_works_in_a_project_with_no_configuration(tmp_path):
    (tmp_path / "test_it.py").write_bytes((EXAMPLES / "test_my_runtime.py").read_bytes())
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b" 1 passed in " in done.stdout


def test_the_profile_in_the_docs_boots(tmp_path):
    (tmp_path / "mine.toml").write_text(blocks(ROOT / "docs" / "profiles.md", "toml")[0])
    assert "copy on mine" in run("copy", "--device", tmp_path / "mine.toml").stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_source_paths_exist(page):
    text = page.read_text("utf-8")
    links = [page.parent / link for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
    sources = re.findall(r"`((?:uapi|firmware|kmd|umd|tools)/[\w./]+)`", text)
    assert [path for path in (*links, *map(ROOT.joinpath, sources)) if not path.exists()] == []
