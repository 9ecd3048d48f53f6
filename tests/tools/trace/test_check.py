"""`trace check` finds each broken invariant, and passes the legal run that is nearest to it."""

import pytest
from made_trace import Made, ask, trace


@pytest.fixture
def made(tmp_path):
    return Made(tmp_path / "made.jsonl")


def faults(path, *filters, expected=True):
    found = ask("check", path, *filters, status=int(expected))["findings"]
    return [(each["kind"], each["jobs"]) for each in found]


def clean(path, *filters):
    return faults(path, *filters, expected=False) == []


@pytest.mark.parametrize("signaled", [21, None])
def test_a_job_that_ran_before_its_dependency(made, signaled):
    made.fence(5, 1, 0, signaled)
    made.job(1, 0, 20, 20, 30, 30, after=[(5, 1)])
    assert faults(made.save(whole=False)) == [("early_job", [1])]


def test_a_dependency_on_the_same_ring_may_be_pipelined(made):
    """SCHED-9."""
    made.job(1, 0, 1, 2, 50, 51)
    made.job(2, 0, 2, 50, 60, 61, after=[(10, 1)])
    assert clean(made.save())


def test_but_it_may_not_execute_early(made):
    made.job(1, 0, 1, 2, 50, 51)
    made.job(2, 0, 2, 40, 60, 61, after=[(10, 1)])
    assert faults(made.save()) == [("early_job", [2])]


def test_nor_be_pipelined_across_rings(made):
    made.job(1, 0, 1, 2, 50, 51)
    made.job(2, 0, 2, 52, 60, 61, after=[(10, 1)], ring="other")
    assert faults(made.save()) == [("early_job", [2])]


@pytest.mark.parametrize("driver", ["made", "dma_fence_chain"])
def test_fences_out_of_order(made, driver):
    made.fence(5, 1, 0, 20, driver)
    made.fence(5, 2, 0, 10, driver, [(5, 1)] if "chain" in driver else ())
    assert faults(made.save()) == [("out_of_order", [])]


def test_seqnos_may_wrap_and_a_passed_point_may_get_a_fence(made):
    made.fence(5, 2**32 - 1, 0, 10)
    made.fence(5, 1, 0, 20)
    made.fence(6, 9, 0, 10)
    made.fence(6, 3, 15, 15)
    assert clean(made.save())


def test_what_never_signalled_is_reported_once_at_its_root(made):
    made.fence(5, 1, 0, None)
    for n in range(1, 50):
        made.job(n, n, fence=(10, n), after=[(5, 1)] if n == 1 else ())
    text = trace("check", made.save(until=99), status=1)
    assert text.startswith("1 fault in 49 jobs")
    assert "fence 5:1 (sw_sync made) never signalled, and holds up 49 other fences" in text


def test_a_trace_that_is_cut_off_or_lost_events_is_incomplete_and_not_at_fault(made):
    made.job(1, 0, 1, 2)
    assert not ask("check", made.save(), status=1)["ok"]
    assert ask("check", made.save(whole=False))["jobs"] == {"complete": 0, "incomplete": 1}
    made.add(3, "lost")
    assert clean(made.save())


@pytest.mark.parametrize(("policy", "fault"), [("Fifo", True), ("Fair", False)])
def test_a_ready_job_of_higher_priority_was_passed_over(made, policy, fault):
    made.add(0, "drm_sched_init", dev="d", ring="ring", policy=policy)
    made.job(1, 0, 10, 10, 20, 20, priority=3)
    made.job(2, 5, 20, 20, 30, 30, priority=1)
    assert faults(made.save(), expected=fault) == [("priority_inversion", [2, 1])] * fault


def test_a_blocked_job_of_higher_priority_may_be_passed(made):
    made.fence(5, 1, 0, 15)
    made.job(1, 0, 10, 10, 20, 20, priority=3)
    made.job(2, 5, 15, 20, 30, 30, priority=1, after=[(5, 1)])
    assert clean(made.save())


@pytest.mark.parametrize(("middle", "fault"), [(2, True), (3, False)])
def test_a_high_job_waits_for_a_low_one_that_a_middle_one_holds_up(made, middle, fault):
    made.job(1, 0, 0, 0, 100, 100, priority=middle)
    made.job(2, 1, 1, 100, 110, 110, priority=3)
    made.job(3, 2, 110, 110, 120, 120, priority=1, after=[(20, 1)], ring="other")
    assert faults(made.save(), expected=fault) == [("priority_inversion", [3, 2, 1])] * fault


def test_filters_choose_the_findings(made):
    made.fence(5, 1, 0, 90)
    made.job(1, 0, 20, 20, 30, 30, after=[(5, 1)], pid=1)
    made.job(2, 40, 40, 40, 50, 50, pid=2)
    assert faults(made.save(), "--client", "1")
    assert clean(made.path, "--client", "2")
    assert clean(made.path, "--from", "25us")
