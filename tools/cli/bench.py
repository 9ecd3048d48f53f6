"""`accelemu bench`: the emulator's own speed and memory, against its targets."""

import attrs
import click

from accelemu.tools.bench.harness import Result, Skipped, find_benchmarks, run_isolated
from accelemu.tools.cli import completers
from accelemu.tools.cli.options import json_option
from accelemu.tools.cli.output import echo_json
from accelemu.tools.text import progress, table
from accelemu.uapi.errors import InputError, did_you_mean


@click.command("bench")
@click.argument("names", nargs=-1, shell_complete=completers.one_of(find_benchmarks))
@click.option("--list", "list_only", is_flag=True, help="Name the benchmarks and run none.")
@json_option
def command(names: tuple[str, ...], list_only: bool, as_json: bool) -> None:
    """Measure the emulator's own speed and memory: all benchmarks, or those in NAMES.

    Exits with 1 if a target is missed.
    """
    benchmarks = find_benchmarks()
    for name in names:
        if name not in benchmarks:
            raise InputError(f"unknown benchmark '{name}'; {did_you_mean(name, benchmarks)}")
    chosen = names or tuple(benchmarks)
    if list_only:
        about = {name: (benchmarks[name].__doc__ or "").partition("\n")[0] for name in chosen}
        echo_json(about) if as_json else click.echo(table((), list(about.items())))
        return
    results: list[tuple[str, Result]] = []
    skipped = {}
    for name in progress(chosen, "bench"):
        try:
            results += [(name, result) for result in run_isolated(benchmarks[name])]
        except Skipped as reason:
            skipped[name] = str(reason)
    if as_json:
        records = [{"benchmark": name, **attrs.asdict(r), "met": r.met} for name, r in results]
        echo_json({"results": records, "skipped": skipped})
    else:
        rows = [
            (r.what, _number(r.value), _number(r.limit), r.unit, _verdict(r.met), r.detail)
            for _, r in results
        ]
        if rows:
            click.echo(table(("", "measured", "at most", "", "", ""), rows, "<>>"))
        for name, why in skipped.items():
            click.echo(f"{name} was skipped: {why}")
    if not all(result.met for _, result in results):
        raise SystemExit(1)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _verdict(met: bool) -> str:
    return "ok" if met else "MISSED"
