"""Who shares the device: the built-in mix, and a user's own from a TOML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.files import read_toml

FORMAT_VERSION = 1
MAX_TENANTS = 16
PRIORITIES = ("realtime", "high", "normal", "low")
"""Most urgent first."""

_RANGES: dict[str, tuple[type, float, float]] = {
    "duration_ms": (float, 0.1, 60_000),
    "period_ms": (float, 0.01, 60_000),
    "m": (int, 1, 16_384),
    "k": (int, 1, 16_384),
    "n": (int, 1, 16_384),
    "matmuls": (int, 1, 1_000_000),
    "columns": (int, 1, 16),
}
_CHOICES = {"dtype": ("int8", "fp16", "bf16"), "priority": PRIORITIES}


@attrs.frozen(kw_only=True)
class Tenant:
    """A client whose every request is `matmuls` products of an m x k and a k x n matrix."""

    name: str
    m: int
    k: int
    n: int
    matmuls: int = 1
    dtype: str = "int8"
    period_ms: float | None = None
    """With none it is a batch tenant, which starts a request as soon as the last has ended."""
    priority: str = attrs.field()
    columns: int | None = None
    """How wide a partition of its own must be."""

    @priority.default
    def _by_kind(self) -> str:
        return "normal" if self.period_ms is None else "realtime"

    @property
    def periodic(self) -> bool:
        return self.period_ms is not None


@attrs.frozen
class Mix:
    tenants: tuple[Tenant, ...]
    duration_ms: float = 24.0
    origin: str = "the built-in mix"


DEFAULT_MIX = Mix(
    (
        Tenant(name="camera", m=16, k=256, n=128, matmuls=8, period_ms=6),
        Tenant(name="indexer", m=128, k=256, n=128, matmuls=24),
        Tenant(name="captioner", m=64, k=256, n=64, matmuls=16),
    )
)


def load_mix(path: Path) -> Mix:
    document = read_toml(path, FORMAT_VERSION)
    _check_keys(document, ["duration_ms", "tenant"], str(path))
    tables = document.pop("tenant", [])
    tables = [tables] if isinstance(tables, dict) else tables
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise InputError(f"{path}: 'tenant' is missing: write a [[tenant]] table for each client")
    if len(tables) > MAX_TENANTS:
        raise InputError(f"{path}: 'tenant' has {len(tables)} tables; the most is {MAX_TENANTS}")
    tenants = [_tenant(table, number, path) for number, table in enumerate(tables, 1)]
    names = [tenant.name for tenant in tenants]
    for number, name in enumerate(names, 1):
        if (first := names.index(name) + 1) != number:
            raise InputError(f"{path}: tenant {number}: 'name' {name!r} is also tenant {first}'s")
    settings = {key: checked(key, value, str(path)) for key, value in document.items()}
    return Mix(tuple(tenants), origin=str(path), **settings)


def checked(key: str, value: object, where: str) -> Any:
    """`value` as the field called `key` must have it."""
    if key in _RANGES:
        kind, low, high = _RANGES[key]
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if is_number and low <= value <= high and kind(value) == value:  # type: ignore[operator]
            return kind(value)
        wanted = f"a {'whole ' * (kind is int)}number from {low:g} to {high:,}"
    elif key in _CHOICES:
        if (word := str(value).strip().lower()) in _CHOICES[key]:
            return word
        wanted = f"one of {', '.join(_CHOICES[key])}"
    elif isinstance(value, str) and value.strip():
        return value.strip()
    else:
        wanted = "some text"
    raise InputError(f"{where}: '{key}' must be {wanted}, not {value!r}")


def _tenant(table: dict[str, Any], number: int, path: Path) -> Tenant:
    where = f"{path}: tenant {number}"
    if isinstance(table.get("name"), str):
        where += f" ({table['name']!r})"
    if "duration_ms" in table:
        raise InputError(
            f"{where}: 'duration_ms' is the whole mix's: put it above every [[tenant]]"
        )
    for key, value in table.items():
        if isinstance(value, dict):
            raise InputError(f"{where}: '{key}' is a table: write [[tenant]], then name = {key!r}")
    _check_keys(table, list(attrs.fields_dict(Tenant)), where)
    for key in "mkn":
        if key not in table:
            raise InputError(f"{where}: '{key}' is missing")
    fields = {key: checked(key, value, where) for key, value in table.items()}
    return Tenant(**{"name": f"tenant{number}", **fields})


def _check_keys(table: Mapping[str, object], known: list[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise InputError(f"{where}: unknown key {key!r}; {did_you_mean(key.lower(), known)}")
