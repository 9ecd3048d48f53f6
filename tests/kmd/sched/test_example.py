import runpy
from pathlib import Path

import pytest

from accelemu.tools.machine import open_machine

EXAMPLE = Path(__file__).parents[3] / "docs" / "examples" / "policy.py"


async def test_the_documented_policy_runs_short_jobs_first(virtual_clock, capsys):
    """20 jobs of 5 ms and 20 of 0.5 ms take 110 ms in any order."""
    overrides = {"queues.shared_rings": 1, "queues.ring_entries": 1}
    async with open_machine("gpu", overrides=overrides) as machine:
        await runpy.run_path(str(EXAMPLE))["main"](machine)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert {row[0]: (int(row[2]), int(row[5])) for row in rows} == {
        "fifo": pytest.approx((100, 110), abs=1),
        "rr": pytest.approx((110, 110), abs=6),
        "fair": pytest.approx((110, 20), abs=6),
        # Two long jobs are ranked before the first has shown how long it takes.
        "ShortestFirst": pytest.approx((110, 20), abs=1),
    }
