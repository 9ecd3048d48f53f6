"""One comparison, as text and as a document."""

import textwrap
from collections import Counter, defaultdict
from typing import Any

import attrs

from accelemu.tools.fuse.comparison import Comparison
from accelemu.tools.fuse.questions import answers
from accelemu.tools.fuse.shortfall import explanation
from accelemu.tools.text import format_bytes, table
from accelemu.tools.trace.gantt import Lane, gantt, legend
from accelemu.uapi.clock import US, format_time
from accelemu.umd.fusion.profile import DDR, StageProfile

_SLICES = 50
"""Of a stage profile in the document."""


def as_document(comparison: Comparison) -> dict[str, Any]:
    profiles = comparison.profiles("serial")
    tasks = [
        {"name": work.task.name, "spec": work.spec, **_profile_document(profile)}
        for work, profile in zip(comparison.works, profiles, strict=True)
    ]
    questions = [
        {"question": question, "answer": text, "evidence": evidence}
        for question, text, evidence in answers(comparison)
    ]
    strategies = {strategy: each.document() for strategy, each in comparison.figures.items()}
    return summary(comparison) | {"tasks": tasks, "strategies": strategies, "questions": questions}


def summary(comparison: Comparison) -> dict[str, Any]:
    resource, bound = comparison.bound
    return {
        "tasks": [task.name for task in comparison.tasks],
        "device_time_us": {name: each.time / US for name, each in comparison.figures.items()},
        "best_baseline": comparison.baseline,
        "declined": comparison.tuning.declined,
        "gain": comparison.gain,
        "gain_range": [max(gain, 1.0) for gain in comparison.forced_range],
        "forced_gain": comparison.forced_gain,
        "forced_gain_range": list(comparison.forced_range),
        "forced_gain_if": comparison.varied,
        "lower_bound_us": bound / US,
        "busiest_resource": resource,
        "bounds_us": {name: time / US for name, time in comparison.tuning.bounds.items()},
        "recovered": comparison.recovered,
        "shortfall": explanation(comparison),
        "verified": comparison.verified,
        "identical": comparison.identical,
        "findings": [attrs.asdict(finding) for finding in comparison.findings or ()],
    }


def as_text(comparison: Comparison, width: int, glyphs: str, *, stages: bool) -> str:
    def wrapped(text: str, first: str = "") -> str:
        return textwrap.fill(
            text, min(width, 100), initial_indent=first, subsequent_indent=" " * len(first)
        )

    sections = [_demands(comparison)]
    if stages:
        for task, profile in zip(comparison.tasks, comparison.profiles("serial"), strict=True):
            sections.append(_stages(task.name, profile, _scratchpad(comparison), width, glyphs))
    sections += [
        _strategies(comparison),
        "\n".join(wrapped(text, f"{name:13}") for name, text in _verdict(comparison)),
        *(
            f"{number}. {question}\n{wrapped(text, '   ')}"
            for number, (question, text, _) in enumerate(answers(comparison), 1)
        ),
    ]
    return "\n\n".join([*sections, *map(str, comparison.findings or ())])


def values_note(comparisons: list[Comparison]) -> str:
    if comparisons[0].verified is None:
        return "not computed"
    if problems := [problem for each in comparisons for problem in each.problems]:
        return f"WRONG: {problems[0]}"
    alike = "the same" if all(each.identical for each in comparisons) else "the same up to rounding"
    checked = all(work.check for each in comparisons for work in each.works)
    return f"{alike} in every strategy" + ", and equal to numpy's" * checked


def _demands(comparison: Comparison) -> str:
    profiles = comparison.profiles("serial")
    resources = list(profiles[0].demand)
    tilings = comparison.tuning.trials["serial"].plan.tilings
    rows = [
        [
            task.name,
            tiling.name,
            format_time(profile.time),
            *(f"{profile.demand[resource] / profile.time:.0%}" for resource in resources),
            format_bytes(tiling.scratch_bytes),
        ]
        for task, tiling, profile in zip(comparison.tasks, tilings, profiles, strict=True)
    ]
    headings = ["task alone", "tiling", "time", *resources, _scratchpad(comparison)]
    return table(headings, rows, "<<".ljust(len(headings), ">"))


