import os

import pytest

from accelemu.firmware.sim import VirtualClock

# Test processes run side by side, and threaded BLAS only makes them fight over the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def virtual_clock():
    return VirtualClock()
