"""The `graph` workload, as a user calls it."""

import pytest
from command_line import document


@pytest.mark.slow
def test_a_wider_window_buys_time_with_vtcm_and_spills():
    narrow, *others = document("run graph --timing-only")["windows"]
    best = min(others, key=lambda each: each["time_us"])
    assert best["time_us"] < 0.9 * narrow["time_us"]
    assert best["vtcm_bytes"] > narrow["vtcm_bytes"]
    assert max(each["spill_bytes"] for each in others) > narrow["spill_bytes"] == 0


@pytest.mark.parametrize(
    "device", ["hexagon-v79", pytest.param("ascend-a2", marks=pytest.mark.slow)]
)
def test_one_window_gives_verified_layers_that_add_up(device):
    found = document(
        f"run graph -p m=8 -p n=32 -p layers=1 -p branches=2 -p window=4 --device {device}"
    )
    assert found["verified"]
    assert len(found["layers"]) == 6
    total = sum(layer["time_us"] for layer in found["layers"])
    assert total == pytest.approx(found["graph"]["time_us"])
    assert 0 <= found["device_time_us"] - total < 10  # The first job's start, and the last's end.
