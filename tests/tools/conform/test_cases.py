"""Every conformance case on every built-in profile, as `accelemu conform` runs them."""

import functools

import pytest

from accelemu.firmware.profile import builtin_profiles, load_profile
from accelemu.tools.conform.case import all_cases
from accelemu.tools.conform.runner import run_emulated

profile_named = functools.cache(load_profile)


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_case_passes_somewhere_and_fails_nowhere(case):
    results = [run_emulated(case, profile_named(name)) for name in builtin_profiles()]
    failures = [f"{each.device}: {each.message}" for each in results if each.outcome == "fail"]
    assert not failures, "\n".join(failures)
    assert any(each.outcome == "pass" for each in results), {each.message for each in results}
    assert case.rules
    assert case.summary
