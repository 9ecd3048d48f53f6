"""What a half-typed word can become: each function here is a parameter's `shell_complete`.

Pressing Tab must change nothing, so none of them runs a user's file or downloads anything.
"""

import ast
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import click
from click.shell_completion import CompletionItem

from accelemu.firmware.profile import DEFAULT_DEVICE, builtin_profiles, load_profile
from accelemu.tools.workloads import load_workload, workload_names
from accelemu.uapi.errors import InputError

Items: TypeAlias = "list[CompletionItem]"
Completer: TypeAlias = Callable[[click.Context, click.Parameter, str], Items]


def files(_: click.Context, __: click.Parameter, word: str) -> Items:
    return [CompletionItem(word, type="file")]


def one_of(names: Callable[[], Iterable[str]], *, or_file: bool = False) -> Completer:
    """One of some names, or the next of a list of them with commas."""

    def complete(ctx: click.Context, param: click.Parameter, word: str) -> Items:
        head = word[: word.rfind(",") + 1]
        # Before its first letter, a folder's files would only bury the names.
        paths = files(ctx, param, word) if or_file and word and not head else []
        return _matching(word, (head + name for name in names())) + paths

    return complete


def keyed(kinds: Callable[[], Mapping[str, Iterable[str]]]) -> Completer:
    """`KIND:KEY=VALUE,...` or a file, given the keys of each kind."""

    def complete(ctx: click.Context, param: click.Parameter, word: str) -> Items:
        kind, colon, pairs = word.partition(":")
        if not colon:
            return one_of(kinds, or_file=True)(ctx, param, word)
        head = f"{kind}:{pairs[: pairs.rfind(',') + 1]}"
        given = {pair.partition("=")[0] for pair in pairs.split(",")[:-1]}
        keys = (key for key in kinds().get(kind, ()) if key not in given)
        return _matching(word, (f"{head}{key}=" for key in keys))

    return complete


def _fault_keys() -> dict[str, list[str]]:
    from accelemu.tools.faults import KINDS, keys_of_kind

    return {kind: keys_of_kind(kind) for kind in KINDS}


def _policy_names() -> Iterable[str]:
    from accelemu.kmd.sched.policies import POLICIES

    return POLICIES


devices = one_of(builtin_profiles, or_file=True)
targets = one_of(workload_names, or_file=True)
policies = one_of(_policy_names, or_file=True)
faults = keyed(_fault_keys)


def figures(ctx: click.Context, _: click.Parameter, word: str) -> Items:
    """The keys of the profiles that the line has named so far."""
    from accelemu.tools.machine import load_profiles

    named = ctx.params.get("devices") or [ctx.params.get("device") or _argument(ctx)]
    keys: dict[str, None] = {}
    for name in ",".join(filter(None, named)).split(","):
        try:
            profile = load_profile(name)
            if not profile.family.endswith(".py"):
                [profile] = load_profiles([profile])  # With the figures that have defaults.
        except InputError:
            continue
        keys |= dict.fromkeys(profile.figures)
    return _keys(word, keys or load_profiles([DEFAULT_DEVICE])[0].figures)


def parameters(ctx: click.Context, _: click.Parameter, word: str) -> Items:
    """The `-p` keys of the workload or the script."""
    from accelemu.tools.run.parameters import parameters_of

    target = _argument(ctx)
    if target in workload_names():
        return _keys(word, parameters_of(load_workload(target).run))
    return _keys(word, _parameters_of_main(Path(target)) if target.lower().endswith(".py") else ())


def arrays(kind: str) -> Completer:
    """`NAME=FILE`, with the names among a workload's `INPUTS` or `OUTPUTS`."""

    def complete(ctx: click.Context, param: click.Parameter, word: str) -> Items:
        if "=" in word:
            return files(ctx, param, word)
        target = _argument(ctx)
        workload = load_workload(target) if target in workload_names() else None
        return _keys(word, getattr(workload, kind, ()))

    return complete


def _argument(ctx: click.Context) -> str:
    """The command's first. click leaves it unparsed while an option still lacks its value."""
    first = next((p for p in ctx.command.params if isinstance(p, click.Argument)), None)
    parsed = first and first.name and ctx.params.get(first.name)
    return parsed if isinstance(parsed, str) and parsed else next(iter(ctx.args), "")


def _parameters_of_main(script: Path) -> list[str]:
    try:
        statements = ast.parse(script.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return []
    return [
        parameter.arg
        for each in statements
        if isinstance(each, ast.AsyncFunctionDef) and each.name == "main"
        for parameter in (*each.args.posonlyargs, *each.args.args, *each.args.kwonlyargs)[1:]
    ]


def _keys(word: str, keys: Iterable[str]) -> Items:
    return _matching(word, (f"{key}=" for key in keys))


def _matching(word: str, choices: Iterable[str]) -> Items:
    return [CompletionItem(choice) for choice in choices if choice.startswith(word)]
