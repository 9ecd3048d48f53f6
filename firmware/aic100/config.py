"""The card's tables in a profile. Each NSP is described by Hexagon's own, and `[ddr]` by one."""

import attrs

from accelemu.firmware import hexagon
from accelemu.firmware.profile import Section, figure


@attrs.frozen
class CardConfig(Section):
    TABLE = "card"

    nsps: int = figure(low=1, high=16)
    ddr_bytes: int = figure(low=1 << 16, high=32 << 30)
    ddr_gbps: float = figure(low=0.001)
    """For all NSPs and channels together. `ddr.gbps` is the most that one DMA engine gets."""
    pcie_gbps: float = figure(low=0.001)
    """In each direction."""
    request_ns: int = figure(low=1)
    """For a channel to fetch one FIFO element from the host."""
    dispatch_ns: int = figure(low=1)
    """From a workload's trigger to its programs starting."""


@attrs.frozen
class QsmConfig(Section):
    TABLE = "qsm"

    message_us: int = figure()
    """To receive and answer a control message, besides what its commands take."""
    activate_us: int = figure()
    deactivate_us: int = figure()
    restart_step_us: int = figure()
    """Each of the three steps between a crash and its NSPs being free."""
    protocol_major: int = figure(high=0xFFFF)
    protocol_minor: int = figure(high=0xFFFF)
    crc: bool = figure()


SECTIONS = (CardConfig, QsmConfig, *hexagon.SECTIONS)
