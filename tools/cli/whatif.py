"""`accelemu run CAPTURE`: a trace's jobs through our scheduler, beside what happened."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from accelemu.tools.cli.output import echo_json
from accelemu.tools.cli.trace.output import refuse_to_overwrite
from accelemu.tools.text import printable, table
from accelemu.tools.trace.export import record
from accelemu.tools.trace.reader import load_run
from accelemu.tools.trace.whatif.compare import what_if
from accelemu.tools.trace.whatif.plan import Plan, parse_settings
from accelemu.uapi.clock import US, format_time

_COLUMNS = ("recorded", "baseline", "what_if")
_MOST_ROWS = 12


def run_capture(
    path: Path, params: Mapping[str, object], trace: Path | None, seed: int, as_json: bool
) -> None:
    run = load_run(path)
    settings, plan = parse_settings(run, params), Plan(run)
    with contextlib.ExitStack() as stack:
        sinks = []
        if trace is not None:
            refuse_to_overwrite(path, trace, "--trace")
            header = {"seed": seed, "profiles": [], "replay": {"of": path.name, **params}}
            sinks.append(stack.enter_context(record(trace, header)))
        result = what_if(plan, settings, seed, sinks)
    if as_json:
        echo_json(result)
    else:
        click.echo(_text(result, params))


def _text(result: dict[str, Any], params: Mapping[str, object]) -> str:
    def row(label: str, *keys: str) -> tuple[str, ...]:
        values = []
        for column in _COLUMNS:
            value = result[column]
            for key in keys:
                value = value[key]
            values.append(value)
        change = f"{values[2] / values[1] - 1:+.1%}" if values[1] else ""
        return label, *(format_time(value * US) for value in values), change

    rows = [row("total time", "total_time_us")]
    rows += [row(f"latency, {key}", "latency_us", key) for key in ("mean", "p99")]
    clients = sorted(result["what_if"]["clients"].items(), key=lambda item: -item[1]["jobs"])
    for name, _ in clients[:_MOST_ROWS] if len(clients) > 1 else ():
        rows += [row(f"  {name}, {k}", "clients", name, "latency_us", k) for k in ("mean", "p99")]
    rings = [
        (name, *("{policy}, credit limit {credits}".format_map(ring[when]) for when in ring))
        for name, ring in result["rings"].items()
    ]
    jobs, asked = result["jobs"], " ".join(f"{key}={value}" for key, value in params.items())
    left_out = f" ({jobs['left_out']:,} not seen to run and end)" if jobs["left_out"] else ""
    notes = list(result["notes"])
    if max(len(clients), len(rings)) > _MOST_ROWS:
        notes.append("--json has every client and ring")
    if not params:
        notes.append("nothing was changed; try -p policy=fair, -p credits=1 or -p high=CLIENT")
    count = f"{jobs['replayed']:,} job{'s' * (jobs['replayed'] > 1)}"
    title = f"{result['capture']}: {count} replayed{left_out}"
    return "\n\n".join(
        [
            printable(f"{title}, what if {asked}" if asked else title),
            table(("ring", "recorded", "what if"), rings[:_MOST_ROWS]),
            table(("", "recorded", "replayed", "what if", "change"), rows, "<>>>>"),
            "\n".join(
                ["`replayed` changes nothing, and `change` is measured from it."]
                + [f"note: {printable(note)}" for note in notes]
            ),
        ]
    )
