"""`accelemu exec` and `accelemu serve` as users meet them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import command_line
import pytest
from real_programs import DEVICES, ROOT, SCENARIOS, accelemu, build, command, needs_linux, serve

from accelemu.tools.preload import folders, library
from accelemu.uapi.errors import InputError

pytestmark = needs_linux


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    source = ROOT / "docs" / "examples" / "job.c"
    return build(source, tmp_path_factory.mktemp("job"), "-Wall", "-Wextra", "-Werror")


def refusal(*arguments):
    result = command_line.accelemu("", *arguments, status=2)
    assert result.stderr.count("\n") == 1, result.output
    return result.stderr


def test_the_example_runs_and_leaves_a_trace_and_nothing_else(job, tmp_path):
    trace, environment = tmp_path / "job.jsonl", os.environ | {"TMPDIR": str(tmp_path)}
    done = accelemu(
        "exec", "--trace", trace, "--check", "--", "sh", "-c", f"{job}; exit 7", env=environment
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, "the device stored 42\n", "")
    assert list(tmp_path.iterdir()) == [trace]
    command_line.accelemu("trace check", trace)
    assert all(f'"{event}"' in trace.read_text() for event in ("job_end", "process_exit"))


def test_a_static_program_is_told_so(tmp_path):
    static = build(ROOT / "docs" / "examples" / "job.c", tmp_path, "-static")
    assert "statically linked" in refusal("exec", "--", static)
    script = tmp_path / "script"
    script.write_text(f"#!{static} -x\n")
    script.chmod(0o755)
    assert f"its interpreter {static} is statically linked" in refusal("exec", "--", script)


def test_bad_usage_is_one_message(tmp_path):
    (tmp_path / "mine").write_text("kept")
    assert "no such program" in refusal("exec", "--", tmp_path / "absent")
    assert "not an executable" in refusal("exec", "--", tmp_path / "mine")
    assert "accelemu serve" in refusal("exec", "--connect", tmp_path / "absent", "--", "true")
    assert "with --connect" in refusal("exec", "--connect", "--device", "gpu", "--", "true")
    with pytest.raises(InputError, match="not a socket"), folders.listen(tmp_path / "mine"):
        pass
    assert (tmp_path / "mine").read_text() == "kept"


def test_the_compiler_is_needed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "FLAGS", (*library.FLAGS, "-O0"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(InputError, match="a C compiler is needed"):
        library.preload_library(tmp_path)
    monkeypatch.delenv("CC")
    built = library.preload_library(tmp_path)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert [library.preload_library(tmp_path)] == [built] == list(tmp_path.glob("cache/*/*"))


def test_ctrl_c_leaves_no_process_or_file(tmp_path):
    script = "sleep 100 & echo $!; exec sleep 100"  # A shell's background jobs ignore SIGINT.
    with subprocess.Popen(
        command("exec", "--device", "vgem", "--", "sh", "-c", script),
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        start_new_session=True,
    ) as run:
        orphan = int(run.stdout.readline())
        assert list(tmp_path.iterdir())
        run.send_signal(signal.SIGINT)
        assert run.wait(30) == 130
    assert not Path(f"/proc/{orphan}").exists()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_clients_of_a_dead_server_get_enodev_and_the_next_one_tidies_up(tmp_path):
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    arguments = [build(SCENARIOS, tmp_path), "until_the_server_dies"]
    with (
        serve(folder, *DEVICES) as served,
        subprocess.Popen(arguments, env=served.environment, stdout=subprocess.PIPE) as blocked,
    ):
        assert blocked.stdout.readline() == b"blocking\n"
        served.server.kill()
        assert blocked.communicate(timeout=30)[0] == b"ENODEV\n"
    with serve(folder) as served:
        assert "already being served" in accelemu("serve", "--socket", served.socket).stderr
        served.server.send_signal(signal.SIGINT)
        assert served.server.wait(30) == 0
    assert not list(folder.iterdir())


@pytest.mark.slow
def test_a_fault_reaches_the_one_program_that_it_names(job, tmp_path):
    trace = tmp_path / "served.jsonl"
    with serve(tmp_path, "--fault", "hang:nth=2", "--trace", trace) as served:
        runs = [accelemu("exec", "--connect", served.socket, "--", job) for _ in range(3)]
    assert [run.stdout.split()[-1] for run in runs] == ["42", "0", "42"]
    assert trace.read_text().count('"job_hang"') == 1


@pytest.mark.slow
def test_an_injected_kill_is_a_real_one(job):
    done = accelemu("exec", "--fault", "kill:process=job,nth=3", "--", job)
    assert (done.returncode, done.stdout) == (128 + signal.SIGKILL, "")


@pytest.mark.slow
def test_a_finding_is_printed_and_fails_the_run():
    script = Path(__file__).with_name("real_umd.py")
    done = accelemu("exec", "--check", "--", sys.executable, script, "race")
    assert done.returncode == 1
    assert done.stderr.startswith("accelemu: "), done.stderr


@pytest.mark.slow
def test_a_timeout_holds_while_the_emulator_lags():
    script = Path(__file__).with_name("real_umd.py")
    done = accelemu("exec", "--", sys.executable, script, "lag")
    waited, emulated = json.loads(done.stdout)
    assert waited < emulated / 2, done.stderr
