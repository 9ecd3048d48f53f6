"""The axes of a sweep as they are typed, and the run at each point."""

import csv
import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

import attrs

from accelemu.firmware.profile import Profile, parse_value
from accelemu.kmd.sched.module import instantiate_policy
from accelemu.tools.machine import load_profiles
from accelemu.tools.run.experiment import Experiment
from accelemu.tools.run.script import load_policy
from accelemu.tools.run.target import load_body
from accelemu.uapi.errors import InputError

MAX_POINTS = 1_000_000
DEVICE, POLICY, SEED = "device", "policy", "seed"
BESIDE = " + "
"""Between the devices of one machine."""

_NUMBER = r"-?\d+(?:\.\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\.\.({_NUMBER})(?::(x?)({_NUMBER}))?")

Point = tuple[str, ...]
"""A value for each axis."""


@attrs.frozen
class Axis:
    flag: str
    """`-p` or `--set`; empty for the device, the policy and the seed."""
    key: str
    values: tuple[str, ...]


def parse_values(option: str, text: str) -> tuple[str, ...]:
    """`a,b,c`, where each may be `"quoted, with commas"`, `1..8`, `0..64:16` or `1..64:x2`."""
    values: list[str] = []
    for item in next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), []):
        found = _RANGE.fullmatch(item := item.strip())
        values += _expand(option, found) if found else [item] * bool(item)
    if not values:
        raise InputError(f"{option}: expected values, such as 1,2,4")
    return tuple(dict.fromkeys(values))


def _expand(option: str, found: re.Match[str]) -> list[str]:
    value, last, step = (Decimal(text or 1) for text in found.group(1, 2, 4))
    values: list[str] = []
    while value <= last and len(values) <= MAX_POINTS:
        values.append(f"{value.normalize():f}")
        following = value * step if found[3] else value + step
        if following <= value:
            break
        value = following
    if not values or value <= last:
        raise InputError(
            f"{option}: {found[0]} must rise, in at most {MAX_POINTS:,} steps, as 1..8, 0..64:16 "
            "and 1..64:x2 do"
        )
    return values


@attrs.frozen
class Grid:
    base: Experiment
    """What every point shares."""
    axes: Sequence[Axis]
    """The last is the seed, which varies fastest."""

    def __len__(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes)

    def __iter__(self) -> Iterator[Point]:
        return itertools.product(*(axis.values for axis in self.axes))

    def experiment(self, point: Point) -> Experiment:
        """Raises `InputError` if the point's figures make no valid profile."""
        own, figures = self._chosen(point, ""), self._chosen(point, "--set")
        return attrs.evolve(
            self.base,
            profiles=_profiles(own[DEVICE], tuple(figures.items())),
            parameters=self._chosen(point, "-p"),
            policy=own.get(POLICY),
            seed=int(own[SEED]),
        )

    def check(self) -> None:
        """Refuse a sweep that is misspelt. One that merely has bad points goes ahead."""
        if math.prod(len(axis.values) for axis in self.axes) > MAX_POINTS:
            raise InputError(f"a sweep has at most {MAX_POINTS:,} points")
        _profiles.cache_clear()
        own = {axis.key: axis.values for axis in self.axes if not axis.flag}
        for devices in own[DEVICE]:
            _profiles(devices, ())
        for policy in own.get(POLICY, ()):
            with load_policy(policy, self.base.sources) as choice:
                instantiate_policy(choice)
        first_error = None
        for point in itertools.islice(self, 0, None, len(own[SEED])):
            try:
                run = self.experiment(point)
                with load_body(run.target, run.parameters, run.inputs):
                    return
            except InputError as error:
                first_error = first_error or error
            except Exception:  # The script's own, which its rows will show.
                return
        if first_error:
            raise first_error

    def _chosen(self, point: Point, flag: str) -> Mapping[str, str]:
        pairs = zip(self.axes, point, strict=True)
        return {axis.key: value for axis, value in pairs if axis.flag == flag}


@functools.lru_cache(maxsize=64)
def _profiles(devices: str, figures: tuple[tuple[str, str], ...]) -> tuple[Profile, ...]:
    overrides = {key: parse_value(text) for key, text in figures}
    return tuple(load_profiles(devices.split(BESIDE), overrides))
