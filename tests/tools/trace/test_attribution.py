"""Idle causes, `why`, the critical path and `diff`, on runs whose answers hold by construction."""

import pytest
from made_trace import Made, ask, nonzero, trace


@pytest.fixture
def made(tmp_path):
    return Made(tmp_path / "made.jsonl")


def idle(path, engine, *filters):
    return nonzero(ask("summary", path, *filters)["engines"][engine]["idle_causes_us"])


def steps(why):
    return [(step["cause"], step["duration_us"]) for step in why["steps"]]


@pytest.fixture
def every_cause(made):
    """One job that meets each cause in turn, for a time that is a power of two."""
    made.fence(5, 1, 0, 2 + 4)
    made.job(9, 0, 0, 0, 0, 14, ring="ring")  # It takes no time, and keeps its credit.
    made.job(1, 2, 14, 62, 1030, 1030, after=[(5, 1)])
    made.add(2, "ioctl", pid=1, name="SUBMIT", start=0)
    made.add(6, "drm_sched_job_no_credits", job=1, dev="d", ring="ring")
    made.add(14, "slot_wait", dev="d", ring="ring", reason="slots")
    made.add(30, "slot_grant", dev="d", ring="ring", slot="s", switch=32)
    made.stall(1, "lock", 62, 126, "VTCM")
    made.stall(1, "data", 126, 254, "flag")
    made.stall(1, "pop", 254, 510, "dma")
    made.op("dma", 1, 254, 510)
    made.op("mac", 1, 1022, 1030)
    return made.save()


def test_each_idle_interval_has_its_cause(every_cause):
    assert idle(every_cause, "mac", "--from", "0") == {
        "host_latency": 2,
        "dependency": 4,
        "credits": 8,
        "firmware_slot": 16,
        "reconfiguration": 32,
        "lock": 64,
        "data": 128,
        "control_blocked": 256,
        "control_busy": 512,
    }


@pytest.mark.parametrize(("start", "end"), [(0, 1030), (3, 17), (100, 1025), (1023, 1024)])
def test_causes_add_up_in_any_window(every_cause, start, end):
    summary = ask("summary", every_cause, "--from", f"{start}us", "--to", f"{end}us")
    for lane in (*summary["engines"].values(), *summary["rings"].values()):
        assert lane["busy_us"] + sum(lane["idle_causes_us"].values()) == end - start


def test_why_goes_down_through_the_layers(every_cause):
    why = ask("why", every_cause, "1")
    assert [(step["layer"], step["cause"], step["duration_us"]) for step in why["steps"]] == [
        ("runtime", "host_latency", 2),
        ("scheduler", "dependency", 4),
        ("scheduler", "credits", 8),
        ("firmware", "firmware_slot", 16),
        ("firmware", "reconfiguration", 32),
        ("engine", "running", 968),
    ]
    assert {part["text"]: part["duration_us"] for part in why["steps"][-1]["parts"]} == {
        "waited for the lock on VTCM": 64,
        "waited for data: flag": 128,
        "work on dma": 256,
        "dispatch and control": 512,
        "work on mac": 8,
    }


def test_between_jobs_the_host_is_slow_before_it_is_absent(made):
    made.job(1, 0, 0, 0, 10, 12)
    made.wait((10, 1), 1, 15)
    made.job(2, 100, 101, 102, 110, 110)
    made.op("mac", 1, 0, 10)
    made.op("mac", 2, 102, 110)
    assert idle(made.save(), "mac") == {"host_latency": 5 + 2, "nothing_submitted": 85}
    assert ask("critical-path", made.path)["causes_us"] == {
        "nothing_submitted": 85,
        "running": 18,
        "host_latency": 7,
    }


def test_a_blocked_job_counts_though_a_later_one_overtakes_it(made):
    made.fence(5, 1, 0, 100)
    made.job(2, 40, 40, 40, 50, 50, ring="other")
    made.job(1, 0, 100, 100, 110, 110, after=[(5, 1)])
    made.op("mac", 2, 40, 50)
    made.op("mac", 1, 100, 110)
    assert idle(made.save(), "mac") == {"dependency": 90}


def test_an_engine_behind_a_job_for_another_engine_waits_for_the_slot(made):
    made.job(1, 0, 0, 0, 50, 50)
    made.job(2, 10, 10, 50, 60, 60)
    made.op("dma", 1, 0, 50)
    made.op("mac", 2, 50, 60)
    assert idle(made.save(), "mac") == {"nothing_submitted": 10, "firmware_slot": 40}


def test_a_client_filter_keeps_the_sum(made):
    made.job(1, 0, 0, 0, 50, 50, pid=1)
    made.job(2, 10, 10, 50, 60, 60, pid=2)
    made.op("mac", 1, 0, 50)
    made.op("mac", 2, 50, 60)
    summary = ask("summary", made.save(), "--client", "2")
    assert summary["jobs"]["total"] == 1
    assert summary["engines"]["mac"]["busy_us"] == 10
    assert nonzero(summary["engines"]["mac"]["idle_causes_us"]) == {"other_jobs": 40}


def test_overlap_bandwidth_and_scratchpad(made):
    made.job(1, 0, 0, 0, 100, 100)
    made.op("a", 1, 0, 30, ddr_bytes=30_000)
    made.op("a", 1, 30, 60, scratch_top=4096)
    made.op("b", 1, 20, 80, ddr_bytes=120_000, scratch_top=512)
    made.op("c", 1, 50, 100)
    summary = ask("summary", made.save())
    overlap = {"".join(each["of"]): each["time_us"] for each in summary["overlap"]["engines"]}
    assert overlap == {"ab": 40, "ac": 10, "bc": 30, "abc": 10}
    assert summary["memory"] == pytest.approx(
        {"ddr_bytes": 150_000, "mean_gbps": 1.5, "peak_gbps": 3, "scratchpad_peak_bytes": 4096}
    )


