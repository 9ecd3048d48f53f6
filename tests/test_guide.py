"""The guide's experiments show what it says of them, and the tutorial on new devices works."""

import contextlib
import io
import re
import runpy
import shlex
from pathlib import Path

import pytest
from command_line import accelemu

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
GUIDE, TUTORIAL = ((DOCS / name).read_text("utf-8") for name in ("guide.md", "new-device.md"))
LISTINGS = dict(re.findall(r"^\$ python (\w+)\.py\n(.*?)^```", GUIDE, re.M | re.S))
TIME = re.compile(r" *([\d.]+) us")


def assert_alike(shown, printed):
    """Word for word, but that times may drift a little as profiles are refitted."""
    assert TIME.sub("", printed) == TIME.sub("", shown)
    assert times(printed) == pytest.approx(times(shown), rel=0.25, abs=0.3)


def times(text):
    return [float(each) for each in TIME.findall(text)]


@pytest.fixture
def experiment(monkeypatch):
    def run(name):
        monkeypatch.syspath_prepend(folder := DOCS / "examples" / "guide")
        with contextlib.redirect_stdout(io.StringIO()) as output:
            runpy.run_path(folder / f"{name}.py")
        assert_alike(LISTINGS[name], output.getvalue())
        return output.getvalue()

    return run


@pytest.mark.slow
def test_both_paths_share_the_kernels_steps_and_only_one_has_waves(experiment):
    gpu, npu = (
        dict(zip(re.findall(r"us  (\w+)", path), times(path), strict=True))
        for path in experiment("one_job").split("xdna-npu4")
    )
    assert [step for step in gpu if not step.startswith("gpu_")] == list(npu) != list(gpu)
    assert npu["job_start"] - npu["doorbell"] > npu["drm_sched_job_done"] / 2


@pytest.mark.slow
def test_a_gpu_is_not_many_cpu_cores(experiment):
    one, crowd, cramped = times(experiment("many_cores"))
    assert 16 * 0.4 < one <= crowd < 1.05 * one
    assert cramped > 6 * 16 * 0.4


def test_a_lane_is_not_a_thread(experiment):
    together, apart = times(experiment("lane_thread"))
    assert apart == pytest.approx(2 * together, rel=0.05)


def test_the_kernel_does_not_schedule_waves(experiment):
    assert re.findall(r"\d+", experiment("kernel_waves")) == ["8", "1", "1", "4000", "1", "1"]


@pytest.mark.slow
def test_an_npu_is_not_a_gpu_without_graphics(experiment):
    npu, npu_unplanned, gpu, gpu_unplanned, gpu_alone = times(experiment("npu_gpu"))
    assert npu_unplanned > 1.5 * npu
    assert gpu == gpu_unplanned < gpu_alone / 2


def test_there_is_more_than_one_scheduler(experiment):
    """An upload of 100 us, the rest of a quantum of 300, and three rounds of 20."""
    assert times(experiment("schedulers")) == pytest.approx([100, 200, 60], abs=20)


def test_shared_dram_still_needs_a_gpuvm(experiment):
    assert re.search(r"(?s)True.*Alice has 100 and Bob has 201.*page fault", experiment("gpuvm"))


def test_a_fence_is_not_a_mutex(experiment):
    outcomes = re.findall(r"counter (\d), findings: (\w+)", experiment("fence_mutex"))
    assert outcomes == [("1", "race"), ("2", "none")]


@pytest.mark.slow
def test_tops_is_not_performance(experiment):
    many, one, many_by_peak, one_by_peak, _, one_by_memory = times(experiment("tops"))
    assert many / 2 < many_by_peak < many
    assert one_by_peak > 0.9 * one
    assert one_by_memory < 0.7 * one


def test_the_guides_classes_exist():
    named = re.findall(r"`(\w+)` in `([\w/]+\.py)`", GUIDE)
    assert len(named) >= 7
    for name, path in named:
        assert re.search(rf"^class {name}\b", (ROOT / path).read_text("utf-8"), re.M), name


def output(line, status=0):
    return accelemu(line, status=status).output


def test_the_gpus_page(tmp_path, monkeypatch):
    page, example = (DOCS / "gpu.md").read_text("utf-8"), DOCS / "examples" / "gpu_lanes.py"
    assert re.search(r"```python\n(.*?)```", page, re.S)[1] in example.read_text("utf-8")
    monkeypatch.chdir(example.parent)
    trace = shlex.quote(str(tmp_path / "a.jsonl"))
    run = output(f"run gpu_lanes.py --device gpu --check -p n=528 --trace {trace}")
    assert "verified  yes" in run
    lanes = re.findall(r"^(\w.*?) +\|", output(f"trace timeline {trace} --levels"), re.M)
    assert lanes == [
        *("runtime", "kernel scheduler", "ring", "firmware compute0.slot0"),
        *(f"hardware waves cu{unit}" for unit in range(3)),
    ]
    assert re.search(r"saxpy +3 +24 +\d+ +0 B +9\d%  48 of 48", output(f"trace summary {trace}"))
    output(f"trace export {trace} -o {trace}.pftrace")
    assert b"cu2 resident waves" in (tmp_path / "a.jsonl.pftrace").read_bytes()


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """With the files that the tutorial says to save."""
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"`(\w+\.\w+)`[^`\n]*:\n\n```\w+\n(.*?)```", TUTORIAL, re.S):
        Path(name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    ("line", "shown"), re.findall(r"^\$ accelemu (.*)\n((?:[^$`].*\n)+)", TUTORIAL, re.M)
)
@pytest.mark.slow
def test_the_tutorials_commands(users_folder, line, shown):
    printed = output(line)
    assert "verified  yes" in printed
    kept = [each for each in printed.splitlines(True) if each[:8] in re.findall("(?m)^.{8}", shown)]
    assert_alike(shown, "".join(kept))


def test_a_users_timing_is_what_the_device_takes(users_folder, monkeypatch):
    monkeypatch.chdir(users_folder.parent)
    line = f"run matmul --device {users_folder.name}/crossbar.toml -p tile=256x256x256"
    slow, fast = (
        times(output(f"{line} --timing-only --set crossbar.write_ns={each}"))[0]
        for each in (3000, 1000)
    )
    assert slow - fast == pytest.approx(8 * 4 * 2, abs=0.2)  # Tiles, their squares, and us.


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("def compute_ns", "def time", 2, "must define `compute_ns"),
        ("import ceil", "import ceiling", 2, "crossbar.py:3: ImportError"),
        ("FIGURES = {", "FIGURES = {{", 2, "not valid Python"),
        ('{"crossbar.side"', '{"side"', 2, "name it TABLE.NAME"),
        ('{"crossbar.side"', '{"engines.side"', 2, "in a new table"),
        (": 64", ": [64]", 2, "must be a number"),
        ('{"crossbar.side"', '{"crossbar.size"', 2, "did you mean 'crossbar.size'"),
        ("command.k", "command.depth", 1, "crossbar.py:14: compute_ns raised AttributeError"),
        ("return squares", "return -squares", 1, "not nanoseconds or None"),
    ],
)
def test_mistakes_in_a_users_family(users_folder, old, new, status, message):
    path = users_folder / "crossbar.py"
    path.write_text(path.read_text().replace(old, new))
    assert message in output("run matmul -p m=1 -p n=1 -p k=1 --device crossbar.toml", status)
