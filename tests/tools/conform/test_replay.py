"""The emulator gives the answers that a real kernel gave."""

import json

import pytest
from command_line import accelemu

from accelemu.tools.conform.questions import scenarios
from accelemu.tools.conform.replay import RECORDINGS, replay_file

EXAMPLE = """\
# A comment.
scenario example
d = open sync -> ok
t = create d -> ok handle=1
timeline_signal d t@5 -> ok
timeline_wait d t@6 flags=FOR_SUBMIT timeout=2 -> ETIME

query d t -> ok points=5
"""


def replay(path, *options):
    return accelemu("conform --replay", path, *options, status=None)


@pytest.mark.parametrize(
    ("name", "steps", "differing"),
    [
        ("directed.txt", 2936, {"device-cap-unknown-with-display"}),
        ("random.txt", 7707, set()),
        ("corners.txt", 4252, set()),
    ],
)
def test_recording_matches(name, steps, differing):
    lines = [line for line in replay_file(RECORDINGS / name) if line.answer is not None]
    assert len(lines) == steps
    assert all(line.recorded for line in lines)
    assert {line.scenario for line in lines if line.differs} == differing


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_prints_our_answers_and_not_the_recorded_ones(tmp_path, encoding, newline):
    path = tmp_path / "wrong.txt"
    path.write_text(EXAMPLE.replace("points=5", "points=4"), encoding, newline=newline)
    result = replay(path)
    assert (result.exit_code, result.stdout) == (0, EXAMPLE)
    [difference] = json.loads(replay(path, "--json").stdout)["differences"]
    assert (difference["line"], difference["answer"]) == (8, "ok points=5")


def test_reads_standard_input_and_selects_scenarios():
    text = "scenario other\nnonsense\n" + EXAMPLE.partition("\n")[2]
    result = accelemu("conform --replay - ex*", input=text)
    assert result.stdout == EXAMPLE.partition("\n")[2]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("crate d", "did you mean 'create'?"),
        ("destroy d nobody", "unknown name 'nobody'"),
        ("destroy d d", "'d' is a descriptor"),
        ("destroy d", "argument 2 is missing"),
        ("destroy d 0x", "bad number"),
        ("create d colour=red", "does not take 'colour=red'"),
        ("create d iocsize=16384", "does not fit"),
        ("start poll d IN", "never joined"),
        ("poll d IN timeout=-1", "would never return"),
    ],
)
def test_bad_step_names_its_line(tmp_path, step, message):
    path = tmp_path / "bad.txt"
    path.write_text(f"scenario bad\nd = open sync\n{step}\n")
    result = replay(path)
    assert result.exit_code == 2
    assert f"{path}:3: " in result.stderr
    assert message in result.stderr


def test_generated_questions_are_well_formed(tmp_path):
    path = tmp_path / "questions.txt"
    path.write_text("\n".join(scenarios(range(4))))
    assert {"ok", "EINVAL", "ETIME"} <= {line.answer for line in replay_file(path)}
