"""Reads what `uapi.trace.jsonl` writes.

Lines are parsed and type-checked in batches, which is quicker than one by one, and keeps a damaged
value from surfacing deep in an analysis. Unknown events and fields pass, so they can be added.
"""

import functools
import importlib
import itertools
import json
import operator
import pkgutil
import re
import typing
from collections.abc import Iterator

from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import Source
from accelemu.uapi import trace
from accelemu.uapi.errors import InputError
from accelemu.uapi.trace.jsonl import END, FORMAT, VERSION
from accelemu.uapi.trace.tracer import EVENT_NAMES, Event

NAME = "accelemu"

_HEADER = re.compile(rf'\s*\{{.*"format"\s*:\s*"{FORMAT}"')
_EVENT = re.compile(r'\s*\{\s*"t"\s*:\s*\d+\s*,\s*"ev"\s*:\s*"')
_BATCH = 2048


@functools.cache
def registry() -> dict[str, type[Event]]:
    """Every event by name, whether or not anything has imported its module."""
    for module in pkgutil.iter_modules(trace.__path__):
        importlib.import_module(f"{trace.__name__}.{module.name}")
    return {name: cls for cls, name in EVENT_NAMES.items()}


def recognise(line: str) -> bool:
    return bool(_HEADER.match(line) or _EVENT.match(line))


def read(lines: Iterator[str], source: Source) -> Iterator[Record]:
    first = next(line for line in lines if recognise(line))
    if _HEADER.match(first):
        source.header = _read_header(first, source.name)
    else:
        source.notes.append("the header is missing, so the start may be too")
        lines = itertools.chain([first], lines)
    return itertools.chain.from_iterable(_batches(lines, source))


def _read_header(line: str, name: str) -> Record:
    header = _parse(line)
    if not isinstance(header, dict):
        raise InputError(f"{name}: the header of this trace is cut off or damaged")
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"{name}: version: expected a number from 1, not {version!r}")
    if version > VERSION:
        raise InputError(
            f"{name}: this trace has format version {version}, and this release reads up to "
            f"version {VERSION}; upgrade accelemu"
        )
    return header


def _batches(lines: Iterator[str], source: Source) -> Iterator[list[Record]]:
    damaged, ended = 0, False
    while batch := list(itertools.islice(lines, _BATCH)):
        parsed = _parse(f"[{','.join(batch)}]")
        if not isinstance(parsed, list) or len(parsed) != len(batch):
            # Lines that do not look like events are someone's comments, and no loss.
            parsed = [_parse(line) for line in batch if line.lstrip().startswith("{")]
            if parsed and parsed[-1] is None and not batch[-1].endswith("\n"):
                parsed.pop()
        records = parsed if _all_sound(parsed) else [each for each in parsed if _all_sound([each])]
        if len(records) < len(parsed):
            if any(isinstance(each, dict) and each.get("format") == FORMAT for each in parsed):
                raise InputError(f"{source.name}: holds several traces; give one at a time")
            damaged += len(parsed) - len(records)
        ended = ended or any(record["ev"] == END for record in records[-8:])
        yield records
    if damaged:
        source.notes.append(f"{damaged:,} damaged line{'s' * (damaged > 1)} skipped")
    if not ended:
        source.notes.append("the file ends before the run did")
    source.gapless = not damaged and bool(source.header)
    source.whole = source.gapless and ended


def _parse(text: str) -> typing.Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _all_sound(records: list[typing.Any]) -> bool:
    """A trace has only a few dozen shapes of record, and finding them takes no Python loop."""
    try:
        types = map(tuple, map(map, itertools.repeat(type), map(dict.values, records)))
        shapes = set(
            zip(map(operator.itemgetter("ev"), records), map(tuple, records), types, strict=True)
        )
    except (TypeError, KeyError):
        return False
    return all(itertools.starmap(_is_sound, shapes))


@functools.lru_cache(1024)
def _is_sound(name: object, fields: tuple[str, ...], types: tuple[type, ...]) -> bool:
    event = registry().get(name) if isinstance(name, str) else None
    wanted = {"t": int, "ev": str} | (typing.get_type_hints(event) if event else {})
    pairs = zip(fields, types, strict=True)
    return "t" in fields and all(wanted.get(field, kind) is kind for field, kind in pairs)
