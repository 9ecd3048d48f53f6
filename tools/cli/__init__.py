"""The `accelemu` command.

Each subcommand is a module of this package that defines `command`, and is imported only when it is
used: `accelemu --help` must not wait for numpy, Trio or the headers.
"""

import importlib
import os

import click

BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

COMMANDS = {
    "devices": "List the device profiles, or show one.",
    "run": "Run a workload or a script on an emulated device.",
    "compile": "Show what the tile compiler makes of a kernel, and what each pass buys.",
    "fuse": "Measure whether independent tasks gain from being scheduled together.",
    "trace": "Say where the time of a recorded run went, ours or a real kernel's.",
    "exec": "Run an unmodified Linux program on an emulated machine.",
    "serve": "Keep a machine up for several programs at once.",
    "top": "Watch the clients, partitions and engines of a served machine.",
    "xclbin": "Package an XDNA program for XRT.",
    "explore": "Search schedules and faults for a run of a script that fails.",
    "sweep": "Run a workload over a grid of figures, parameters, policies and seeds.",
    "calibrate": "Compare the model's times with measured ones, or fit a profile to yours.",
    "conform": "Hold a driver to Linux's behaviour.",
    "bench": "Measure the emulator's own speed and memory against its targets.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        from accelemu.uapi.errors import InputError

        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"accelemu: {error}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="accelemu")
def cli() -> None:
    """An NPU with its whole Linux driver stack, emulated in virtual time.

    Exit status: 0 fine; 1 the run or check found a fault; 2 bad usage or input.
    """


def main() -> None:
    # On tile-sized products BLAS threads only spin, and make a run several times slower.
    for variable in BLAS_THREADS:
        os.environ.setdefault(variable, "1")
    cli(prog_name="accelemu")
