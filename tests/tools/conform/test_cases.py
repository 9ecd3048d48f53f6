"""Every conformance case on every built-in profile, as `accelemu conform` runs them."""

import functools

import pytest

from accelemu.firmware.profile import builtin_profiles, load_profile
from accelemu.tools.conform.case import all_cases
from accelemu.tools.conform.runner import run_emulated

profile_named = functools.cache(load_profile)
# Between them, these let every case run. The others repeat their drivers and firmware.
DISTINCT = ("hexagon-v79", "gpu", "xdna-npu1", "xdna-npu4", "xdna-npu4-spatial", "aic100", "vgem")
each_case = pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)


def run_and_expect_no_failure(case, names):
    results = [run_emulated(case, profile_named(name)) for name in names]
    failures = [f"{each.device}: {each.message}" for each in results if each.outcome == "fail"]
    assert not failures, "\n".join(failures)
    return results


@each_case
def test_case_passes_somewhere_and_fails_nowhere(case):
    results = run_and_expect_no_failure(case, DISTINCT)
    assert any(each.outcome == "pass" for each in results), {each.message for each in results}
    assert case.rules
    assert case.summary


@pytest.mark.slow
@each_case
def test_case_fails_on_no_other_profile(case):
    run_and_expect_no_failure(case, [name for name in builtin_profiles() if name not in DISTINCT])