def _stages(name: str, profile: StageProfile, scratchpad: str, width: int, glyphs: str) -> str:
    lanes, tops = defaultdict[str, list[tuple[int, int]]](list), Counter[str]()
    for span in profile.spans:
        for resource in (span.resource, *[DDR] * bool(span.ddr_bytes)):
            lanes[f"{resource} {span.stage}"].append((span.start, span.end))
        tops[span.stage] = max(tops[span.stage], span.scratch_top)
    resources = sorted(profile.units)
    rows = [
        [
            stage,
            *(format_time(own[resource]) if own[resource] else "" for resource in resources),
            *(format_bytes(size) if size else "" for size in (own[DDR], tops[stage])),
        ]
        for stage, own in profile.stages().items()
    ]
    headings = [f"stages of {name}", *resources, "DDR", f"{scratchpad} reached"]
    chart = gantt([Lane(*lane) for lane in sorted(lanes.items())], 0, profile.time, width, glyphs)
    return f"{table(headings, rows, '<'.ljust(len(headings), '>'))}\n{chart}\n{legend(glyphs)}"


def _strategies(comparison: Comparison) -> str:
    names = [task.name for task in comparison.tasks]
    rows = [
        [
            strategy,
            format_time(each.time),
            *(format_time(each.latencies[name]) for name in names),
            f"{each.engine_overlap / each.time:.0%}",
            f"{each.task_overlap / each.time:.0%}",
            format_bytes(each.scratch_bytes),
            format_bytes(each.spill_bytes),
        ]
        for strategy, each in comparison.figures.items()
    ]
    above = ["", "", *names, "engines", "tasks", "peak", ""]
    below = [
        "strategy",
        "time",
        *["ends"] * len(names),
        "overlap",
        "overlap",
        _scratchpad(comparison),
        "spills",
    ]
    return table(above, [below, *rows], "<".ljust(len(above), ">"))


def _verdict(comparison: Comparison) -> list[tuple[str, str]]:
    (resource, bound), (low, high) = comparison.bound, comparison.forced_range
    against = f"against {comparison.baseline}, the best baseline"
    gain = f"{comparison.gain:.2f}x {against}"
    if comparison.tuning.declined:
        gain = (
            f"none: the scheduler declines. Forced, it is {comparison.forced_gain:.2f}x {against}"
        )
    if comparison.varied:
        gain += f"; {low:.2f}x to {high:.2f}x with the assumed figures halved and doubled"
    recovered = f"{format_time(round(bound))}, from {resource}; "
    recovered += f"fused goes {comparison.recovered:.0%} of the way there from serial"
    rows = [("gain", gain), ("lower bound", recovered)]
    rows += [("shortfall", text) for text in [explanation(comparison)] if text]
    for strategy in ("launch_wait", "forced"):
        figures = comparison.figures[strategy]
        tilings = ", ".join(f"{name} {tiling}" for name, tiling in figures.tilings.items())
        rows.append((strategy, f"{figures.how}; {tilings}"))
    rows.append(("values", values_note([comparison])))
    if comparison.findings is not None:
        rows.append(("findings", f"{len(comparison.findings) or 'none'}"))
    return rows


def _scratchpad(comparison: Comparison) -> str:
    return "VTCM" if "hvx" in comparison.tuning.bounds else "scratchpad"


def _profile_document(profile: StageProfile) -> dict[str, Any]:
    """Demand over time is in equal slices: busy shares, DDR bytes, and the VTCM that is reached."""
    step = -(-profile.time // _SLICES)
    series = {name: [0.0] * _SLICES for name in (*profile.units, "ddr_bytes", "vtcm_bytes")}
    for start, end, resource, _, ddr_bytes, top in profile.spans:
        for at in range(start // step, min(-(-end // step), _SLICES)):
            inside = min(end, (at + 1) * step) - max(start, at * step)
            series[resource][at] += inside / step / profile.units[resource]
            series["ddr_bytes"][at] += ddr_bytes * inside / max(end - start, 1)
            series["vtcm_bytes"][at] = max(series["vtcm_bytes"][at], top)
    return {
        "time_us": profile.time / US,
        "demand_us": {resource: time / US for resource, time in profile.demand.items()},
        "stages": {
            stage: {
                f"{r}_bytes" if r == DDR else f"{r}_us": v if r == DDR else v / US
                for r, v in own.items()
            }
            for stage, own in profile.stages().items()
        },
        "slice_us": step / US,
        "over_time": {
            name: [round(value, 4) for value in values] for name, values in series.items()
        },
    }
