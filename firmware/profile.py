"""Device profiles: TOML files of figures, each with how well it is known and where it is from.

The reader knows no device. Each part of the model declares its own table as a `Section`, with the
figures as typed attributes, so a key that no part reads is an error rather than silently ignored.
"""

import functools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, TypeVar

import attrs

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.files import read_toml

PROFILE_DIR = Path(__file__).parent / "profiles"
DEFAULT_DEVICE = "hexagon-v79"
FORMAT_VERSION = 1
STATUSES = ("measured", "documented", "fitted", "assumed")

Value: TypeAlias = bool | int | float | str

_HEADING = ("format", "name", "family", "description", "base")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Section:
    """Base of the attrs classes that each describe one table of a profile."""

    TABLE: ClassVar[str]


S = TypeVar("S", bound=Section)


def figure(
    *,
    low: float = 0,
    high: float = 1e12,
    choices: tuple[Value, ...] = (),
    default: Any = attrs.NOTHING,
) -> Any:
    """An attribute of a `Section`, with the range or the choices that a profile must keep to."""
    return attrs.field(default=default, metadata={"low": low, "high": high, "choices": choices})


@attrs.frozen
class Figure:
    value: Value
    status: str = "assumed"
    source: str = ""


@attrs.frozen
class Profile:
    """A device description, with its figures under dotted keys such as `vtcm.bytes`."""

    name: str
    family: str
    description: str
    figures: Mapping[str, Figure]
    origin: str
    """How messages refer to it: its file, or its name if it is built in."""

    @property
    def calibrated(self) -> bool:
        """Whether any figure was chosen to make whole runs meet measured ones."""
        return any(each.status == "fitted" for each in self.figures.values())

    def section(self, cls: type[S]) -> S:
        """The table that `cls` describes, checked."""
        values = {}
        for field in attrs.fields(cls):  # type: ignore[arg-type]
            key = f"{cls.TABLE}.{field.name}"
            if key in self.figures:
                values[field.name] = self._checked(key, field)
            elif field.default is attrs.NOTHING:
                raise InputError(f"{self.origin}: '{key}' is missing")
        return cls(**values)

    def checked(self, sections: Iterable[type[Section]]) -> "Profile":
        """This profile with every figure of `sections`, in their order, defaults included.

        Refuses any figure that they lack, miss or find out of range.
        """
        sections = list(sections)
        known = keys_of(sections)
        for key in self.figures:
            if key not in known:
                raise InputError(f"{self.origin}: unknown key '{key}'; {did_you_mean(key, known)}")
        figures = {}
        for cls in sections:
            for name, value in attrs.asdict(self.section(cls)).items():  # type: ignore[arg-type]
                key = f"{cls.TABLE}.{name}"
                figures[key] = self.figures.get(key, Figure(value, source="default"))
        return attrs.evolve(self, figures=figures)

    def override(self, values: Mapping[str, Value]) -> "Profile":
        """A copy with some figures replaced, and marked as assumed."""
        changed = {key: Figure(value, source="overridden") for key, value in values.items()}
        return attrs.evolve(self, figures={**self.figures, **changed})

    def as_dict(self) -> dict[str, Any]:
        return attrs.asdict(self, filter=lambda field, _: field.name != "origin")

    def as_toml(self) -> str:
        """A file that needs no base."""

        def pair(key: str, value: Value) -> str:
            return f"{key} = {json.dumps(value, ensure_ascii=False)}"

        lines, current = [pair("format", FORMAT_VERSION)], None
        lines += [pair(key, getattr(self, key)) for key in ("name", "family", "description")]
        for key, each in self.figures.items():
            table, _, name = key.rpartition(".")
            if table != current:
                current = table
                lines.append(f"\n[{table}]")
            parts = (pair(part, value) for part, value in attrs.asdict(each).items() if value != "")
            lines.append(f"{name} = {{ {', '.join(parts)} }}")
        return "\n".join(lines) + "\n"

    def _checked(self, key: str, field: "attrs.Attribute[Any]") -> Value:
        value = self.figures[key].value
        kind, limits = field.type, field.metadata
        if kind is float and type(value) is int and abs(value) < 2**63:
            value = float(value)
        elif kind is int and isinstance(value, float) and math.isfinite(value) and value % 1 == 0:
            value = int(value)
        if type(value) is not kind:
            wanted = _KINDS[kind]  # type: ignore[index]
        elif limits.get("choices") and value not in limits["choices"]:
            wanted = f"one of {', '.join(map(str, limits['choices']))}"
        elif kind in (int, float) and not limits["low"] <= value <= limits["high"]:
            style = ",.0f" if kind is int else "g"
            wanted = f"from {limits['low']:{style}} to {limits['high']:{style}}"
        else:
            return value
        raise InputError(f"{self.origin}: '{key}' must be {wanted}, not {value!r}")


