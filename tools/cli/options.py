"""Options that mean the same in every subcommand, and the parsing of their values."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from accelemu.firmware.profile import DEFAULT_DEVICE, Value, parse_value
from accelemu.tools.cli import completers
from accelemu.uapi.errors import InputError


def devices_option(help_: str, metavar: str = "NAME|FILE.toml") -> Callable[[Any], Any]:
    return click.option(
        "--device",
        "devices",
        multiple=True,
        metavar=metavar,
        shell_complete=completers.devices,
        help=help_,
    )


device_option = devices_option(
    f"A profile to boot; repeat for several devices.  [default: {DEFAULT_DEVICE}]"
)
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda _, __, items: parse_values("--set", items),
    shell_complete=completers.figures,
    help="Override a figure of the profile; `accelemu devices NAME` lists them.",
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    metavar="N",
    help="Decides generated inputs and the order of simultaneous events.",
)
fault_option = click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="KIND[:KEY=VALUE,...]|FILE.toml",
    help="Inject a fault, such as hang:nth=3; repeat for several. `--fault help` lists the kinds.",
    callback=lambda ctx, _, faults: _list_faults(ctx) if "help" in faults else faults,
    shell_complete=completers.faults,
)
trace_option = click.option(
    "--trace", type=click.Path(path_type=Path), metavar="FILE", help="Record a trace."
)
check_option = click.option(
    "--check", is_flag=True, help="Report races and other misuse, whatever the timing."
)
timing_only_option = click.option(
    "--timing-only", is_flag=True, help="Skip the arithmetic; the times are the same."
)
jobs_option = click.option(
    "--jobs", "-j", type=click.IntRange(1), metavar="N", help="Processes.  [default: all cores]"
)
cluster_option = click.option(
    "--cluster", metavar="ADDRESS", help="Run on the Dask cluster of this scheduler."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def parameters_option(help_: str, metavar: str = "KEY=VALUE") -> Callable[[Any], Any]:
    return pairs_option("-p", "parameters", metavar, help_, completers.parameters)


def arrays_option(flag: str, name: str, help_: str) -> Callable[[Any], Any]:
    return pairs_option(flag, name, "NAME=FILE.npy", help_, completers.arrays(name.upper()))


def pairs_option(
    flag: str, name: str, metavar: str, help_: str, completer: completers.Completer
) -> Callable[[Any], Any]:
    def parse(_: click.Context, __: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
        return parse_pairs(flag, items)

    return click.option(
        flag,
        name,
        multiple=True,
        metavar=metavar,
        callback=parse,
        shell_complete=completer,
        help=help_,
    )


def parse_pairs(option: str, items: Iterable[str]) -> dict[str, str]:
    """`KEY=VALUE` items as a dict. A key that is given twice is refused."""
    pairs: dict[str, str] = {}
    for item in items:
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (key and equals and value):
            raise InputError(f"{option} {item}: expected KEY=VALUE")
        if key in pairs:
            raise InputError(f"{option} {item}: '{key}' is given twice")
        pairs[key] = value
    return pairs


def parse_values(option: str, items: Iterable[str]) -> dict[str, Value]:
    """As `parse_pairs`, with each value that reads as a number or a truth value made one."""
    return {key: parse_value(text) for key, text in parse_pairs(option, items).items()}


def _list_faults(ctx: click.Context) -> None:
    from accelemu.tools.faults import KINDS

    if ctx.resilient_parsing:  # The line is only being completed.
        return
    click.echo("Each takes at, nth, times and chance, and:")
    for name, kind in KINDS.items():
        click.echo(f"  {name:20} {', '.join(kind.keys.split())}".rstrip())
    ctx.exit()
