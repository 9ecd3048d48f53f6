"""A user's own measurements: reading them, and fitting a profile to them."""

import json
from pathlib import Path

import pytest
from command_line import accelemu

from accelemu.firmware.profile import load_profile
from accelemu.tools.calibrate.fit import split
from accelemu.tools.calibrate.measurements import read_measurements

SIZES = (1 << 18, 1 << 19, 1 << 20)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def calibrate(text, line="", status=0):
    Path("mine.csv").write_text(text, "utf-8")
    return accelemu(f"calibrate mine.csv -j1 {line}", status=status)


def copies(gbps, last=1):
    """A copy moves each byte twice, after 4.65 us of start-up. The last is left out of the fit."""
    times = [4.65 + 2 * size / gbps / 1000 for size in SIZES]
    lines = [f"copy,{size},{time}," for size, time in zip(SIZES[:-1], times, strict=False)]
    lines += [f"copy,{SIZES[-1]},{times[-1] * last},yes"]
    return "\n".join(["workload,bytes,device_time_us,hold_out", *lines])


def test_it_finds_the_figure_that_differs_and_writes_a_profile_that_runs():
    found = json.loads(calibrate(copies(25), "--fit phone.toml --json").stdout)
    assert list(found["figures"]) == ["ddr.gbps"]
    assert found["held_out"]["after"]["mean_error"] < 0.02
    assert found["held_out"]["before"]["mean_error"] > 0.5
    old, new = (load_profile(name).figures for name in ("hexagon-v79", "phone.toml"))
    assert [key for key in old if old[key] != new[key]] == ["ddr.gbps"]
    assert new["ddr.gbps"].value == pytest.approx(25, rel=0.03)
    assert (new["ddr.gbps"].status, new["ddr.gbps"].source) == ("fitted", "mine.csv")
    again = json.loads(calibrate(copies(25), "--device phone.toml --json").stdout)
    assert [row["predicted"] for row in again["rows"]] == [r["predicted"] for r in found["rows"]]


def test_rows_left_out_do_not_move_the_fit_and_are_reported():
    line = "--fit phone.toml --figure ddr.gbps"
    honest = json.loads(calibrate(copies(25), f"{line} --json").stdout)
    text = calibrate(copies(25, last=0.4), line).stdout
    assert (
        load_profile("phone.toml").figures["ddr.gbps"].value
        == (honest["figures"]["ddr.gbps"]["fitted"])
    )
    assert "The rows left out got worse" in text


def test_repeats_of_a_run_fall_on_one_side():
    lines = [f"copy,{size},{time}" for size in (*SIZES, 64) for time in (10, 11)]
    Path("mine.csv").write_text("\n".join(["workload,bytes,device_time_us", *lines]))
    rows = read_measurements(Path("mine.csv"), "hexagon-v79").rows
    unseen = [split(rows, [], seed)[1] for seed in range(8)]
    assert all(len(each) == 2 and each[0].case == each[1].case for each in unseen)
    assert len({each[0].case for each in unseen}) > 1


def test_a_sheet_as_excel_saves_it_in_germany():
    text = "My phone;;;\r\n\r\nWorkload;M;Device time (µs);Total time [ms];Notes\r\n"
    Path("mine.csv").write_bytes(
        f"{text}MatMul ;1.024;1.234,5;1,5;warm\r\n;;;\r\n".encode("cp1252")
    )
    rows, _, ignored = read_measurements(Path("mine.csv"), "hexagon-v79")
    assert [(r.target, r.parameters, r.measured) for r in rows] == [
        ("matmul", {"m": "1024"}, 1234.5),
        ("matmul", {"m": "1024"}, 1500),
    ]
    assert ignored == ["Notes"]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("m,device_time_us\n1,2", "", "no row has the heading 'workload'"),
        ("workload,time\nnoop,2", "", "no column is headed 'device_time_us'"),
        ("workload,device time\nnoop,2", "", "column 2: 'device time' needs its unit"),
        ("workload,device_time_us\nmatmull,2", "", "row 2, column 1: unknown workload"),
        ("workload,device_time_us\nnoop,n/a", "", "row 2, column 2: device_time_us must be a"),
        ("workload,device_time_us\nnoop,0", "", "must be above 0"),
        ("workload,device_time_us\nnoop,1,234", "", "column 3: '234' has no heading"),
        ("workload,device,device_time_us\nnoop,a,1\nnoop,b,1", "", "a file is of one device"),
        ("workload,dtype,device_time_us\nmatmul,fp4,2", "", "mine.csv: row 2: "),
        ("workload,device_time_us\nnoop,2", "--fit old.toml", "at least 3 different runs"),
        (copies(25), "--fit old.toml --figure ddr.gbs", "did you mean 'ddr.gbps'"),
        (copies(25), "--fit old.toml --figure hvx.threads", "only a rate or a time"),
        (copies(25), "--fit old.toml --figure hvx.exp_cycles", "changes the time of no row"),
        (copies(25), "--fit mine.csv", "must end in .toml"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_is_explained_and_loses_nothing(text, line, message):
    Path("old.toml").write_text("mine")
    assert message in calibrate(text, line, status=2).stderr
    assert Path("old.toml").read_text() == "mine"
    assert sorted(path.name for path in Path().iterdir()) == ["mine.csv", "old.toml"]