def keys_of(sections: Iterable[type[Section]]) -> list[str]:
    fields = ((cls.TABLE, attrs.fields(cls)) for cls in sections)  # type: ignore[arg-type]
    return [f"{table}.{field.name}" for table, each in fields for field in each]


def parse_value(text: str) -> Value:
    """A value typed on the command line: a number or a truth value if it reads as one."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text, 16 if text.lower().startswith("0x") else 10)
    except ValueError:
        pass
    try:
        return float(text) if math.isfinite(float(text)) else text
    except ValueError:
        return text


def builtin_profiles() -> list[str]:
    """Files whose names start with an underscore only hold what several profiles share."""
    return sorted(path.stem for path in PROFILE_DIR.glob("[!_]*.toml"))


def load_profile(name_or_path: str | Path) -> Profile:
    """Read a built-in profile by name, or a TOML file."""
    name = str(name_or_path)
    if name in builtin_profiles():
        return _built_in(name)
    if name.lower().endswith(".toml") or Path(name).is_file():
        return _read(Path(name), name)
    raise InputError(f"unknown device '{name}'; {did_you_mean(name, builtin_profiles())}")


@functools.cache
def _built_in(name: str) -> Profile:
    """Parsing is half of a boot, and sweeps and tests boot thousands of times."""
    return _read(PROFILE_DIR / f"{name}.toml", name)


def _read(path: Path, origin: str) -> Profile:
    document = read_toml(path, FORMAT_VERSION)
    heading = {key: document.pop(key) for key in _HEADING if key in document}
    for key, value in heading.items():
        if not isinstance(value, str):
            raise InputError(f"{origin}: '{key}' must be text, not {value!r}")
    for key, value in document.items():
        if not isinstance(value, dict):
            raise InputError(f"{origin}: unknown key '{key}'; {did_you_mean(key, _HEADING)}")
    base = _base(heading.get("base"), origin)
    if not heading.get("family", base.family):
        raise InputError(f"{origin}: 'family' is missing; give it, or a 'base' to start from")
    return Profile(
        name=heading.get("name", path.stem),
        family=heading.get("family", base.family),
        description=heading.get("description", base.description),
        figures={**base.figures, **dict(_figures(document, "", origin))},
        origin=origin,
    )


def _base(name: str | None, origin: str) -> Profile:
    if name is None:
        return Profile("", "", "", {}, origin)
    if name not in (path.stem for path in PROFILE_DIR.glob("*.toml")):
        raise InputError(
            f"{origin}: unknown 'base' {name!r}; {did_you_mean(name, builtin_profiles())}"
        )
    return _built_in(name)


def _figures(table: dict[str, Any], prefix: str, origin: str) -> Iterator[tuple[str, Figure]]:
    """Flatten tables. A figure is a bare value, or a table with a value, a status and a source."""
    parts = attrs.fields_dict(Figure)
    for name, entry in table.items():
        key = prefix + name
        if not isinstance(entry, dict):
            yield key, Figure(entry)
        elif parts.keys().isdisjoint(entry):
            yield from _figures(entry, f"{key}.", origin)
        elif unknown := [part for part in entry if part not in parts]:
            hint = did_you_mean(unknown[0], parts)
            raise InputError(f"{origin}: unknown key '{key}.{unknown[0]}'; {hint}")
        elif "value" not in entry:
            raise InputError(f"{origin}: '{key}.value' is missing")
        elif entry.get("status", "assumed") not in STATUSES:
            raise InputError(f"{origin}: '{key}.status' must be one of {', '.join(STATUSES)}")
        elif not isinstance(entry.get("source", ""), str):
            raise InputError(f"{origin}: '{key}.source' must be text")
        else:
            yield key, Figure(**entry)
