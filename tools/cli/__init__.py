"""The `accelemu` command.

Each subcommand is a module of this package that defines `command`, and is imported only when it is
used: `accelemu --help` must not wait for numpy, Trio or the headers.
"""

import errno
import importlib
import os

import click
from click.shell_completion import CompletionItem

from accelemu.tools.cli.output import leave_if_unread, note

BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

SECTIONS = {
    "Start here": {
        "run": "Run a workload, a script or a model on an emulated device.",
        "trace": "Say where a run's time went, ours or a real kernel's.",
        "devices": "List the device profiles, or show one.",
    },
    "Study performance": {
        "compile": "Show what the tile compiler makes of a kernel, pass by pass.",
        "fuse": "Measure whether independent tasks gain from running together.",
        "sweep": "Run a workload over a grid of figures, parameters and seeds.",
        "calibrate": "Compare the model's times with measured ones, or fit a profile.",
    },
    "Find bugs": {
        "explore": "Search schedules and faults for a run of a script that fails.",
        "conform": "Hold a driver to Linux's behaviour.",
    },
    "Run real programs": {
        "exec": "Run an unmodified Linux program on an emulated machine.",
        "serve": "Keep a machine up for several programs at once.",
        "top": "Watch the clients, partitions and engines of a served machine.",
        "xclbin": "Package an XDNA program for XRT.",
    },
    "This tool": {
        "bench": "Measure the emulator's own speed and memory.",
        "completion": "Set up Tab completion in bash, zsh or fish.",
    },
}
COMMANDS = {name: about for section in SECTIONS.values() for name, about in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from accelemu.uapi.errors import InputError, did_you_mean

            raise InputError(f"unknown command '{args[0]}'; {did_you_mean(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), about) for name, about in commands.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        names = [name for name in COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name]) for name in names), *options]

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)
        except BaseExceptionGroup as group:  # Ctrl-C that strikes in a nursery's task.
            if not group.subgroup(KeyboardInterrupt):
                raise
            ctx.exit(130)
        except BrokenPipeError:
            leave_if_unread()
            raise
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            note(f"cannot write: {error.strerror}")
            ctx.exit(2)
        except ValueError as error:
            from accelemu.uapi.errors import InputError  # Its package loads the headers.

            if not isinstance(error, InputError):
                raise
            note(error)
            ctx.exit(2)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 fine; 1 the run or check found a fault; 2 bad usage or input.",
)
@click.version_option(package_name="accelemu")
def cli() -> None:
    """An NPU with its whole Linux driver stack, emulated in virtual time.

    \b
    Try this first; every command has a --help of its own:
      accelemu run overlap --trace run.jsonl
      accelemu trace summary run.jsonl
    """


def main() -> None:
    # On tile-sized products BLAS threads only spin, and make a run several times slower.
    for variable in BLAS_THREADS:
        os.environ.setdefault(variable, "1")
    cli(prog_name="accelemu")
