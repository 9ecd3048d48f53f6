"""Every input that has crashed a parser, and enough of the seeds to keep the targets working."""

from pathlib import Path

import pytest
from fuzz.targets import TARGETS

CRASHES = sorted((Path(__file__).parent / "crashes").iterdir())


@pytest.mark.parametrize("path", CRASHES, ids=lambda path: path.name)
def test_an_old_crash_is_now_a_refusal(path):
    TARGETS[path.name.partition("-")[0]][0](path.read_bytes())


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_takes_its_seeds(name):
    target, make_seeds = TARGETS[name]
    seeds = make_seeds()
    assert all(seeds)
    for seed in seeds[:: max(len(seeds) // 3, 1)]:
        target(seed)
