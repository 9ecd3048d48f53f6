"""Writes a scene in Perfetto's TrackEvent format, with the field numbers of its `.proto` files.

Slices on one track must nest, so a lane with several rows becomes sibling tracks of one name, which
the UI merges again. Perfetto counts nanoseconds: a slice shorter than that becomes an instant.
"""

import enum
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from accelemu.tools.trace.export.protobuf import fixed64, integer, message, string
from accelemu.tools.trace.reader import bulk_allocation
from accelemu.tools.trace.scene import Scene, Slice, Track
from accelemu.tools.trace.selection import Selection
from accelemu.uapi.clock import NS

_TRACE_PACKET = 1
_EXPLICIT_ORDER = 3


class _Packet(enum.IntEnum):
    TIMESTAMP = 8
    TRUSTED_PACKET_SEQUENCE_ID = 10
    TRACK_EVENT = 11
    TRACK_DESCRIPTOR = 60


class _Descriptor(enum.IntEnum):
    UUID = 1
    NAME = 2
    PARENT_UUID = 5
    COUNTER = 8
    CHILD_ORDERING = 11
    SIBLING_ORDER_RANK = 12


class _Counter(enum.IntEnum):
    UNIT_NAME = 6


class _Event(enum.IntEnum):
    DEBUG_ANNOTATIONS = 4
    TYPE = 9
    TRACK_UUID = 11
    CATEGORIES = 22
    NAME = 23
    COUNTER_VALUE = 30
    FLOW_IDS = 47
    TERMINATING_FLOW_IDS = 48


class _Annotation(enum.IntEnum):
    INT_VALUE = 4
    STRING_VALUE = 6
    NAME = 10


class _Type(enum.IntEnum):
    SLICE_BEGIN = 1
    SLICE_END = 2
    INSTANT = 3
    COUNTER = 4


_ORDER = {_Type.SLICE_END: 0, _Type.COUNTER: 1, _Type.INSTANT: 2, _Type.SLICE_BEGIN: 3}
"""Within one nanosecond. A track is free again before its next slice begins."""
_SEQUENCE = integer(_Packet.TRUSTED_PACKET_SEQUENCE_ID, 1)


class _Mark(NamedTuple):
    ns: int
    order: int
    number: int
    head: bytes
    piece: Slice | None = None


def write_perfetto(selection: Selection, file: BinaryIO) -> int:
    """Returns the number of slices."""
    with bulk_allocation():
        writer = _Writer(Scene(selection))
        file.writelines(writer.packets())
    return writer.slices


class _Writer:
    def __init__(self, scene: Scene) -> None:
        self.slices = 0
        self._scene, self._origin = scene, scene.run.origin
        self._uuids = itertools.count(1)
        self._marks: list[_Mark] = []
        self._names = functools.cache(_names)

    def packets(self) -> Iterator[bytes]:
        yield from self._describe(Track("accelemu", self._scene.tracks), 0, 0)
        self._marks.sort()
        flows = self._flows()
        for ns, _, _, head, piece in self._marks:
            body = head if piece is None else head + self._body(piece) + flows.get(piece, b"")
            event = message(_Packet.TRACK_EVENT, body)
            yield message(_TRACE_PACKET, _SEQUENCE, integer(_Packet.TIMESTAMP, ns), event)

    def _describe(self, track: Track, parent: int, rank: int) -> Iterator[bytes]:
        """The descriptors of `track` and all below it. Their events are kept for later."""
        fields = [string(_Descriptor.NAME, track.name)]
        if parent:
            fields.append(integer(_Descriptor.PARENT_UUID, parent))
            fields.append(integer(_Descriptor.SIBLING_ORDER_RANK, rank))
        if track.children:
            fields.append(integer(_Descriptor.CHILD_ORDERING, _EXPLICIT_ORDER))
        if track.samples:
            fields.append(message(_Descriptor.COUNTER, string(_Counter.UNIT_NAME, track.unit)))
        for row in track.rows or [[]]:
            uuid = next(self._uuids)
            descriptor = message(_Packet.TRACK_DESCRIPTOR, integer(_Descriptor.UUID, uuid), *fields)
            yield message(_TRACE_PACKET, _SEQUENCE, descriptor)
            self._add_events(uuid, row, track.samples)
        for at, child in enumerate(track.children):
            yield from self._describe(child, uuid, at)

    def _add_events(self, uuid: int, row: list[Slice], samples: list[tuple[int, int]]) -> None:
        heads = {t: integer(_Event.TYPE, t) + integer(_Event.TRACK_UUID, uuid) for t in _Type}
        marks = self._marks

        def add(ns: int, kind: _Type, piece: Slice | None = None, tail: bytes = b"") -> None:
            marks.append(_Mark(ns, _ORDER[kind], len(marks), heads[kind] + tail, piece))

        for piece in row:
            start, end = self._ns(piece.start), self._ns(piece.end)
            add(start, _Type.SLICE_BEGIN if end > start else _Type.INSTANT, piece)
            if end > start:
                add(end, _Type.SLICE_END)
        for time, value in samples:
            add(self._ns(time), _Type.COUNTER, tail=integer(_Event.COUNTER_VALUE, value))
        self.slices += len(row)

    def _ns(self, time: int) -> int:
        return max(0, (time - self._origin + NS // 2) // NS)

    def _flows(self) -> dict[Slice, bytes]:
        """One id for each arrow. Perfetto counts one that ends before it begins as an error."""
        places = {mark.piece: at for at, mark in enumerate(self._marks) if mark.piece}
        fields: dict[Slice, list[bytes]] = defaultdict(list)
        for flow, (source, target) in enumerate(self._scene.arrows(), 1):
            if places[source] < places[target]:
                fields[source].append(fixed64(_Event.FLOW_IDS, flow))
                fields[target].append(fixed64(_Event.TERMINATING_FLOW_IDS, flow))
        return {piece: b"".join(each) for piece, each in fields.items()}

    def _body(self, piece: Slice) -> bytes:
        body, job = self._names(piece.name, piece.category, piece.detail), piece.job
        if job is None:
            return body
        body += _annotation("job", job.id)
        if self._scene.anchors.get(job) is piece:
            facts = {"client": job.client, "context": job.context, "fence": job.fence}
            body += b"".join(_annotation(key, str(fact)) for key, fact in facts.items() if fact)
        return body


def _names(name: str, category: str, detail: str) -> bytes:
    about = _annotation("detail", detail) if detail else b""
    return string(_Event.NAME, name) + string(_Event.CATEGORIES, category) + about


@functools.lru_cache(256)
def _annotation(name: str, value: int | str) -> bytes:
    if isinstance(value, int):
        encoded = integer(_Annotation.INT_VALUE, value)
    else:
        encoded = string(_Annotation.STRING_VALUE, value)
    return message(_Event.DEBUG_ANNOTATIONS, string(_Annotation.NAME, name), encoded)
