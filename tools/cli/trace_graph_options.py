"""The options with which `trace lint` and `trace apart` choose one run of a graph."""

import click

graph_option = click.option("--graph", metavar="NAME", help="Only the runs of this graph.")
run_option = click.option(
    "--run", "number", type=click.IntRange(1), metavar="N", help="Which run.  [default: the last]"
)
