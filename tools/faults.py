"""The faults that a user can ask for: their kinds, their text and file forms, and arming them.

`firmware.sim.faults` is the mechanism. Everything that a user writes is checked here, so that a
misspelt fault is an error and never a test that passes because nothing happened.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from accelemu.firmware.sim.faults import FaultSpec, Injection, is_process, matches
from accelemu.kmd.kernel import Kernel
from accelemu.uapi.clock import MS, NS, SEC, US
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.files import read_toml

FORMAT_VERSION = 1

Faults: TypeAlias = str | Path | Iterable[str | Path]
"""Each is `KIND[:KEY=VALUE,...]`, or a TOML file of them."""

_NATIVE, _XDNA, _QAIC = "accelemu", "amdxdna_accel_driver", "qaic"
_DEVICES = (_NATIVE, _XDNA, _QAIC)
_MAILBOXES = (_XDNA, _QAIC)
_JOB = "device context process"
_UNITS = {"s": SEC, "ms": MS, "us": US, "ns": NS, "ps": 1}


class Kind(NamedTuple):
    keys: str
    """Those that it takes, besides `at`, `nth`, `times` and `chance`."""
    drivers: tuple[str, ...]
    """Whose devices can have it. None are needed for a fault of the host."""
    legal: bool = False
    """Whether a healthy machine does this too, so that it only changes the schedule."""
    spontaneous: bool = False
    """Whether `at` alone brings it about, with no occasion."""


KINDS = {
    "hang": Kind(_JOB, _DEVICES),
    "mmu-fault": Kind(_JOB, _DEVICES),
    "late-job": Kind(f"{_JOB} delay", _DEVICES, legal=True),
    "hung-engine": Kind("device engine", _DEVICES),
    "slow-engine": Kind("device engine factor", _DEVICES, legal=True),
    "lost-irq": Kind("device", _DEVICES),
    "late-irq": Kind("device delay", _DEVICES, legal=True),
    "lost-doorbell": Kind("device", _DEVICES),
    "late-doorbell": Kind("device delay", _DEVICES, legal=True),
    "lost-reply": Kind("device opcode", _MAILBOXES),
    "late-reply": Kind("device opcode delay", _MAILBOXES),
    "garbled-reply": Kind("device opcode", _MAILBOXES),
    "refused-request": Kind("device opcode", _MAILBOXES),
    "firmware-crash": Kind(f"{_JOB} delay", _DEVICES, spontaneous=True),
    "unplug": Kind(f"{_JOB} delay", _DEVICES, spontaneous=True),
    "failed-reset": Kind("device", (_NATIVE, _XDNA)),
    "failed-device-reset": Kind("device", (_NATIVE,)),
    "failed-tlb-flush": Kind("device", (_NATIVE,)),
    "failed-clock-change": Kind("device", (_XDNA,)),
    "failed-alloc": Kind("", ()),
    "eintr": Kind("process", ()),
    "kill": Kind("process delay", (), spontaneous=True),
    "late-ioctl": Kind("process delay", (), legal=True),
    "late-wakeup": Kind("process delay", (), legal=True),
}


def parse_faults(faults: Faults) -> list[Injection]:
    """Checked, and ready to be armed on one machine."""
    parsed = []
    for fault in [faults] if isinstance(faults, str | Path) else faults:
        if isinstance(fault, Path) or (isinstance(fault, str) and fault.lower().endswith(".toml")):
            parsed += _read(Path(fault))
        elif isinstance(fault, str):
            parsed.append(_parse(fault))
        else:
            raise InputError(f"a fault is text such as 'hang:nth=3', or a file, and not {fault!r}")
    return parsed


def arm(kernel: Kernel, injections: Iterable[Injection]) -> None:
    """Arm all of them, or none if one of them could never strike on this machine."""
    targets = {injection: _devices(kernel, injection) for injection in injections}
    sim = kernel.sim
    for injection, devices in targets.items():
        spec = injection.spec
        counted = spec.nth > 1 or spec.context or (devices and spec.process) or spec.chance < 1
        if KINDS[spec.kind].spontaneous and spec.at is not None and not counted:
            sim.faults.injections.append(injection)
            wait = max(spec.at - sim.now, 0) + spec.delay
            sim.call_later(wait, _action(kernel, injection, devices))
        else:
            sim.faults.arm(injection)


def kinds_on(kernel: Kernel) -> list[str]:
    """The kinds that can happen on this machine."""
    drivers = {device.driver for device in kernel.devices}
    return [name for name, kind in KINDS.items() if not kind.drivers or drivers & {*kind.drivers}]


def keys_of_kind(kind: str) -> list[str]:
    return [*KINDS[kind].keys.split(), "at", "nth", "times", "chance"]


def format_duration(ps: int) -> str:
    """Exactly, as a fault takes it."""
    return next(f"{ps // unit}{name}" for name, unit in _UNITS.items() if ps % unit == 0)


def _action(kernel: Kernel, injection: Injection, devices: list[str]) -> Callable[[], None]:
    faults, spec = kernel.sim.faults, injection.spec

    def act() -> None:
        if devices:
            faults.record(injection, devices[0], "")
            faults.actions[spec.kind, devices[0]]()
            return
        alive = (process for process in kernel.processes.values() if not process.exiting)
        victims = [process for process in alive if is_process(spec.process, process)]
        for process in victims[: spec.times or None]:
            faults.record(injection, "", process.name)
            process.send_sigkill()

    return act


def _devices(kernel: Kernel, injection: Injection) -> list[str]:
    spec = injection.spec
    drivers = KINDS[spec.kind].drivers
    named = [device for device in kernel.devices if matches(spec.device, device.name)]
    if spec.device and not named:
        hint = did_you_mean(spec.device, (device.name for device in kernel.devices))
        raise InputError(f"fault {injection}: there is no device '{spec.device}'; {hint}")
    if spec.opcode is not None:
        drivers = (_XDNA,)
    able = [device.name for device in named if device.driver in drivers]
    if drivers and not able:
        profiles = " or ".join(dict.fromkeys(device.profile.name for device in named))
        raise InputError(f"fault {injection}: that cannot happen on {profiles}")
    return able


def _parse(text: str) -> Injection:
    kind, _, rest = (part.strip() for part in text.partition(":"))
    fields: dict[str, object] = {}
    for item in filter(str.strip, rest.split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        if not value:
            raise InputError(f"fault {text}: expected KIND:KEY=VALUE,..., and found '{item}'")
        if key in fields:
            raise InputError(f"fault {text}: '{key}' is given twice")
        fields[key] = value
    return _build(kind, fields, f"fault {text}")


def _read(path: Path) -> list[Injection]:
    document = read_toml(path, FORMAT_VERSION)
    tables = document.pop("fault", [])
    for key in document:
        raise InputError(f"{path}: unknown key '{key}'; each fault is a [[fault]] table")
    tables = tables if isinstance(tables, list) else [tables]
    if not all(isinstance(table, dict) and "kind" in table for table in tables):
        raise InputError(f"{path}: each fault is a [[fault]] table with a 'kind'")
    return [
        _build(str(table.pop("kind")), table, f"{path}: fault {number}")
        for number, table in enumerate(tables, 1)
    ]


def _build(kind: str, fields: Mapping[str, object], where: str) -> Injection:
    if kind not in KINDS:
        raise InputError(f"{where}: unknown kind '{kind}'; {did_you_mean(kind, KINDS)}")
    keys = keys_of_kind(kind)
    values: dict[str, Any] = {"times": 0} if "chance" in fields else {}
    if kind.startswith("late-"):
        values["delay"] = MS
    elif kind == "slow-engine":
        values["factor"] = 10.0
    for key, value in fields.items():
        if key not in keys:
            raise InputError(f"{where}: {kind} takes no '{key}'; {did_you_mean(key, keys)}")
        convert, expected = _CONVERTERS.get(key, (str, ""))
        try:
            values[key] = convert(str(value))
        except ValueError:
            raise InputError(f"{where}: '{key}' must be {expected}, not '{value}'") from None
    text = ",".join(f"{key}={value}" for key, value in fields.items())
    return Injection(FaultSpec(kind, **values), f"{kind}:{text}" if text else kind)


def _duration(text: str) -> int:
    if text in ("0", "now"):
        return 0
    found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) ?([munp]?s)", text.replace("µ", "u"))
    if not found:
        raise ValueError(text)
    return round(Fraction(found[1]) * _UNITS[found[2]])


def _within(convert: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def checked(text: str) -> float:
        if not low <= (value := convert(text)) <= high:
            raise ValueError(text)
        return value

    return checked


_count = _within(int, 1, math.inf)
_TIME = (_duration, "a time with its unit, such as 20us or 1.5ms")
_CONVERTERS: dict[str, tuple[Callable[[str], object], str]] = {
    "at": _TIME,
    "delay": _TIME,
    "nth": (_count, "a whole number from 1"),
    "times": (lambda text: 0 if text == "all" else _count(text), "a whole number from 1, or all"),
    "chance": (_within(float, 0, 1), "a number from 0 to 1"),
    "factor": (_within(float, 1, 1e9), "a number from 1 to 1e9"),
    "opcode": (_within(lambda text: int(text, 0), 0, 2**32 - 1), "a number, such as 0x18"),
}
