"""The tracepoint mechanism: typed events go to whichever sinks are attached.

An event is a `NamedTuple` whose fields are `int` or `str`, registered under its name in the file
format. Emitters test `tracer.on` first, so that a run without sinks never builds an event. Those
of fences, the scheduler, ring traffic and stalls, which are four in five of a small job's, test
`tracer.detailed` instead.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from accelemu.uapi.clock import Clock

if TYPE_CHECKING:
    from accelemu.uapi.probe import HostProbe

Event: TypeAlias = tuple[Any, ...]
Sink: TypeAlias = Callable[[int, Event], None]
"""Takes the time in picoseconds and the event. One with `outline = True` needs no details."""

EventType = TypeVar("EventType", bound=type[Event])

EVENT_NAMES: dict[type[Event], str] = {}
"""Each event class and its name in a trace file. Filled at import, then constant."""


def tracepoint(name: str) -> Callable[[EventType], EventType]:
    """Class decorator that makes a `NamedTuple` the event called `name`."""

    def register(cls: EventType) -> EventType:
        EVENT_NAMES[cls] = name
        return cls

    return register


class Tracer:
    """The one stream of events of a machine."""

    def __init__(self, clock: Clock) -> None:
        self.on = self.detailed = False
        self.probe: HostProbe | None = None
        """The checker, which is attached before the kernel boots or never."""
        self.engine_kinds: dict[tuple[str, str], str] = {}
        """What `engine_add` says of each device's engines, for a sink that is attached later."""
        self._clock = clock
        self._sinks: list[Sink] = []

    def attach(self, sink: Sink) -> None:
        self._sinks.append(sink)
        self._update()

    def detach(self, sink: Sink) -> None:
        self._sinks.remove(sink)
        self._update()

    def close(self) -> None:
        """Detach every sink."""
        self._sinks.clear()
        self._update()

    def emit(self, event: Event) -> None:
        now = self._clock.now
        for sink in self._sinks:
            sink(now, event)

    def _update(self) -> None:
        self.on = bool(self._sinks)
        self.detailed = not all(getattr(sink, "outline", False) for sink in self._sinks)
