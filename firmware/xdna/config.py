"""The firmware's table in a profile."""

import attrs

from accelemu.firmware.profile import Section, figure

_RING_SIZES = tuple(1 << bits for bits in range(9, 17))


@attrs.frozen
class FirmwareConfig(Section):
    TABLE = "firmware"
    protocol_major: int = figure(high=255)
    protocol_minor: int = figure(high=255)
    """The protocol decides which features the driver uses."""
    contexts: int = figure(low=1, high=255)
    ring_bytes: int = figure(choices=_RING_SIZES, default=1024)
    aligned_heap: bool = figure(default=True)
    """Whether it refuses a heap that is not mapped on a 64 MiB boundary."""
    clock_limit_mhz: float = figure(low=1, default=10_000.0)
    """The tiles run no faster, whatever clock the driver asks for and reports."""
    wake_us: float = figure(high=1e9, default=0.0)
    """For an idle partition to notice a message."""
    message_us: float = figure(high=1e9, default=0.0)
    """To take up one message."""
    command_us: float = figure(high=1e9, default=0.0)
    """For each command of a chain, besides the time of its control code."""
    create_context_us: float = figure(high=1e9, default=0.0)
    switch_us: float = figure(high=1e9, default=0.0)
    """To reconfigure a partition, with `load_core_us` more for each core that gets a program."""
    load_core_us: float = figure(high=1e9, default=0.0)
    save_gbps: float = figure(low=0.001, default=10.0)
    """At which the state of a preempted command is saved, and restored."""
