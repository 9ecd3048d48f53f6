"""The figures that belong to the driver and its host, not to the card."""

import attrs

from accelemu.firmware.profile import Section, figure


@attrs.frozen
class QaicConfig(Section):
    TABLE = "qaic"

    segment_bytes: int = figure(choices=tuple(1 << n for n in range(12, 32)), default=4 << 20)
    """The size of the contiguous pieces that host memory comes in."""
    poll_us: int = figure(low=100, high=200, default=150)
    """The interrupt thread's sleep between two looks at an empty response FIFO."""
    control_timeout_s: int = figure(low=1, high=3600, default=60)
    wait_timeout_ms: int = figure(low=1, high=1e9, default=5000)
    """What a WAIT_BO timeout of 0 means."""
