"""The `[host]` table that every profile has: the computer that the device is in."""

from typing import ClassVar

import attrs

from accelemu.firmware.profile import Section, figure


@attrs.frozen
class Host(Section):
    """The defaults are assumed."""

    TABLE: ClassVar[str] = "host"

    syscall_ns: float = figure(high=1e9, default=300.0)
    """Any system call but ioctl."""
    ioctl_ns: float = figure(high=1e9, default=1000.0)
    interrupt_ns: float = figure(high=1e9, default=2000.0)
    """From a device raising an interrupt to its handler running."""
    wakeup_ns: float = figure(high=1e9, default=5000.0)
    """From waking a blocked process to its running again."""
    memory_bytes: int = figure(low=1 << 20, high=1 << 44, default=32 << 30)
    livelock_steps: int = figure(high=1e18, default=100_000)
    """Timers and calls that may pass with no work done before that is a livelock. 0 is never."""
    coherent: bool = figure(default=True)
    """Whether this device sees the CPU's caches. If not, mapped buffers need explicit syncs."""
