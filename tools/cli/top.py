"""`accelemu top`: watch the machine that `accelemu serve` keeps up."""

import shutil
import sys
import time
from pathlib import Path

import click

from accelemu.tools.cli.options import json_option
from accelemu.tools.cli.output import echo_json
from accelemu.tools.clients.top import render, with_rates
from accelemu.tools.preload.client import status

_HOME_AND_CLEAR = "\x1b[H\x1b[J"


@click.command("top")
@click.option(
    "--socket",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="As given to `accelemu serve`.",
)
@click.option(
    "--interval",
    type=click.FloatRange(0.01, 86_400),
    default=1.0,
    show_default=True,
    metavar="SECONDS",
    help="Between samples.",
)
@click.option("--once", is_flag=True, help="Print one interval, as when stdout is no terminal.")
@json_option
def command(socket: Path | None, interval: float, once: bool, as_json: bool) -> None:
    """Show the clients, partitions and engines of a served machine, until Ctrl-C."""
    live = sys.stdout.isatty() and not (once or as_json)
    sample = status(socket)
    if live:
        _draw(render(with_rates(sample, None)))
    while True:
        time.sleep(interval)
        before, sample = sample, status(socket)
        document = with_rates(sample, before)
        if not live:
            break
        _draw(render(document))
    if as_json:
        echo_json(document)
    else:
        click.echo(render(document))


def _draw(text: str) -> None:
    width, height = shutil.get_terminal_size()
    lines = [line[:width] for line in text.splitlines()]
    if len(lines) >= height:
        lines[height - 2 :] = [f"({len(lines) - height + 2} more lines: see --once)"]
    click.echo(_HOME_AND_CLEAR + "\n".join(lines))
