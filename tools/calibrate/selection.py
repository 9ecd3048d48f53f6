"""Which published rows to run on which profiles, given the command line's choices."""

from collections.abc import Callable, Mapping, Sequence

from accelemu.firmware.profile import Profile, Value, keys_of
from accelemu.tools.calibrate.published import published_rows
from accelemu.tools.calibrate.rows import Row
from accelemu.tools.families import sections_of
from accelemu.tools.machine import load_profiles
from accelemu.uapi.errors import InputError


def published_cases(
    devices: Sequence[str], overrides: Mapping[str, Value], wanted: Sequence[str]
) -> list[tuple[Row, Profile]]:
    """A profile of the user's takes the rows of the built-in one that it is most like."""
    rows = published_rows()
    names = list(dict.fromkeys(row.device for row in rows))
    judged = builtin = dict(zip(names, load_profiles(names), strict=True))
    if devices:
        judged = {_most_alike(each, builtin): each for each in load_profiles(devices)}
        if len(judged) < len(set(devices)):
            raise InputError("--device: two of these profiles describe the same hardware")
    if overrides:
        load_profiles(list(judged.values()), overrides)  # Some profile must have each key.
    for name, profile in judged.items():
        own = {k: v for k, v in overrides.items() if k in keys_of(sections_of(profile))}
        [judged[name]] = load_profiles([profile], own)
    rows = [row for row in rows if row.device in judged]

    def picks(name: str) -> Callable[[Row], bool]:
        return lambda row: name.lower() in (row.id.lower(), row.id.lower().rstrip("abcd"))

    for name in wanted:
        if not any(map(picks(name), rows)):
            known = ", ".join(dict.fromkeys(row.id for row in rows))
            raise InputError(f"--row {name}: no such row; there are {known}")
    chosen = (row for row in rows if not wanted or any(picks(name)(row) for name in wanted))
    return [(row, judged[row.device]) for row in chosen]


def _most_alike(profile: Profile, builtin: Mapping[str, Profile]) -> str:
    def shared(name: str) -> int:
        return sum(profile.figures.get(key) == each for key, each in builtin[name].figures.items())

    kin = [name for name, each in builtin.items() if each.family == profile.family]
    if not kin:
        raise InputError(
            f"--device {profile.origin}: no times are published for it; give a CSV file of yours"
        )
    return max(kin, key=shared)
