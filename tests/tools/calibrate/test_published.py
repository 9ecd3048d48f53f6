"""The model against the published measurements, through `accelemu calibrate`."""

import itertools
import json

import pytest
from command_line import accelemu

from accelemu.tools.calibrate.published import published_rows
from accelemu.tools.calibrate.relations import RELATIONS
from accelemu.tools.calibrate.rows import Row, predict
from accelemu.tools.machine import load_profiles

HEXAGON = "--row CAL-1 --row CAL-2 --row CAL-3 --row CAL-4 --row CAL-5"


def calibrate(line, status=0):
    return accelemu(f"calibrate -j1 {line}", status=status)


@pytest.mark.parametrize(
    ("line", "family", "rows", "relations"),
    [
        (HEXAGON, "hexagon", 17, 8),
        pytest.param("--row GEMM --row no-op", "xdna", 13, 6, marks=pytest.mark.slow),
        pytest.param(
            "--device ascend-a2 --device ascend-950", "ascend", 27, 11, marks=pytest.mark.slow
        ),
    ],
    ids=["hexagon", "xdna", "ascend"],
)
def test_each_family_is_within_the_limits_and_keeps_its_relations(line, family, rows, relations):
    found = json.loads(calibrate(f"{line} --json").stdout)
    errors = [abs(r["predicted"] / r["measured"] - 1) for r in found["rows"] if r["counted"]]
    assert len(errors) == rows
    assert found["families"][family]["mean_error"] == pytest.approx(sum(errors) / rows)
    assert sum(errors) / rows < 0.06  # The limit is 15%; this holds what the docs say.
    assert max(errors) < 0.22
    assert [each["kept"] for each in found["relations"]] == [True] * relations


def test_each_relation_names_two_rows_and_is_true_of_the_measurements():
    for relation in RELATIONS:
        [over], [under] = (
            [row for row in published_rows() if row.matches(words)]
            for words in (relation.over, relation.under)
        )
        ratio = relation.busy_times[1] if relation.busy_times else over.measured / under.measured
        assert relation.low <= ratio <= relation.high, relation.text


def test_a_wrong_figure_fails():
    text = calibrate("--row CAL-2d --set dsp.clock_mhz=500", status=1).stdout
    assert "OUTSIDE the limits" in text
    assert text.count(">\n") == 2


def test_a_lost_relation_fails_although_the_errors_are_small(tmp_path):
    (mine := tmp_path / "mine.toml").write_text('base = "hexagon-v73"\nhmx.fp16_cycles = 15')
    line = f"--row CAL-5 --device hexagon-v79 --device {mine} --json"
    found = json.loads(calibrate(line, status=1).stdout)
    assert found["families"]["hexagon"]["mean_error"] < 0.15
    assert not all(each["kept"] for each in found["relations"])


@pytest.mark.slow
def test_a_rows_command_gives_its_time_and_the_picture_is_drawn(tmp_path):
    picture = tmp_path / "errors.svg"
    row = json.loads(calibrate(f"--row cal-2d --plot {picture} --json").stdout)["rows"][0]
    run = accelemu(row["command"].removeprefix("accelemu"), "--json")
    assert json.loads(run.stdout)["device_time_us"] == row["predicted"]
    assert "hexagon: " in picture.read_text("utf-8")


def test_a_profile_of_your_own_takes_the_rows_of_its_hardware(tmp_path):
    (mine := tmp_path / "mine.toml").write_text('base = "hexagon-v73"\nhmx.fp16_cycles = 17')
    [row] = json.loads(calibrate(f"--device {mine} --json").stdout)["rows"]
    assert (row["device"], row["measured"]) == ("mine", 16.34)
    assert row["predicted"] == pytest.approx(17 + 30.1 / 64, rel=0.001)


def test_scaling_up_from_parts_gives_the_whole_time():
    [profile] = load_profiles(["xdna-npu1"])
    product = {"m": 640, "k": 256, "n": 256, "dtype": "int8", "tile": "32x64x64"}
    cases = [(Row("", "", "", 1, "matmul", product, part={"m": 128}), profile)]
    [scaled], [whole] = (predict(cases, jobs=1, whole=flag) for flag in (False, True))
    assert (scaled.share, whole.share) == (0.4, 1)
    assert scaled.value == pytest.approx(whole.value, rel=0.02)


def test_shapes_between_the_published_ones_follow_smoothly():
    [profile] = load_profiles(["hexagon-v79"])
    shapes = ({"m": m, "k": 1024, "n": 1024, "weights": "q4_0"} for m in range(64, 641, 96))
    found = predict([(Row("", "", "", 1, "matmul", each), profile) for each in shapes], jobs=1)
    for fewer, more in itertools.pairwise(found):
        assert 1 < more.value / fewer.value < more.row.parameters["m"] / fewer.row.parameters["m"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--row C99", "--row C99: no such row; there are CAL-1a"),
        ("--device gpu", "no times are published for it"),
        ("--set hvx.speed=2", "unknown key 'hvx.speed'"),
        ("--fit mine.toml", "--fit needs a CSV"),
        ("--plot errors.jpg", "must end in .png or .svg"),
    ],
)
def test_bad_usage(line, message):
    assert message in calibrate(line, status=2).stderr


@pytest.mark.parametrize(("device", "calibrated"), [("hexagon-v79", True), ("hexagon-v73", False)])
def test_run_says_when_its_device_is_uncalibrated(device, calibrated):
    text, found = (
        accelemu("run noop --device", device, *flags).stdout for flags in ([], ["--json"])
    )
    assert ("uncalibrated" not in text) == json.loads(found)["calibrated"] == calibrated
