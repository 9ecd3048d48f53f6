"""The firmware's table in a profile, and the failures that a test can ask of it."""

from collections import Counter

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


@attrs.define
class Failures:
    """What is to go wrong next. The counters are by mailbox opcode, and each use takes one off."""

    lost_replies: Counter[int] = attrs.Factory(Counter)
    """The message is carried out, but never answered."""
    garbled_replies: Counter[int] = attrs.Factory(Counter)
    """The answer has an id that no request had."""
    refusals: Counter[int] = attrs.Factory(Counter)
    """A management message is not carried out, and is answered with "no resource"."""
    clock_changes: int = 0


def take(counter: Counter[int], opcode: int) -> bool:
    """Use up one failure, if there is one for `opcode`."""
    if counter.get(opcode, 0) <= 0:
        return False
    counter[opcode] -= 1
    return True
