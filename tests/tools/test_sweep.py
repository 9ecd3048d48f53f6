"""`accelemu sweep`: its grid, its rows, resuming, and the same results wherever points run."""

import csv
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from command_line import accelemu

from accelemu.tools.machine import load_profiles
from accelemu.tools.run.experiment import Experiment
from accelemu.tools.run.script import sources_of
from accelemu.tools.sweep.grid import parse_values
from accelemu.uapi.errors import InputError

ROOT = Path(__file__).parents[2]
SQUARES = """
    import os, pathlib, signal

    async def main(machine, n: int, log: str = "log"):
        await (await machine.open_device()).noop(n)
        with open(log, "a") as file:
            print(n, file=file)
        if pathlib.Path(f"interrupt-{n}").exists():
            raise KeyboardInterrupt
        if pathlib.Path(f"crash-{n}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        assert n != 13, "unlucky"
        return {"square": n * n}
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("squares.py").write_text(textwrap.dedent(SQUARES))


def points(line, status=0):
    return json.loads(accelemu(f"sweep -j1 --json {line}", status=status).stdout)["points"]


def rows(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a, b,a,", "a b"),
        ("1..3,7", "1 2 3 7"),
        ("0..100:50", "0 50 100"),
        ("0.1..0.3:0.1", "0.1 0.2 0.3"),
        ("3..30:x3", "3 9 27"),
        ('"a,b",c', "a,b c"),
    ],
)
def test_values_are_lists_and_ranges(text, values):
    assert parse_values("-p n", text) == tuple(values.split())


@pytest.mark.parametrize("text", ["3..1", "0..8:x2", "1..8:0", ","])
def test_a_range_must_rise(text):
    with pytest.raises(InputError, match="-p n"):
        parse_values("-p n", text)


def test_each_point_is_what_run_gives():
    size = "-p n=64 -p k=64"
    found = points(f"matmul {size} -p m=32,96 --set hvx.threads=1,4 --seed 5 --seeds 2")
    assert [(p["hvx.threads"], p["m"], p["seed"]) for p in found] == [
        (threads, m, seed) for threads in (1, 4) for m in (32, 96) for seed in (5, 6)
    ]
    for point in found[1::3]:
        options = f"-p m={point['m']} --set hvx.threads={point['hvx.threads']}"
        run = accelemu(f"run matmul {size} {options} --seed {point['seed']} --json")
        document = json.loads(run.stdout)
        assert point["device_time_us"] == document["device_time_us"]
        assert point["busy.hmx"] == document["engines"]["hmx"]
        assert point["verified"] is True


def test_a_point_that_fails_is_a_row_with_its_error():
    accelemu("sweep squares.py -j1 -p n=12,13,x --set hvx.threads=2,-1 --csv r.csv", status=1)
    good, raised, mistyped, *out_of_range = rows("r.csv")
    assert (good["square"], good["job_count"], good["error"]) == ("144", "12", "")
    assert "AssertionError: unlucky" in raised["error"]
    assert "expected a whole number" in mistyped["error"]
    assert mistyped["device_time_us"] == ""
    assert all("'hvx.threads' must be" in row["error"] for row in out_of_range)


def test_a_scripts_results_cannot_pass_for_the_sweeps_own():
    Path("mine.py").write_text(
        "async def main(machine):\n"
        "    await (await machine.open_device()).noop(1)\n"
        "    return {'error': 0.001, 'device_time_us': -1}\n"
    )
    (point,) = points("mine.py")
    assert (point["results.error"], point["results.device_time_us"]) == (0.001, -1)
    assert point["device_time_us"] > 0


def test_policies_are_an_axis_and_may_be_the_users():
    Path("mine.py").write_text(
        "from accelemu.kmd.sched.policies import Fifo\nclass Mine(Fifo): ..."
    )
    Path("which.py").write_text(
        "async def main(machine):\n"
        "    policy = machine.kernel.sched.make_policy('fifo')\n"
        "    return {type(policy).__name__: 1}\n"
    )
    built_in, mine = points("which.py --policy rr,mine.py:Mine")
    assert built_in["RoundRobin"] == mine["Mine"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("matmull", "did you mean 'matmul'"),
        ("matmul -p mm=1,2", "no such parameter"),
        ("matmul --set vtcm.byte=1,2", "did you mean 'vtcm.bytes'"),
        ("noop --device gpu,gup", "unknown device 'gup'"),
        ("noop --policy fifo,fare", "did you mean 'fair'"),
        ("noop -p jobs=1,2 --x job", "did you mean 'jobs'"),
        ("noop --y device_time", "did you mean 'device_time_us'"),
        ("noop --plot a.jpg", ".png or .svg"),
        ("noop --csv no/r.csv", "cannot write"),
        ("squares.py -p n=1 --csv squares.py", "also an input"),
        ("noop --policy rr,squares.py:Mine --csv squares.py", "also an input"),
        ("noop --device gpu,squares.py --csv squares.py", "also an input"),
        ("noop --csv r.svg --plot r.svg", "also the --csv"),
        ("noop -p jobs=1..2000 --seeds 2000", "at most 1,000,000 points"),
        ("--from squares.py", "need the columns"),
        ("", "give a workload"),
    ],
)
def test_a_misspelt_sweep_runs_nothing(line, message):
    assert message in accelemu(f"sweep -j1 {line}", status=2).stderr


@pytest.mark.parametrize("output", ["--csv r.csv", ""])
def test_an_interrupted_sweep_resumes(output):
    Path("interrupt-3").touch()
    assert "resumes" in accelemu(f"sweep squares.py -j1 -p n=1..4 {output}", status=130).stderr
    assert not Path("r.csv").exists()
    (journal,) = Path().rglob("*.journal")
    with journal.open("a") as file:
        file.write('{"point": "torn')
    Path("interrupt-3").unlink()
    found = points(f"squares.py -p n=1..5 {output}")
    assert [point["square"] for point in found] == [1, 4, 9, 16, 25]
    assert Path("log").read_text().split() == list("123345")
    assert not journal.exists()


def test_an_edited_script_is_run_again():
    Path("interrupt-2").touch()
    accelemu("sweep squares.py -j1 -p n=1,2 --csv r.csv", status=130)
    Path("interrupt-2").unlink()
    Path("squares.py").write_text(textwrap.dedent(SQUARES).replace("n * n", "-n"))
    assert [point["square"] for point in points("squares.py -p n=1,2 --csv r.csv")] == [-1, -2]


def test_a_script_travels_with_its_run():
    sources = sources_of(["squares.py"])
    run = Experiment("squares.py", tuple(load_profiles(["gpu"])), {"n": "3"}, sources=sources)
    Path("squares.py").unlink()
    assert run.measure()["results"] == {"square": 9}


def test_a_file_in_the_journals_place_is_kept():
    Path("r.csv.journal").write_text("my notes\n")
    assert "not a journal" in accelemu("sweep noop -j1 --csv r.csv", status=2).stderr
    assert Path("r.csv.journal").read_text() == "my notes\n"


def test_saved_results_are_shown_and_drawn_again():
    first = points("squares.py -p n=1,2,13 --device gpu,hexagon-v75 --csv r.csv", 1)
    assert points("--from r.csv --plot r.svg --y square") == first
    drawing = Path("r.svg").read_text()
    assert all(words in drawing for words in ("device=gpu", ">square<", "2 failed"))


def test_saved_results_may_gain_a_title_but_keep_their_axes_first():
    first = points("squares.py -p n=1,2 --csv r.csv")
    lines = Path("r.csv").read_text().splitlines()
    Path("r.csv").write_text("\n".join(["Squares", "", *lines]))
    assert points("--from r.csv") == first
    Path("r.csv").write_text("\n".join(",".join(line.split(",")[::-1]) for line in lines))
    assert "must come after 'seed'" in accelemu("sweep --from r.csv", status=2).stderr


@pytest.mark.slow
def test_a_point_that_kills_its_process_spares_the_rest():
    alone = points("squares.py -p n=1..6")
    Path("crash-2").touch()
    shared = points("squares.py -p n=1..6 -j2", 1)
    assert "process died" in shared.pop(1)["error"]
    assert shared == alone[:1] + alone[2:]


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers, each a process."""
    if not os.environ.get("CI"):
        pytest.importorskip("distributed")
    folder = tmp_path / "elsewhere"
    folder.mkdir()

    def start(line):
        words = [sys.executable, "-m", "dask", *line.split(), "--scheduler-file", "address.json"]
        words += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return subprocess.Popen(words, cwd=folder, stderr=subprocess.DEVNULL)

    processes = [start("scheduler --port 0")]
    processes += [start(f"worker --no-nanny --nthreads {threads}") for threads in (2, 2)]
    try:
        import distributed

        with distributed.Client(scheduler_file=str(folder / "address.json"), timeout=90) as client:
            client.wait_for_workers(2, timeout=90)
            address = client.scheduler.address
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # Dask's own.
def test_a_cluster_gives_the_same_results_when_a_worker_is_killed(cluster):
    address, workers = cluster
    Path("work.py").write_text(
        "import os, time\n"
        "async def main(machine, n: int):\n"
        f"    print(os.getpid(), file=open({str(Path('pids').absolute())!r}, 'a'), flush=True)\n"
        "    time.sleep(0.05)\n"
        "    await (await machine.open_device()).noop(n)\n"
        "    assert n != 13\n"
    )
    line = "sweep work.py -p n=1..30 --seeds 2 --csv"
    command = [sys.executable, "-m", "accelemu.tools", *line.split()]
    with subprocess.Popen([*command, "far.csv", "--cluster", address]) as sweep:
        deadline, pids = time.monotonic() + 120, []
        while pids.count(str(workers[0].pid)) < 3:
            assert sweep.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.01)
            pids = Path("pids").read_text().split() if Path("pids").exists() else []
        workers[0].kill()
        assert not Path("far.csv").exists()
        assert sweep.wait(120) == 1
    assert set(Path("pids").read_text().split()) == {str(worker.pid) for worker in workers}
    accelemu(f"{line} near.csv -j1", status=1)
    assert Path("far.csv").read_bytes() == Path("near.csv").read_bytes()

    line = f"explore {ROOT / 'docs/examples/stale_read.py'} --device gpu --keep-going --seeds 40"
    far = accelemu(f"{line} --json --cluster {address}", status=1).stdout
    assert json.loads(far) == json.loads(accelemu(f"{line} --json -j1", status=1).stdout)
