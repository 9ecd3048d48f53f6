"""Profiles with their assumed figures halved and doubled, to see how far a gain rests on them."""

from collections.abc import Iterable

from accelemu.firmware.profile import Profile
from accelemu.tools.machine import load_profiles
from accelemu.uapi.errors import InputError

MODES = ("together", "each", "none")

_COSTS = ("_ns", "_us", "_cycles", "_cost", ".contention", ".q8_0_ratio")
_RATES = ("gbps", "_per_cycle", "_per_s", ".vector_bytes", ".stream_bytes")
"""Sizes, counts and timeouts are neither, and stay as they are."""


def variations(profile: Profile, mode: str) -> dict[str, Profile]:
    """By a few words on each. `together` makes everything assumed twice as slow, or as fast."""
    keys = [
        key
        for key, figure in profile.figures.items()
        if figure.status == "assumed" and figure.value and key.endswith(_COSTS + _RATES)
    ]
    if mode == "none" or not keys:
        return {}
    if mode == "each":
        factors = (("halved", 0.5), ("doubled", 2))
        return {f"{k} {word}": _scaled(profile, [(k, by)]) for k in keys for word, by in factors}
    return {
        words: _scaled(profile, [(key, by if key.endswith(_COSTS) else 1 / by) for key in keys])
        for words, by in (("costs halved, rates doubled", 0.5), ("costs doubled, rates halved", 2))
    }


def _scaled(profile: Profile, factors: Iterable[tuple[str, float]]) -> Profile:
    for key, factor in factors:
        value = profile.figures[key].value
        assert isinstance(value, int | float)
        scaled = value * factor if isinstance(value, float) else max(round(value * factor), 1)
        try:
            (profile,) = load_profiles([profile], {key: scaled})
        except InputError:
            continue  # It is at the end of its range.
    return profile
