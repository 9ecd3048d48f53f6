"""`accelemu completion`: a shell's completion script, and the answers that the script asks for.

click works out which parameter a word belongs to, and `completers.py` what the word can be. The
scripts are our own, because click's cut `KEY=VALUE` in three under bash and put a space after
`KEY=`.
"""

import os
from pathlib import Path

import click
from click.shell_completion import ShellComplete, split_arg_string

_SCRIPTS = Path(__file__).parent / "assets"


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]), required=False)
@click.option("--line", hidden=True, help="The command line, as far as the cursor.")
@click.option("--tail", hidden=True, help="The part of the last word that the shell replaces.")
@click.pass_context
def command(ctx: click.Context, shell: str | None, line: str | None, tail: str | None) -> None:
    """Print the script that makes Tab complete commands, devices, workloads, keys and files.

    \b
    In ~/.bashrc:                   eval "$(accelemu completion bash)"
    In ~/.zshrc, after compinit:    eval "$(accelemu completion zsh)"
    In ~/.config/fish/config.fish:  accelemu completion fish | source
    """
    if line is not None:
        click.echo("\n".join(_answer(ctx.find_root().command, line, tail)))
    elif shell is None:
        raise click.UsageError("name your shell: bash, zsh or fish")
    else:
        click.echo((_SCRIPTS / f"accelemu.{shell}").read_text("utf-8"), nl=False)


def _answer(root: click.Command, line: str, tail: str | None) -> list[str]:
    """`files` if the shell should offer those too, or else `words`; then each `WORD<tab>HELP`."""
    # The cursor is marked, so that a word that has not been begun is still a word.
    *before, word = split_arg_string(f"{line}^")
    word = word.removesuffix("^")
    items = ShellComplete(root, {}, "accelemu", "").get_completions(
        list(map(os.path.expanduser, before[1:])), word
    )
    flag, equals, _ = word.partition("=")
    joined = flag + equals if word.startswith("-") and equals else ""  # click leaves out `--flag=`.
    kept = 0 if tail is None else len(word.removesuffix(tail))
    offers = [
        "\t".join(filter(None, [(joined + item.value)[kept:], item.help]))
        for item in items
        if item.type == "plain"
    ]
    return ["files" if len(offers) < len(items) else "words", *offers]
