"""`accelemu devices`: the profiles, and each one's figures with how well they are known."""

import json
from collections import Counter

import click

from accelemu.firmware.profile import STATUSES, Profile, Value, builtin_profiles
from accelemu.tools.cli import completers
from accelemu.tools.cli.options import json_option, set_option
from accelemu.tools.cli.output import echo_json
from accelemu.tools.machine import load_profiles
from accelemu.tools.text import table
from accelemu.uapi.errors import InputError


@click.command("devices")
@click.argument(
    "name", required=False, metavar="[NAME|FILE.toml]", shell_complete=completers.devices
)
@click.option("--toml", "as_toml", is_flag=True, help="Print the profile as a file to edit.")
@set_option
@json_option
def command(name: str | None, as_toml: bool, overrides: dict[str, Value], as_json: bool) -> None:
    """List the built-in device profiles, or show every figure of one."""
    if name is None:
        if as_toml or overrides:
            raise InputError("--toml and --set need the NAME of a profile")
        _list(load_profiles(builtin_profiles()), as_json)
        return
    [profile] = load_profiles([name], overrides)
    if as_json:
        echo_json(profile.as_dict())
    elif as_toml:
        click.echo(profile.as_toml(), nl=False)
    else:
        rows = [
            (key, json.dumps(f.value), f.status, f.source) for key, f in profile.figures.items()
        ]
        counts = Counter(figure.status for figure in profile.figures.values())
        tally = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
        figures = table(("figure", "value", "status", "source"), rows, "<>")
        click.echo(f"{profile.name}: {profile.description}\n\n{figures}\n\n{tally}")


def _list(profiles: list[Profile], as_json: bool) -> None:
    columns = ("name", "family", "description")
    rows = [[getattr(profile, column) for column in columns] for profile in profiles]
    if as_json:
        echo_json({"devices": [dict(zip(columns, row, strict=True)) for row in rows]})
    else:
        click.echo(table(columns, rows))
