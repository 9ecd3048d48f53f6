"""`accelemu trace apart`: why two ops of a graph did not overlap."""

import itertools

import click

from accelemu.tools.cli.options import json_option
from accelemu.tools.cli.trace.options import all_option, file_argument, graph_option, run_option
from accelemu.tools.cli.trace.output import show
from accelemu.tools.trace.documents import Document, count, file_notes, lines, sections, short_table
from accelemu.tools.trace.graphs import GraphRun, choose_run
from accelemu.tools.trace.reader import open_trace
from accelemu.tools.trace.reasons import OVERLAPPED, verdicts
from accelemu.uapi.errors import InputError

_ROWS = 40


@click.command("apart")
@file_argument
@click.argument("names", nargs=-1, metavar="[A B]")
@graph_option
@run_option
@all_option
@json_option
def command(
    file: str,
    names: tuple[str, ...],
    graph: str | None,
    number: int | None,
    everything: bool,
    as_json: bool,
) -> None:
    """Why two nodes or ops of a graph did not overlap.

    A and B are names from `trace lint`, with or without --ops. With neither, it takes each node
    and the next.
    """
    if len(names) not in (0, 2) or len(set(names)) < len(names):
        raise InputError("give two different nodes or ops, or none")
    source, records = open_trace(file)
    run = choose_run(source, records, graph, number)
    nodes = names or dict.fromkeys(op.node for op in run.ops.values())
    pairs = [_pair(run, a, b) for a, b in itertools.pairwise(nodes)]
    found = {"file": file, "graph": run.name, "notes": source.notes, "pairs": pairs}
    show(found, _render, everything, as_json)


def _pair(run: GraphRun, a: str, b: str) -> Document:
    parts = [
        {"reason": reason.kind, "op_pairs": pairs, "evidence": reason.text}
        for reason, pairs in verdicts(run, a, b)
    ]
    if not parts:
        raise InputError(f"'{a}' and '{b}' are the same op")
    return {"a": a, "b": b, "reason": parts[0]["reason"], "parts": parts}


def _render(found: Document, everything: bool) -> str:
    notes, pairs = lines(file_notes(found)), found["pairs"]
    if len(pairs) != 1:
        rows = [[p["a"], p["b"], p["reason"], p["parts"][0]["evidence"]] for p in pairs]
        listed = short_table(
            ("node", "next", "reason", ""), rows, "", None if everything else _ROWS
        )
        return sections(notes, listed or f"{found['graph']} has fewer than two nodes")
    a, b, reason, parts = pairs[0].values()
    verdict = "overlapped" if reason == OVERLAPPED else f"did not overlap: {reason}"
    rows = [[count(p["op_pairs"], "pair"), p["reason"], p["evidence"]] for p in parts]
    several = sum(part["op_pairs"] for part in parts) > 1
    detail = short_table(("their ops", "reason", "for example"), rows, ">", None) if several else ""
    return sections(notes, lines([f"{a} and {b} {verdict}", parts[0]["evidence"]]), detail)
