"""Device families: where a kind of hardware meets its driver. Adding a file here adds a family.

The module `<family>.py` defines `SECTIONS`, the tables of a profile that the family reads besides
`[host]`, and `boot(kernel, profile, options)`, plain or async, which builds hardware and driver.
A profile may instead name a Python file of its user's, which `_custom.py` makes a family of.
"""

import importlib
import pkgutil
from collections.abc import Sequence
from typing import Protocol, cast

from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.profile import Profile, Section
from accelemu.kmd.kernel import Host, Kernel
from accelemu.uapi.errors import InputError, did_you_mean


class Family(Protocol):
    SECTIONS: Sequence[type[Section]]

    def boot(self, kernel: Kernel, profile: Profile, options: BootOptions) -> object:
        """What this returns is kept in `Machine.hardware`. A list stands for several devices."""


def family_of(profile: Profile) -> Family:
    if profile.family.endswith(".py"):
        return cast(Family, importlib.import_module(f"{__name__}._custom").load(profile))
    known = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]
    if profile.family not in known:
        hint = did_you_mean(profile.family, known)
        raise InputError(f"{profile.origin}: unknown 'family' {profile.family!r}; {hint}")
    return cast(Family, importlib.import_module(f"{__name__}.{profile.family}"))


def sections_of(profile: Profile) -> list[type[Section]]:
    """Every table that the profile may have."""
    return [Host, *family_of(profile).SECTIONS]
