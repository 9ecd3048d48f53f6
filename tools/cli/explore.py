"""`accelemu explore`: many seeds of a script, and the shortest way to make it fail again."""

import collections
import contextlib
import textwrap
from pathlib import Path
from typing import Any

import attrs
import click

from accelemu.firmware.profile import Value
from accelemu.tools.cli import completers, options
from accelemu.tools.cli.output import echo_json
from accelemu.tools.explore.draw import Space
from accelemu.tools.explore.search import search, shrink
from accelemu.tools.explore.trial import DIED, OUT_OF_TIME, Trial, Verdict, run_trial
from accelemu.tools.faults import KINDS, parse_faults
from accelemu.tools.machine import load_profiles
from accelemu.tools.run.experiment import Experiment
from accelemu.tools.run.script import sources_of
from accelemu.tools.text import progress
from accelemu.uapi.errors import InputError, did_you_mean


@attrs.define
class _Tally:
    ran: int = 0
    struck: collections.Counter[str] = attrs.Factory(collections.Counter)
    counts: collections.Counter[str] = attrs.Factory(collections.Counter)
    first: dict[str, Verdict] = attrs.Factory(dict)
    """Of each way to fail."""

    def add(self, verdict: Verdict) -> None:
        self.ran += 1
        self.struck.update(text.partition(":")[0] for text in verdict.struck)
        if verdict.signature:
            self.counts[verdict.signature] += 1
            self.first.setdefault(verdict.signature, verdict)


@click.command("explore")
@click.argument("target", metavar="SCRIPT.py|WORKLOAD", shell_complete=completers.targets)
@click.option(
    "--seeds",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    metavar="N",
    help="How many to run.",
)
@click.option("--faults", "with_faults", is_flag=True, help="Inject faults as well.")
@click.option(
    "--kinds",
    metavar="KIND,...",
    shell_complete=completers.one_of(lambda: _fault_kinds(None, with_faults=True)),
    help="Inject faults, of these kinds only.",
)
@click.option("--keep-going", is_flag=True, help="Run every seed, and report each way to fail.")
@options.jobs_option
@options.cluster_option
@click.option(
    "--time-limit",
    type=click.FloatRange(0.01, 1e6),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="Of CPU time, for one seed.",
)
@options.parameters_option("A parameter of the script's main.")
@options.timing_only_option
@options.check_option
@options.fault_option
@options.device_option
@options.set_option
@options.seed_option
@options.json_option
def command(
    target: str,
    seeds: int,
    with_faults: bool,
    kinds: str | None,
    keep_going: bool,
    jobs: int | None,
    cluster: str | None,
    time_limit: float,
    parameters: dict[str, str],
    timing_only: bool,
    check: bool,
    faults: tuple[str, ...],
    devices: tuple[str, ...],
    overrides: dict[str, Value],
    seed: int,
    as_json: bool,
) -> None:
    """Run a script under many legal schedules, and faults if asked, until it fails.

    It fails if it raises, hangs, returns False or has a finding. The failure is shrunk to the
    fewest perturbations, and printed with the command that replays it. --seed is the first seed,
    which runs undisturbed. A --fault is present in every run.
    """
    words = [word for device in devices for word in ("--device", device)]
    for flag, pairs in (("-p", parameters), ("--set", overrides)):
        words += [word for key, value in pairs.items() for word in (flag, _pair(key, value))]
    words += ["--check"] * check + ["--timing-only"] * timing_only
    profiles = tuple(load_profiles(devices, overrides))
    subject = Experiment(
        target,
        profiles,
        parameters,
        timing_only=timing_only,
        check=check,
        faults=tuple(fault.text for fault in parse_faults(faults)),
        sources=sources_of([target]),
        time_limit=time_limit,
    )
    wanted = _fault_kinds(kinds, with_faults)
    tally = _Tally()
    tally.add(plain := run_trial(subject, Trial(seed), first=True))
    if keep_going or not plain.signature:
        for kind in wanted if kinds else ():
            if kind not in plain.occasions:
                raise InputError(f"--kinds: {kind} cannot happen on these devices")
        space = Space(plain.occasions, plain.duration, wanted)
        rest = range(seed + 1, seed + seeds)
        with contextlib.closing(search(subject, space, rest, jobs, cluster)) as verdicts:
            for verdict in progress(verdicts, "seeds", len(rest)):
                tally.add(verdict)
                if verdict.signature and not keep_going:
                    break
    failures = [_report(subject, words, first, tally) for first in tally.first.values()]
    document = {
        "script": target,
        "devices": [profile.name for profile in profiles],
        "seeds": tally.ran,
        "failed": tally.counts.total(),
        "perturbations": dict(sorted(tally.struck.items())),
        "failures": failures,
    }
    if as_json:
        echo_json(document)
    else:
        click.echo(_as_text(document))
    if failures:
        raise SystemExit(1)


def _report(subject: Experiment, words: list[str], first: Verdict, tally: _Tally) -> dict[str, Any]:
    smallest = first if first.signature in (OUT_OF_TIME, DIED) else shrink(subject, first)
    trace = f"{Path(subject.target).stem}-{first.trial.seed}.jsonl"
    return {
        "found_at_seed": first.trial.seed,
        "count": tally.counts[first.signature],
        "message": smallest.message,
        "drawn": len(first.trial.perturbations),
        "seed": smallest.trial.seed,
        "perturbations": list(smallest.trial.perturbations),
        "replay": smallest.trial.command(subject, words, trace),
    }


def _as_text(document: dict[str, Any]) -> str:
    struck = document["perturbations"]
    faults = sum(count for kind, count in struck.items() if not KINDS[kind].legal)
    parts = [
        f"{document['script']} on {', '.join(document['devices'])}: "
        f"{document['failed'] or 'none'} of {document['seeds']:,} seeds failed "
        f"({sum(struck.values()) - faults:,} delays and {faults:,} faults struck)"
    ]
    for failure in document["failures"]:
        others = f", and {failure['count'] - 1:,} more like it" * (failure["count"] > 1)
        needed = failure["perturbations"]
        cause = f"it needs {len(needed)} of its {failure['drawn']} perturbations:"
        message = textwrap.indent(failure["message"], "  ")
        parts += [
            f"seed {failure['found_at_seed']}{others}:\n{message}",
            "\n  ".join([cause, *needed]) if needed else "it needs no perturbation",
            f"replay it with:\n  {failure['replay']}",
        ]
    return "\n\n".join(parts)


def _fault_kinds(kinds: str | None, with_faults: bool) -> tuple[str, ...]:
    known = tuple(name for name, kind in KINDS.items() if not kind.legal)
    if kinds is None:
        return known if with_faults else ()
    wanted = tuple(kind.strip() for kind in kinds.split(","))
    for kind in wanted:
        if kind not in known:
            raise InputError(f"--kinds: '{kind}' is no fault; {did_you_mean(kind, known)}")
    return wanted


def _pair(key: str, value: Value) -> str:
    return f"{key}={str(value).lower() if isinstance(value, bool) else value}"
