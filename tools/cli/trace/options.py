"""The argument, the filters and the options that the `accelemu trace` subcommands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from accelemu.tools.cli import completers
from accelemu.tools.trace.selection import Filters, parse_time

file_argument = click.argument("file", metavar="FILE", shell_complete=completers.files)

all_option = click.option("--all", "everything", is_flag=True, help="Leave no rows out.")
graph_option = click.option("--graph", metavar="NAME", help="Only the runs of this graph.")
run_option = click.option(
    "--run", "number", type=click.IntRange(1), metavar="N", help="Which run.  [default: the last]"
)

_OPTIONS = (
    click.option("--from", "start", metavar="TIME", help="Leave out what is earlier, as in 250us."),
    click.option("--to", "end", metavar="TIME", help="Leave out what is later, as in 1.5ms."),
    click.option(
        "--client", "clients", multiple=True, metavar="ID|NAME", help="Only this client's jobs."
    ),
    click.option(
        "--context",
        "contexts",
        multiple=True,
        metavar="NAME|NUMBER",
        help="Only the jobs of this queue, or of this fence context.",
    ),
    click.option(
        "--engine",
        "engines",
        multiple=True,
        metavar="NAME",
        help="Only this engine, kind of engine or ring. Names may repeat, and may have * and ?.",
    ),
)


def filter_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the filters to a command, which gets them as one argument, `filters`."""

    @functools.wraps(function)
    def command(start: str | None, end: str | None, **rest: Any) -> None:
        filters = Filters(
            None if start is None else parse_time("--from", start),
            None if end is None else parse_time("--to", end),
            *(rest.pop(name) for name in ("clients", "contexts", "engines")),
        )
        function(filters=filters, **rest)

    for option in reversed(_OPTIONS):
        command = option(command)
    return command
