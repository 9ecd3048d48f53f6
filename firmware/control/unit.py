"""What the control streams of one device share, whatever its family."""

import bisect
import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import ClassVar, TypeAlias

import attrs

from accelemu.firmware.control.decoder import Instruction, decode
from accelemu.firmware.control.probe import DeviceProbe
from accelemu.firmware.engines.region import Region
from accelemu.firmware.profile import Profile, Section, figure
from accelemu.firmware.sim import Simulator

Op: TypeAlias = Callable[..., Awaitable[object]]
"""A user's Python op: an async function of the family's context and integer arguments."""


@attrs.frozen
class ControlConfig(Section):
    TABLE: ClassVar[str] = "control"

    max_steps: int = figure(low=1, high=1e18, default=20_000_000)
    """Trips that one job may make through counted loops and blocks."""
    max_while_steps: int = figure(low=1, high=1e18, default=100_000)
    """Trips that one job may make through loops with no count."""
    access_ns: float = figure(low=0.001, default=100.0)
    """One scalar load or store."""
    max_buffer_bytes: int = figure(low=8, default=16 << 20)


@attrs.frozen
class BootOptions:
    """What the machine tells the firmware of each device at boot."""

    timing_only: bool = False
    ops: Mapping[int, Op] = attrs.Factory(dict)
    probe: DeviceProbe | None = None


class SkippedOutputs:
    """The ranges that a timing-only run has left unwritten, so that it never steers by them."""

    _MAX_RECENT = 1 << 14

    def __init__(self) -> None:
        self._spans: list[tuple[int, int]] = []
        """Disjoint, in order."""
        self._recent: set[Region] = set()

    def add(self, region: Region) -> None:
        self._recent.add(region)
        if len(self._recent) > self._MAX_RECENT + len(self._spans):
            self._merge()

    def touch(self, region: Region) -> bool:
        if self._recent:
            self._merge()
        after = bisect.bisect_left(self._spans, (region.address + region.span,))
        return after > 0 and self._spans[after - 1][1] > region.address

    def _merge(self) -> None:
        fresh = [(each.address, each.address + each.span) for each in self._recent if each.size]
        spans, self._spans = sorted(self._spans + fresh), []
        self._recent.clear()
        for start, end in spans:
            if self._spans and start <= self._spans[-1][1]:
                start, end = self._spans[-1][0], max(end, self._spans.pop()[1])
            self._spans.append((start, end))


class ControlUnit:
    def __init__(self, sim: Simulator, dev: str, profile: Profile, options: BootOptions) -> None:
        self.sim = sim
        self.dev = dev
        self.config = profile.section(ControlConfig)
        self.timing_only = options.timing_only
        self.ops = options.ops
        self.probe = options.probe
        self.skipped = SkippedOutputs()
        self.decode: Callable[[bytes], list[Instruction]] = functools.lru_cache(32)(decode)
        """Keyed by the bytes themselves, so a buffer that was rewritten is decoded again."""
