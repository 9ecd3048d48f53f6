"""`top`'s screen, from two of `status.Monitor`'s snapshots."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeAlias

from accelemu.tools.text import format_bytes, printable, table
from accelemu.uapi.clock import US, format_time

Document: TypeAlias = dict[str, Any]

_BAR = 20
_ENGINES_SINGLY = 8
"""With more of a kind than this, one line stands for them all."""


def with_rates(now: Document, before: Document | None) -> Document:
    """`now`, with the busy share of each engine and client since `before`, or else since boot."""
    if before is None or before["time_us"] > now["time_us"]:
        before = {"time_us": 0, "devices": []}
    interval = now["time_us"] - before["time_us"]
    earlier = {device["name"]: device for device in before["devices"]}

    def rated(device: Document, group: str, key: str, total: str) -> list[Document]:
        old = {each[key]: each[total] for each in earlier.get(device["name"], {}).get(group, ())}
        # An engine's time is counted when its command ends, which can overfill one interval.
        return [
            each | {"busy": min((each[total] - old.get(each[key], 0)) / (interval or 1), 1.0)}
            for each in device[group]
        ]

    devices = [
        device
        | {"clients": rated(device, "clients", "id", "active_us")}
        | {"engines": rated(device, "engines", "name", "busy_us")}
        for device in now["devices"]
    ]
    return now | {"interval_us": interval, "devices": devices}


def render(status: Document) -> str:
    """What `with_rates` returned, as text."""
    up, interval = (format_time(status[key] * US) for key in ("time_us", "interval_us"))
    parts = [f"up {up} of virtual time; shares are of the last {interval}"]
    for device in status["devices"]:
        parts += _device(device)
    if status["log"]:
        parts.append("\n".join(map(printable, status["log"])))
    return "\n\n".join(parts)


def _device(device: Document) -> Iterator[str]:
    heading = f"{device['name']}: {printable(device['profile'])}, {device['state']}"
    yield heading if device["clients"] else f"{heading}, no clients"
    if device["clients"]:
        rows = [
            (
                *(client[key] for key in ("pid", "name", "buffers")),
                format_bytes(client["memory_bytes"]),
                *(client[f"jobs_{key}"] for key in ("running", "done", "failed")),
                _bar(client["busy"]),
            )
            for client in sorted(device["clients"], key=lambda client: -client["busy"])
        ]
        headings = ("pid", "client", "buffers", "memory", "running", "done", "failed", "active")
        yield table(headings, rows, "><>>>>>")
    if device["partitions"]:
        titles = ("columns", "context", "pid", "submitted", "completed")
        yield table(titles, list(_contexts(device["partitions"])), "<<>>>")
    if device["engines"]:
        yield table(("engine", "busy"), list(_engines(device["engines"])))


def _contexts(partitions: list[Document]) -> Iterator[tuple[object, ...]]:
    for partition in partitions:
        first, width = partition["start"], partition["width"]
        columns = f"{first}-{first + width - 1}" if width > 1 else str(first)
        for context in partition["contexts"]:
            yield columns, *(context[key] for key in ("name", "pid", "submitted", "completed"))


def _engines(engines: list[Document]) -> Iterator[tuple[str, str]]:
    kinds: dict[str, list[Document]] = defaultdict(list)
    for engine in engines:
        kinds[engine["kind"]].append(engine)
    for kind, group in kinds.items():
        shares = [engine["busy"] for engine in group]
        if len(group) <= _ENGINES_SINGLY:
            yield from ((engine["name"], _bar(engine["busy"])) for engine in group)
        else:
            used = f"{sum(map(bool, shares))} in use, the busiest {_percent(max(shares))}"
            yield f"{len(group)} {kind}", f"{_bar(sum(shares) / len(group))}  {used}"


def _bar(share: float) -> str:
    return f"{'#' * round(share * _BAR):.<{_BAR}} {_percent(share):>4}"


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"
