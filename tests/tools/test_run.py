"""`accelemu run` and `accelemu devices`, as a user calls them."""

import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from command_line import accelemu, document

from accelemu.tools.run import reference


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(text):
    Path("script.py").write_text(textwrap.dedent(text))


def test_ctrl_c_in_a_task_of_a_nursery_ends_the_run_quietly():
    script("""
        import trio

        async def interrupted():
            raise KeyboardInterrupt

        async def main(machine):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(interrupted)
    """)
    assert not accelemu("run script.py", status=130).output


def test_overlapping_beats_running_in_series():
    result = document("run overlap")
    assert result["verified"] is True
    assert result["overlapped_time_us"] < 0.95 * result["serial_time_us"]
    text = accelemu("run overlap --timing-only").stdout
    assert f"serial: {result['serial_time_us']:.4g} us" in text
    assert text.count("hmx  |") == 2


@pytest.mark.parametrize(
    "workload",
    [
        "matmul -p m=70 -p n=50 -p k=90 -p weights=q4_0 -p out=fp16",
        "matmul -p m=1 -p weights=q8_0",
        "matmul -p m=70 -p dtype=int8 -p tile=32x64x32 -p n=40 -p k=100",
        "attention -p queries=40 -p keys=200 -p heads=2 -p kv_heads=1 -p causal=true",
        "softmax -p m=100 -p n=77",
        "copy -p bytes=17000001",
        "overlap -p m=70 -p n=99 -p k=64 -p softmax_m=9 -p bytes=5 --device hexagon-v73",
    ],
)
def test_workloads_keep_the_json_contract(workload):
    result, timed = document(f"run {workload}"), document(f"run {workload} --timing-only")
    assert (result["verified"], timed["verified"], result["findings"]) == (True, None, [])
    assert 0 < result["device_time_us"] < result["total_time_us"]
    assert 0 < max(result["engines"].values()) <= 1
    assert timed | {"verified": True} == result


def test_noop_jobs_pipeline():
    one, many = (document(f"run noop -p jobs={jobs}") for jobs in (1, 100))
    assert (one["verified"], many["jobs"]) == (None, 100)
    assert one["total_time_us"] == pytest.approx(61, rel=0.1)
    assert many["total_time_us"] < 10 * one["total_time_us"]


@pytest.mark.parametrize("form", ["f8", ">f4", "fortran", "i2", "bool"])
def test_ordinary_npy_files_just_work(rng, form):
    a, b = rng.integers(0, 2, (37, 50)), rng.integers(0, 2, (50, 41))
    for name, matrix in (("a", a), ("b", b)):
        np.save(
            name, np.asfortranarray(matrix, float) if form == "fortran" else matrix.astype(form)
        )
    accelemu("run matmul --in a=a.npy --in b=b.npy --out c=result --trace t.jsonl")
    assert (np.load("result") == a @ b).all()
    header, *events = map(json.loads, Path("t.jsonl").read_text().splitlines())
    assert (header["version"], header["seed"], header["profiles"][0]["name"]) == (
        1,
        0,
        "hexagon-v79",
    )
    assert {"ioctl", "drm_sched_job_run", "doorbell", "engine_op"} <= {e["ev"] for e in events}


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


