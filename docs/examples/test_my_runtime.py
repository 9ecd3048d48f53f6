"""Tests of your own, with pytest and pytest-trio installed: `pytest test_my_runtime.py`."""

import numpy as np
import pytest


@pytest.mark.accelemu("hexagon-v75", seed=3)
async def test_identity(machine):
    device = await machine.open_device()
    x = np.arange(1600).reshape(40, 40)
    assert np.array_equal(await device.matmul(x, np.eye(40)), x)
