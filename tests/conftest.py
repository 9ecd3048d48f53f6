import os
import signal

# Test processes run side by side, and threaded BLAS only makes them fight over the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest
from recorder import Recorder

from accelemu.firmware.sim import VirtualClock

# A shell's background job ignores SIGINT, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def virtual_clock():
    return VirtualClock()


@pytest.fixture
async def device(machine):
    return await machine.open_device()


@pytest.fixture
async def stream(device):
    return await device.stream()


@pytest.fixture
async def recorder(machine):
    return Recorder(machine)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