def test_depths_and_percentiles(made):
    for n in range(1, 101):  # All at once, and one at a time for 10 us each.
        made.job(n, 0, 10 * n - 10, 10 * n - 10, 10 * n, 10 * n, fence=(7, n))
    ring = ask("summary", made.save())["rings"]["ring"]
    assert ring["latency_us"] == {"p50": 500, "p90": 900, "p99": 990, "max": 1000, "mean": 505}
    assert ring["queue_depth"] == {"mean": 49.5, "max": 99}
    assert ring["ring_depth"] == {"mean": 1, "max": 1}


def test_a_preempted_job_is_not_running(made):
    slot = {"dev": "d", "slot": "s"}
    made.add(0, "slot_grant", **slot, ring="a", switch=0)
    made.job(1, 0, 0, 0, 100, 100, ring="a")
    made.add(20, "slot_release", **slot, ring="a")
    made.add(20, "slot_wait", dev="d", ring="a", reason="slots")
    made.add(20, "slot_grant", **slot, ring="b", switch=5)
    made.job(2, 15, 15, 25, 55, 55, ring="b")
    made.add(55, "slot_release", **slot, ring="b")
    made.add(55, "slot_grant", **slot, ring="a", switch=5)
    why = ask("why", made.save(), "1")
    assert steps(why) == [
        ("running", 20),
        ("firmware_slot", 35),
        ("reconfiguration", 5),
        ("running", 40),
    ]
    assert why["steps"][1]["text"] == "waited for a slot, held by job 2"
    partition = ask("summary", made.path)["partitions"]["s"]
    assert [partition[key] for key in ("busy_us", "reconfiguration_us", "switches")] == [90, 10, 2]


@pytest.fixture
def diamond(made):
    """1 feeds 2 (50 us) and 3 (20 us), and 4 waits for both through an array. 5 is apart."""
    made.job(1, 0, 0, 0, 10, 10, ring="a")
    made.job(2, 0, 10, 10, 60, 60, ring="b", after=[(10, 1)])
    made.job(3, 0, 10, 10, 30, 30, ring="c", after=[(10, 1)])
    made.fence(7, 1, 0, 60, "dma_fence_array", [(20, 1), (30, 1)])
    made.job(4, 0, 60, 60, 65, 65, ring="d", after=[(7, 1)])
    made.job(5, 0, 0, 0, 25, 25, ring="e")
    return made.save()


def test_critical_path_and_slack(diamond):
    path = ask("critical-path", diamond)
    assert [(step["job"], step["duration_us"]) for step in path["steps"]] == [
        (1, 10),
        (2, 50),
        (4, 5),
    ]
    assert {job["job"]: job["slack_us"] for job in path["jobs"]} == {1: 0, 2: 0, 3: 30, 4: 0, 5: 40}


def test_why_follows_an_array_to_its_last_member(diamond):
    why = ask("why", diamond, "7:1")
    assert (why["job"], why["signaled_us"]) == (2, 60)
    wait = ask("why", diamond, "job", "4")["steps"][0]
    assert [(part["jobs"], part["duration_us"]) for part in wait["parts"]] == [([1, 2], 60)]


def test_the_path_inside_a_job_leaves_out_what_was_hidden(made):
    made.job(1, 0, 0, 0, 100, 100)
    made.op("dma", 1, 0, 10)
    made.op("dma", 1, 10, 25, queued=0)
    made.op("mac", 1, 10, 55)
    made.op("mac", 1, 55, 100, queued=25)
    parts = ask("critical-path", made.save())["parts"]
    assert {part["text"]: part["duration_us"] for part in parts} == {
        "work on mac": 90,
        "work on dma": 10,
    }


def test_why_a_fence_never_signalled(made):
    made.fence(5, 1, 0, None)
    made.job(1, 1, after=[(5, 1)])
    made.job(2, 2, fence=(10, 2))
    made.job(3, 3, ring="other", after=[(10, 2)])
    text = trace("why", made.save(until=50), "30:1")
    assert text.startswith("fence 30:1 (job 3) never signalled\n")
    assert text.endswith(
        "  job 3, since 3 us: waited for fence 10:2 (job 2)\n"
        "  job 2, since 2 us: queued behind job 1\n"
        "  job 1, since 1 us: waited for fence 5:1 (sw_sync made)\n"
        "  fence 5:1 (sw_sync made) was not signalled by its owner\n"
    )


def test_a_cycle_of_waits_is_named(made):
    made.job(1, 0, ring="a", after=[(20, 1)])
    made.job(2, 0, ring="b", after=[(10, 1)])
    assert "a deadlock" in trace("why", made.save(until=9), "1")
    assert ask("critical-path", made.path)["causes_us"] == {"dependency": 9}


def test_diff_says_where_the_time_moved(tmp_path):
    for name, wait, work in (("a", 10, 50), ("b", 40, 45)):
        made = Made(tmp_path / name)
        made.fence(5, 1, 0, wait)
        made.job(1, 0, wait, wait, wait + work, wait + work, after=[(5, 1)])
        made.op("mac", 1, wait, wait + work)
        made.save()
    diff = ask("diff", tmp_path / "a", tmp_path / "b")
    assert diff["length_us"] == {"a": 60, "b": 85, "change": 25}
    assert {cause: each["change"] for cause, each in diff["causes_us"].items()} == {
        "dependency": 30,
        "running": -5,
    }
    assert "B is 25 us longer than A" in trace("diff", tmp_path / "a", tmp_path / "b")
    assert "B is as long as A" in trace("diff", tmp_path / "a", tmp_path / "a")
