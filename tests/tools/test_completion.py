"""Tab completion: what is offered, and that the three shells make the right line of it."""

import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from command_line import accelemu

from accelemu.tools.cli import COMMANDS, cli

RUNS_WHEN_LOADED = "open('ran', 'w')\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def offered(line, *options):
    """Whether files are, and which words."""
    kind, *rows = accelemu("completion --line", f"accelemu {line}", *options).stdout.splitlines()
    return kind == "files", [row.partition("\t")[0] for row in rows]


@pytest.mark.parametrize(
    ("line", "files", "words"),
    [
        ("co", False, ["compile", "conform", "completion"]),
        ("trace su", False, ["summary"]),
        ("run --ti", False, ["--timing-only"]),
        ("run ma", True, ["matmul"]),
        ("run noop --device ascend", True, ["ascend-950", "ascend-a2"]),
        ("run noop --device=gp", True, ["--device=gpu"]),
        ("sweep noop --device gpu,sy", False, ["gpu,systolic"]),
        ("run softmax -p ", False, ["m=", "n="]),
        ("run -p m=8 --device gpu matmul -p d", False, ["dtype="]),
        ("run matmul -p m=1", False, []),
        ("run no-such-thing -p ", False, []),
        ("run matmul --in ", False, ["a=", "b="]),
        ("run matmul --out ", False, ["c="]),
        ("run matmul --in a=A", True, []),
        ("run noop --set vtcm.by", False, ["vtcm.bytes="]),
        ("run noop --device gpu --set vtcm.by", False, []),
        ("run noop --device gpu --device aic100 --set card.ns", False, ["card.nsps="]),
        ("devices aic100 --set card.ns", False, ["card.nsps="]),
        ("xclbin matmul --set array.dram_g", False, ["array.dram_gbps="]),
        ("run noop --fault lost-", True, ["lost-irq", "lost-doorbell", "lost-reply"]),
        ("run noop --fault help --fault lost-irq:d", False, ["lost-irq:device="]),
        ("run noop --fault kill:process=a,at=1us,n", False, ["kill:process=a,at=1us,nth="]),
        ("run noop --fault kill:at=1us,a", False, []),
        ("run noop --policy f", True, ["fifo", "fair"]),
        ("explore noop --kinds hang,mm", False, ["hang,mmu-fault"]),
        ("fuse add softmax:", False, ["softmax:m=", "softmax:n="]),
        ("trace diff a.jsonl ", True, []),
        ("run 'my fi", True, []),
    ],
)
def test_what_is_offered(line, files, words):
    assert offered(line) == (files, words)


def test_bash_is_given_only_the_part_after_its_word_break():
    assert offered("run noop --fault hang:nt", "--tail", "nt") == (False, ["nth="])
    assert offered("run noop --fault hang:nth=1,t", "--tail", "1,t") == (False, ["1,times="])


def test_tab_runs_none_of_the_users_files():
    Path("a.py").write_text(f"{RUNS_WHEN_LOADED}async def main(machine, n=1, *, deep=0): ...")
    Path("a.toml").write_text('base = "generic"\nfamily = "a.py"\n[mine]\nside = 1\n')
    Path("overlay").write_bytes(bytes(8))
    assert offered("run a.py -p ") == (False, ["n=", "deep="])
    assert offered("run noop --device a.toml --set mi") == (False, ["mine.side="])
    assert offered("serve --stand-in overlay=a.py:main --soc") == (False, ["--socket"])
    assert not Path("ran").exists()


def commands(group):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from commands(command) if isinstance(command, click.Group) else [command]


def test_every_parameter_that_takes_a_file_completes_one():
    takers = [
        (command, parameter)
        for command in commands(cli)
        for parameter in command.params
        if re.search(r"FILE|OUT|PATH|\.py", parameter.metavar or "")
    ]
    assert len(takers) > 50
    for command, parameter in takers:
        items = parameter.shell_complete(click.Context(command), "a=b")
        assert "file" in [item.type for item in items], (command.name, parameter.name)


def test_help_starts_with_run_and_lists_every_command():
    listed = re.findall(r"^  ([a-z]+)  +[A-Z]", accelemu("--help").stdout, re.M)
    assert listed[0] == "run"
    assert listed == list(COMMANDS)


def test_a_shell_must_be_named():
    assert "bash, zsh or fish" in accelemu("completion", status=2).stderr


TYPED = {
    "ru\t": "run",
    "run matmul -p m=8 -p dt\tint8": "run matmul -p m=8 -p dtype=int8",
    "run noop --fault hang:nt\t3": "run noop --fault hang:nth=3",
    "run matmul --in a=we\t": "run matmul --in a=weights.npy",
    "run my\t": "run my script.py",
}


def press_tab(shell, lines):
    """The words of each line, once an interactive shell has completed it."""
    setup = {"bash": "", "zsh": "bindkey -e; autoload compinit; compinit -uD; "}[shell]
    keys = [f'{setup}eval "$(accelemu completion {shell})"']
    keys += [f"accelemu {line}\x01echo >>typed " for line in lines]  # Ctrl-A is Home.
    ours, theirs = pty.openpty()
    command = {"bash": ["bash", "--norc", "-i"], "zsh": ["zsh", "-f", "-i"]}[shell]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        for line in (*keys, "exit"):
            shown = b""
            while b"\x1b[?2004h" not in shown:  # The line editor is now reading.
                shown += os.read(ours, 4096)
            os.write(ours, f"{line}\n".encode())
        process.wait(60)
    os.close(ours)
    return [line.removeprefix("accelemu ") for line in Path("typed").read_text().splitlines()]


def ask_fish(lines):
    for line in lines:
        before, _, after = line.partition("\t")
        script = "accelemu completion fish | source; complete -C $argv[1]"
        output = subprocess.check_output(["fish", "-Nc", script, f"accelemu {before}"], text=True)
        [offer] = output.splitlines()
        yield before[: before.rfind(" ") + 1] + offer.partition("\t")[0] + after


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_real_shell_completes_the_line(shell, tmp_path, monkeypatch):
    if shutil.which(shell) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{shell} is not installed")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm")
    for name in ("weights.npy", "my script.py"):
        Path(name).touch()
    lines = list(ask_fish(TYPED)) if shell == "fish" else press_tab(shell, TYPED)
    assert lines == list(TYPED.values())
