"""`accelemu trace diff`: where the time moved between two runs.

Each run's length is the sum of the steps on its critical path, so the changes in those steps add up
to the change in the whole. Nothing has to pair the jobs of one run with those of the other.
"""

from collections.abc import Mapping

from accelemu.tools.trace.causes import Cause
from accelemu.tools.trace.chain import Chains
from accelemu.tools.trace.critical import critical_path
from accelemu.tools.trace.documents import (
    Document,
    duration,
    file_notes,
    lines,
    sections,
    short_table,
    us,
)
from accelemu.tools.trace.selection import Selection
from accelemu.tools.trace.summary import summarise
from accelemu.uapi.clock import US

_ROWS = 8


class _Side:
    def __init__(self, selection: Selection) -> None:
        chains = Chains(selection.run)
        self.summary = summary = summarise(selection, chains)
        self.steps: dict[str, float] = {}
        self.causes: dict[str, float] = {}
        for step in critical_path(selection, chains):
            text = "waited for a dependency" if step.cause is Cause.DEPENDENCY else step.text
            for totals, key in ((self.steps, f"{step.layer}: {text}"), (self.causes, step.cause)):
                totals[key] = totals.get(key, 0) + us(step.duration)
        self.lanes = summary["engines"] or summary["rings"]
        self.latency = summary["jobs"]["latency_us"] or {}
        self.settings = _settings(selection.run.source.header)


def document(first: Selection, second: Selection) -> Document:
    a, b = _Side(first), _Side(second)
    nothing: Document = {"busy_us": 0.0, "idle_causes_us": {}}
    lanes = {n: (a.lanes.get(n, nothing), b.lanes.get(n, nothing)) for n in a.lanes | b.lanes}
    return {
        "a": a.summary["trace"],
        "b": b.summary["trace"],
        "length_us": _change(sum(a.causes.values()), sum(b.causes.values())),
        "jobs": _change(a.summary["jobs"]["total"], b.summary["jobs"]["total"]),
        "causes_us": _changes(a.causes, b.causes),
        "steps_us": _changes(a.steps, b.steps),
        "engines": {
            name: {
                "busy_us": _change(old["busy_us"], new["busy_us"]),
                "idle_causes_us": _changes(old["idle_causes_us"], new["idle_causes_us"]),
            }
            for name, (old, new) in lanes.items()
        },
        "latency_us": {
            key: _change(a.latency[key], b.latency[key]) for key in a.latency if b.latency
        },
        "settings": {
            key: {"a": a.settings[key], "b": b.settings[key]}
            for key in a.settings
            if key in b.settings and a.settings[key] != b.settings[key]
        },
    }


def render(diff: Document, everything: bool = False) -> str:
    limit, total = None if everything else _ROWS, diff["length_us"]
    share = f" ({total['change'] / total['a']:+.1%})" if total["a"] else ""
    verdict = "is as long as A"
    if total["change"]:
        way = "longer" if total["change"] > 0 else "shorter"
        verdict = f"is {duration(abs(total['change']))} {way} than A{share}"
    moved = _moved(diff["causes_us"])
    engines = [
        (name, *_cells(each["busy_us"]), _moved(each["idle_causes_us"]))
        for name, each in diff["engines"].items()
        if each["busy_us"]["a"] or each["busy_us"]["b"]
    ]
    return sections(
        lines(
            [
                f"B {verdict}{': ' if moved else ''}{moved}",
                *(
                    f"{side.upper()}: {duration(total[side])}, jobs: {diff['jobs'][side]:,}, "
                    + diff[side]["file"]
                    for side in "ab"
                ),
                *file_notes(diff["a"]),
                *file_notes(diff["b"]),
            ]
        ),
        short_table(
            ("critical path", "A", "B", "change"),
            [(name, *_cells(each)) for name, each in diff["steps_us"].items() if each["change"]],
            "<>>>",
            limit,
        ),
        short_table(("busy", "A", "B", "change", "idle"), engines, "<>>>", limit),
        short_table(
            ("job latency", "A", "B", "change"),
            [(k, *_cells(each)) for k, each in diff["latency_us"].items() if k in ("p50", "p99")],
            "<>>>",
            limit,
        ),
        short_table(
            ("setting", "A", "B"),
            [(key, each["a"], each["b"]) for key, each in diff["settings"].items()],
            "",
            limit,
        ),
    )


def _change(a: float, b: float) -> Document:
    return {"a": a, "b": b, "change": round((b - a) * US) / US if isinstance(a, float) else b - a}


def _changes(a: Mapping[str, float], b: Mapping[str, float]) -> Document:
    """The greatest first."""
    found = {str(key): _change(a.get(key, 0.0), b.get(key, 0.0)) for key in {**a, **b}}
    return dict(sorted(found.items(), key=lambda item: -abs(item[1]["change"])))


def _settings(header: Document) -> dict[str, object]:
    """The seed, and the name and figures of each profile. A header is anyone's to edit."""
    settings: Document = {key: header[key] for key in ("seed", "timing_only") if key in header}
    profiles = header.get("profiles")
    for index, profile in enumerate(profiles if isinstance(profiles, list) else ()):
        if isinstance(profile, dict) and isinstance(figures := profile.get("figures"), dict):
            device = f"device {index}: " if index else ""
            settings[f"{device}profile"] = profile.get("name")
            for key, figure in figures.items():
                settings[device + key] = figure.get("value") if isinstance(figure, dict) else figure
    return settings


def _signed(micros: float) -> str:
    return f"{'+' if micros > 0 else ''}{duration(micros)}"


def _cells(change: Document) -> tuple[str, str, str]:
    return duration(change["a"]), duration(change["b"]), _signed(change["change"])


def _moved(causes: Document) -> str:
    moved = [(name, each["change"]) for name, each in causes.items() if each["change"]]
    return ", ".join(f"{_signed(change)} {Cause(name).words}" for name, change in moved[:2])
