"""A linting profile as a document and as a table, alone or beside another."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Sequence

from accelemu.tools.trace.documents import Document, count, lines, percent, sections, short_table
from accelemu.tools.trace.lint.profile import Lint, LintNode

_ROWS = 40
_NAMES = 2
_TIMES = {
    "cycles": "run",
    "NODE_WAIT": "wait",
    "NODE_OVERLAP": "overlap",
    "NODE_WAIT_OVERLAP": "wait overlap",
}


def document(files: Sequence[str], profiles: Sequence[Lint]) -> Document:
    """With two, `matches` pairs the places of their nodes."""
    found: Document = {"profiles": list(map(_profile, files, profiles))}
    if len(profiles) == 2:
        found["matches"] = _matches(*profiles)
    return found


def render(found: Document, everything: bool) -> str:
    profiles, limit = found["profiles"], None if everything else _ROWS
    headers = [line for each in profiles for line in _header(each)]
    body = _beside(found, limit) if "matches" in found else _alone(profiles[0], limit)
    return sections(lines(headers), body)


def _profile(file: str, lint: Lint) -> Document:
    return {
        "file": file,
        "graph": lint.name,
        "unit": lint.unit,
        "notes": lint.notes,
        "GRAPH_EXECUTE_CRITICAL_ACCEL_TIME_CYCLE": lint.cycles,
        "nodes": [
            {
                "name": node.name,
                "id": node.id,
                "cycles": node.cycles,
                "NODE_WAIT": node.wait,
                "NODE_OVERLAP": node.overlap,
                "NODE_WAIT_OVERLAP": node.wait_overlap,
                "NODE_RESOURCEMASK": node.mask,
                "NODE_CRITICAL_BG_OP_ID": node.beside,
                "NODE_WAIT_BG_OP_ID": node.beside_wait,
                "resources": node.resources,
            }
            for node in lint.nodes
        ],
    }


def _matches(ours: Lint, theirs: Lint) -> list[list[int | None]]:
    """By name, whatever its case and punctuation, since QNN's converters change those."""

    def key(node: LintNode) -> str:
        return re.sub(r"[\W_]+", "_", node.name).strip("_").lower()

    places: dict[str, deque[int]] = defaultdict(deque)
    for at, node in enumerate(theirs.nodes):
        places[key(node)].append(at)
    pairs: list[list[int | None]] = [
        [at, places[key(node)].popleft() if places[key(node)] else None]
        for at, node in enumerate(ours.nodes)
    ]
    return pairs + [[None, at] for at in sorted(at for left in places.values() for at in left)]


def _header(profile: Document) -> list[str]:
    name, whole = (
        os.path.basename(profile["file"]),
        profile["GRAPH_EXECUTE_CRITICAL_ACCEL_TIME_CYCLE"],
    )
    wait, overlap = (sum(n[key] for n in profile["nodes"]) for key in ("NODE_WAIT", "NODE_OVERLAP"))
    return [
        f"{name}: {whole:,} {profile['unit']} in {count(len(profile['nodes']), 'node')}; the main "
        f"thread waits for {percent(wait, whole)}, and is overlapped for {percent(overlap, whole)}",
        *(f"note: {name}: {note}" for note in profile["notes"]),
    ]


def _alone(profile: Document, limit: int | None) -> str:
    rows = [
        [
            node["name"],
            *(f"{node[key]:,}" for key in _TIMES),
            " ".join(node["resources"]),
            _some(node["NODE_CRITICAL_BG_OP_ID"]),
            _some(node["NODE_WAIT_BG_OP_ID"]),
        ]
        for node in profile["nodes"]
    ]
    headings = ["node", *_TIMES.values(), "resources", "beside it", "beside its wait"]
    return short_table(headings, rows, "<>>>>", limit)


def _beside(found: Document, limit: int | None) -> str:
    rows = []
    for places in found["matches"]:
        pair = [
            None if at is None else profile["nodes"][at]
            for at, profile in zip(places, found["profiles"], strict=True)
        ]
        name = next(node["name"] for node in pair if node)
        times = [f"{node[key]:,}" if node else "-" for key in _TIMES for node in pair]
        rows.append([name, *times, *(" ".join(n["resources"]) if n else "-" for n in pair)])
    headings = ["node", *(cell for name in (*_TIMES.values(), "resources") for cell in (name, "B"))]
    matched = sum(None not in places for places in found["matches"])
    second = os.path.basename(found["profiles"][1]["file"])
    key = f"Each column B is from {second}. {count(matched, 'node')} matched by name."
    return sections(short_table(headings, rows, "<" + ">" * 8, limit), lines([key]))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES]) + f" +{len(names) - _NAMES}" * (len(names) > _NAMES)
