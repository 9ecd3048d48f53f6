"""Says why a run stands still, by following who waits for whom through locks and streams."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

from accelemu.firmware.xdna.array.dma import Channel
from accelemu.firmware.xdna.array.threads import ArrayThread
from accelemu.firmware.xdna.array.tile import Lock

if TYPE_CHECKING:
    from accelemu.firmware.xdna.array.run import Run

Actor: TypeAlias = ArrayThread | Channel


def explain(run: "Run") -> list[str]:
    """The threads of a cycle if the run is at rest and has one, and else all that are blocked."""
    blocked = [thread for thread in (*run.cores, run.sequencer) if thread.blocked_on is not None]
    if run.active:
        return [_describe(thread) for thread in blocked]
    cleared: set[Actor] = set()
    for thread in blocked:
        if cycle := _find_cycle(run, [thread], cleared):
            threads = [actor for actor in cycle if isinstance(actor, ArrayThread)]
            return ["deadlock: each waits for the next", *map(_describe, threads or cycle)]
    return ["deadlock: nothing is left to give what these wait for", *map(_describe, blocked)]


def _describe(actor: Actor) -> str:
    if isinstance(actor, ArrayThread):
        return f"{actor} waits for {actor.blocked_on}"
    return f"{actor} waits for {'its stream' if actor.ready else actor.descriptor.acquire}"


def _find_cycle(run: "Run", path: list[Actor], cleared: set[Actor]) -> list[Actor]:
    for actor in _awaited_by(run, path[-1]):
        if actor in path:
            return path[path.index(actor) :]
        if actor not in cleared and (cycle := _find_cycle(run, [*path, actor], cleared)):
            return cycle
    cleared.add(path[-1])
    return []


def _awaited_by(run: "Run", actor: Actor) -> list[Actor]:
    awaited: object
    if isinstance(actor, ArrayThread):
        awaited = actor.blocked_on
    elif not actor.tasks:
        return [run.sequencer]
    elif actor.ready:
        assert actor.stream is not None
        return [peer for peer in actor.stream.channels if not peer.ready]
    else:
        awaited = actor.descriptor.acquire
    if isinstance(awaited, Channel):
        return [awaited]
    if not isinstance(awaited, Lock):
        return list(run.cores)
    channels = [channel for channel in run.channels.values() if channel.tile is awaited.tile]
    releasers: list[Actor] = [channel for channel in channels if awaited in _released_by(channel)]
    return releasers or [core for core in run.cores if core.tile is awaited.tile]


def _released_by(channel: Channel) -> Iterator[Lock | None]:
    """What the descriptors still ahead of it release."""
    descriptor = channel.descriptor if channel.tasks else None
    for _ in range(channel.tile.capacity.descriptors):
        if descriptor is None:
            return
        yield descriptor.release
        following = descriptor.next
        descriptor = None if following is None else channel.tile.descriptors.get(following)
