"""Every input that has crashed a parser, and enough of the seeds to keep the targets working."""

from pathlib import Path

import pytest
from fuzz.targets import TARGETS

CRASHES = Path(__file__).parent / "crashes"


@pytest.mark.parametrize("name", TARGETS)
def test_input_is_taken_or_refused_and_never_crashes(name):
    target, make_seeds = TARGETS[name]
    seeds = make_seeds()
    assert all(seeds)
    for data in seeds[:: max(len(seeds) // 3, 1)]:
        target(data)
    for path in sorted(CRASHES.glob(f"{name}-*")):
        target(path.read_bytes())