GOOD = saved(np.ones((4, 4)))


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (GOOD[:-1], "", "a.npy: truncated: shape (4, 4) needs 128 bytes, and it has 127"),
        (GOOD[:40], "", "a.npy: its header is truncated"),
        (b"", "", "a.npy: the file is empty"),
        (b"1,2\n3,4\n5,6\n", "", "a.npy: not a .npy file"),
        (pickle.dumps(np.ones((4, 4))), "", "a.npy: this is a pickle"),
        (saved(np.array([[{}]])), "", "a.npy: it holds pickled Python objects"),
        (saved(np.ones(4), np.savez), "", ".npz archive"),
        (saved(np.array([["x"]])), "", "real numbers are needed"),
        (saved(np.ones((4, 5))), "", "a is 4 x 5, so b needs 5 rows"),
        (saved(np.ones((2, 4, 4))), "", "--in a must be m x k"),
        (GOOD, "-p m=5", "-p m=5 does not match --in a"),
        (GOOD, "-p m=many", "-p m=many: expected a whole number"),
        (GOOD, "-p dtyp=int8", "did you mean 'dtype'"),
        (GOOD, "-p tile=64", "expected MxKxN"),
        (GOOD, "--set vtcm.byte=1", "did you mean 'vtcm.bytes'"),
        (GOOD, "--set vtcm.bytes=2048", "VTCM overflow"),
        (GOOD, "--set dma.ring_capacity=4", "'dma.ring_capacity' to be at least 5"),
        (GOOD, "--in x=a.npy", "choose from a, b"),
        (GOOD, "--device missing.toml", "missing.toml: No such file"),
        (GOOD, "--trace a.npy", "also an input or an output"),
        (GOOD, "--trace no/t.jsonl", "no/t.jsonl: cannot write"),
        (GOOD, "--timing-only", "--out needs values"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_bad_input_gets_one_message_and_changes_no_file(data, arguments, message):
    files = {"a.npy": data, "b.npy": GOOD, "c.npy": b"precious"}
    for name, content in files.items():
        Path(name).write_bytes(content)
    result = accelemu(
        f"run matmul --in a=a.npy --in b=b.npy --out c=c.npy --json {arguments}", status=2
    )
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert message in result.stderr
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == files


def test_a_result_that_overflows_fp16_is_a_failure_and_is_not_saved():
    np.save("a", np.full((40, 40), 100))
    result = accelemu("run matmul --in a=a.npy --in b=a.npy --out c=c.npy", status=1)
    assert "overflow fp16" in result.stderr
    assert not Path("c.npy").exists()


def test_a_result_that_underflows_fp16_comes_with_a_warning():
    np.save("a", np.full((40, 40), 1e-4))
    assert "lose their digits" in accelemu("run matmul --in a=a.npy --in b=a.npy").stdout


def test_a_result_too_large_for_the_host_is_refused_at_once():
    line = "run matmul -p m=100000 -p n=100000 -p k=1 --device xdna-npu4"
    assert "takes 37.3 GiB" in accelemu(line, status=2).stderr


def test_bf16_is_saved_as_float32():
    np.save("a", np.eye(8))
    accelemu("run matmul --in a=a.npy --in b=a.npy --out c=c.npy -p out=bf16")
    assert np.load("c.npy").tobytes() == np.eye(8, dtype=np.float32).tobytes()


def test_the_check_against_numpy_notices_one_dropped_term(rng):
    a, b = rng.standard_normal((8, 512)), rng.standard_normal((512, 8))
    assert reference.check_matmul((a @ b).astype("f4"), a, b, "fp16", None)[0]
    assert not reference.check_matmul((a[:, 1:] @ b[1:]).astype("f4"), a, b, "fp16", None)[0]


def test_a_script_gets_parameters_and_arrays_and_returns_outputs():
    Path("helper.py").write_text("SCALE = 3")
    script("""
        from helper import SCALE
        async def main(machine, x, label: str, rate=1.0, count=1, **others):
            print(repr((label, rate, count, others, machine.profiles[0].name)))
            device = await machine.open_device()
            return {"y": await device.matmul(x, x * SCALE)}
    """)
    np.save("x", np.eye(3))
    line = "run script.py --in x=x.npy --out y=y.npy -p label=007 -p rate=2 -p count=3 -p z=true"
    result = accelemu(f"{line} --device hexagon-v75 --json")
    assert json.loads(result.stdout)["jobs"] == 1
    assert result.stderr == "('007', 2.0, 3, {'z': True}, 'hexagon-v75')\n"
    assert (np.load("y.npy") == 3 * np.eye(3)).all()


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("await (await device.timeline()).at(1).wait()", 1, "script.py:3: deadlock at"),
        ("await (await device.stream()).run(b'garbage!')", 1, "script.py:3: job 1 faulted: bad"),
        ("await device.matmul([1], [1])", 2, "script.py:3: a must be a matrix"),
        ("1 / 0", 1, 'File "script.py", line 3, in main'),
        ("return False", 1, "the result is wrong"),
        ("(", 2, "script.py:3: not valid Python"),
        ("pass\ndel main", 2, "must define `async def main(machine)`"),
    ],
)
def test_a_failing_script_is_explained_in_its_own_terms(body, status, message):
    script(f"async def main(machine):\n    device = await machine.open_device()\n    {body}")
    stderr = accelemu("run script.py", status=status).stderr
    assert message in stderr
    assert "trio" not in stderr


def test_a_lost_completion_is_a_finding():
    script("""
        from accelemu.umd import HexagonBuilder, Signal
        async def main(machine):
            cb = HexagonBuilder()
            with cb.loop(40):
                cb.delay(1e-5)
                cb.hmx_signal(Signal.WAKEUP)
            await (await (await machine.open_device()).stream()).run(cb)
    """)
    [finding] = document("run script.py", status=1)["findings"]
    assert (finding["kind"], finding["count"]) == ("lost-completion", 2)


def test_one_seed_gives_one_trace_across_processes_and_hash_seeds():
    script("""
        import numpy as np, trio
        from accelemu.umd import HexagonBuilder, JobError

        async def op(htp):
            await trio.sleep(1e-6)
            await htp.spend(100)

        async def task(machine, device, rows, number):
            device = device or await machine.open_device()
            stream, cb = await device.stream(), HexagonBuilder()
            cb.call(number)
            for _ in range(2):
                await device.matmul(np.ones((rows, 64)), np.ones((64, 96)))
                await trio.sleep(1e-5)
                with trio.move_on_after(3e-5):
                    await stream.run(cb)
            try:
                await stream.run(b"garbage!")
            except JobError:
                await stream.close()

        async def main(machine):
            shared, number = await machine.open_device(), machine.register_op(op)
            async with trio.open_nursery() as nursery:
                for device in (shared, shared, shared, None, None):
                    for rows in (2, 70):
                        nursery.start_soon(task, machine, device, rows, number)
    """)

    def start(name, seed, hash_seed):
        line = f"-m accelemu.tools run script.py --seed {seed} --trace {name}.jsonl.gz"
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        return subprocess.Popen(
            [sys.executable, *line.split()], env=environment, stdout=subprocess.DEVNULL
        )

    runs = [start("a", 5, 1), start("b", 5, 2), start("c", 5, 3), start("d", 6, 1)]
    assert [run.wait() for run in runs] == [0] * 4
    a, b, c, d = (Path(f"{name}.jsonl.gz").read_bytes() for name in "abcd")
    assert a == b == c
    assert gzip.decompress(a).partition(b"\n")[2] != gzip.decompress(d).partition(b"\n")[2]


def test_a_profile_printed_as_toml_boots_as_the_same_device():
    assert "hexagon-v73" in [each["name"] for each in document("devices")["devices"]]
    assert "measured" in accelemu("devices hexagon-v73").stdout
    Path("mine.toml").write_text(accelemu("devices hexagon-v73 --toml").stdout)
    assert document("devices mine.toml") == document("devices hexagon-v73")


def test_help_imports_nothing_heavy():
    code = "import sys, accelemu.tools.cli, accelemu.tools.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "click" in loaded.split()
    assert not {"numpy", "trio", "cffi"} & set(loaded.split())
