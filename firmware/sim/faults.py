"""Faults on demand, after Linux's `should_fail`: the code asks, where a thing could go wrong.

A busy place tests `armed` before it calls `strike`, so a machine without faults pays one attribute
read. A fault counts the occasions that match it, and so means the same in every run of a seed.
`tools.faults` has the list of kinds, and the text form.
"""

import collections
import fnmatch
import random
from collections.abc import Callable
from typing import Protocol

import attrs

from accelemu.uapi.clock import Clock
from accelemu.uapi.trace.fault import FaultInjected
from accelemu.uapi.trace.tracer import Tracer


class Owner(Protocol):
    """The process that an occasion belongs to."""

    name: str
    pid: int


@attrs.frozen
class FaultSpec:
    """What is to go wrong, where and when. Names are glob patterns, and times picoseconds."""

    kind: str
    device: str = ""
    context: str = ""
    process: str = ""
    """Its name or its pid."""
    engine: str = ""
    opcode: int | None = None
    at: int | None = None
    """Occasions before this time do not count."""
    nth: int = 1
    times: int = 1
    """0 is no limit."""
    chance: float = 1.0
    delay: int = 0
    factor: float = 1.0


@attrs.define(eq=False)
class Injection:
    """A fault that has been armed."""

    spec: FaultSpec
    text: str
    seen: int = 0
    """How many occasions have matched."""
    struck: int = 0

    def __str__(self) -> str:
        return self.text

    @property
    def spent(self) -> bool:
        return 0 < self.spec.times <= self.struck


class Injector:
    """The faults of one machine."""

    def __init__(self, clock: Clock, seed: int, trace: Tracer) -> None:
        self.armed = False
        self.injections: list[Injection] = []
        self.occasions: collections.Counter[str] = collections.Counter()
        """By kind, since it was armed."""
        self.actions: dict[tuple[str, str], Callable[[], object]] = {}
        """How to bring about each kind that needs no occasion, by kind and device."""
        self.owner_of: Callable[[str, str], Owner | None] = lambda dev, context: None
        self.frozen: set[tuple[str, int]] = set()
        """The device and the id of each job that is in a hung engine."""
        self._clock = clock
        self._by_kind: dict[str, list[Injection]] = {}
        self._random = random.Random(f"faults {seed}").random
        self._trace = trace

    def arm(self, injection: Injection) -> None:
        self.armed = True
        self.injections.append(injection)
        self._by_kind.setdefault(injection.spec.kind, []).append(injection)

    def disarm(self) -> None:
        """Let nothing more strike. What has struck stays so."""
        self.armed = False
        self._by_kind.clear()

    def strike(
        self,
        kind: str,
        dev: str = "",
        *,
        context: str = "",
        process: Owner | None = None,
        engine: str = "",
        opcode: int | None = None,
    ) -> FaultSpec | None:
        """An occasion for `kind` has come. Gives the fault that takes it, if one does."""
        if not self.armed:
            return None
        self.occasions[kind] += 1
        taker, now = None, self._clock.now
        for injection in self._by_kind.get(kind, ()):
            spec = injection.spec
            if injection.spent or spec.opcode not in (None, opcode) or now < (spec.at or 0):
                continue
            names = ((spec.device, dev), (spec.context, context), (spec.engine, engine))
            if not all(matches(pattern, name) for pattern, name in names):
                continue
            if spec.process and not is_process(
                spec.process, process or self.owner_of(dev, context)
            ):
                continue
            injection.seen += 1
            if taker is None and injection.seen >= spec.nth and self._random() < spec.chance:
                taker = injection
        if taker is None:
            return None
        self.record(taker, dev, context or engine or (process.name if process else ""))
        return taker.spec

    def delay(self, kind: str, dev: str = "", *, process: Owner | None = None) -> int:
        """`strike`, for a kind that makes something late: by how much."""
        spec = self.strike(kind, dev, process=process)
        return spec.delay if spec else 0

    def record(self, injection: Injection, dev: str, target: str) -> None:
        injection.struck += 1
        if self._trace.on:
            self._trace.emit(FaultInjected(injection.spec.kind, dev, target, injection.text))


def matches(pattern: str, name: str) -> bool:
    return not pattern or fnmatch.fnmatchcase(name, pattern)


def is_process(pattern: str, process: Owner | None) -> bool:
    return process is not None and (matches(pattern, process.name) or pattern == str(process.pid))
