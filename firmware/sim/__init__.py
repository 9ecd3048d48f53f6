"""Virtual time, on which both the kernel and the devices run.

Trio shuffles its runnable tasks and has no public switch to stop that, so the order is ours: model
tasks park on a `Simulator`'s heap, and at most one of them is ever runnable. A `VirtualClock` joins
the simulators, and the user's own Trio tasks, into one timeline.
"""

from accelemu.firmware.sim.clock import VirtualClock
from accelemu.firmware.sim.hangs import DeadlockError, LivelockError
from accelemu.firmware.sim.simulator import Simulator, Timer, open_simulator
from accelemu.firmware.sim.sync import Mutex, WaitQueue
from accelemu.firmware.sim.task import Task

__all__ = [
    "DeadlockError",
    "LivelockError",
    "Mutex",
    "Simulator",
    "Task",
    "Timer",
    "VirtualClock",
    "WaitQueue",
    "open_simulator",
]
