"""`accelemu xclbin`: an XDNA program as the two files that a host program gives to XRT."""

import contextlib
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import click
import trio

from accelemu.firmware.profile import Value
from accelemu.firmware.sim import VirtualClock
from accelemu.tools.cli import completers, options
from accelemu.tools.cli.output import echo_json
from accelemu.tools.clients.xclbin import KERNEL, write_xclbin
from accelemu.tools.machine import Machine, load_profiles, open_machine
from accelemu.tools.run.parameters import bind_parameters, require_positive
from accelemu.tools.run.script import load_script, script_traceback
from accelemu.tools.text import table
from accelemu.tools.workloads.matmul import parse_tile
from accelemu.uapi.cmd.tiles import NUMPY_TYPES
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import replace_file
from accelemu.umd.xdna import Program, compile_matmul


@click.command("xclbin")
@click.argument(
    "source",
    metavar="matmul|SCRIPT.py",
    shell_complete=completers.one_of(lambda: ["matmul"], or_file=True),
)
@options.parameters_option("For matmul: m, k, n, dtype, out, tile and columns.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="FILE.xclbin",
    help="The control code goes beside it, in FILE.bin.  [default: the source's name]",
)
@click.option(
    "--device",
    default="xdna-npu4",
    show_default=True,
    metavar="NAME|FILE.toml",
    shell_complete=completers.devices,
    help="The XDNA profile to compile for.",
)
@options.set_option
@options.json_option
def command(
    source: str,
    parameters: dict[str, str],
    output: Path | None,
    device: str,
    overrides: dict[str, Value],
    as_json: bool,
) -> None:
    """Package a matmul, or the Program that a script's `async def main(machine)` returns."""
    output = output or Path(f"{Path(source).stem}.xclbin")
    if output.suffix != ".xclbin":
        raise InputError(f"-o {output}: the name must end in .xclbin")
    [profile] = load_profiles([device], overrides)
    if profile.family != "xdna":
        raise InputError(f"--device {device}: an xclbin is for an XDNA device")

    async def build(main: Callable[..., Awaitable[object]]) -> object:
        arguments = bind_parameters(main, parameters, source)
        async with open_machine(profile) as machine:
            return await main(machine, **arguments)

    if source == "matmul":
        program = trio.run(build, _matmul, clock=VirtualClock())
    elif source.endswith(".py"):
        try:
            with contextlib.redirect_stdout(sys.stderr), load_script(Path(source)) as main:
                program = trio.run(build, main, clock=VirtualClock())
        except InputError:
            raise
        except Exception as error:
            click.echo(script_traceback(Path(source), error), err=True, nl=False)
            raise SystemExit(1) from None
    else:
        raise InputError(f"{source}: expected matmul, or a script whose name ends in .py")
    if not isinstance(program, Program) or not program.columns:
        raise InputError(f"{source}: `main` must return an XDNA Program that has its `columns`")

    control = output.with_suffix(".bin")
    with replace_file(output) as container, replace_file(control) as code:
        container.write(write_xclbin(program.overlay, program.columns, len(program.tensors)))
        code.write(program.control + bytes(-len(program.control) % 4))
    _report(program, output, control, as_json)


async def _matmul(
    machine: Machine,
    *,
    m: int = 512,
    k: int = 512,
    n: int = 512,
    dtype: str = "int8",
    out: str | None = None,
    tile: str | None = None,
    columns: int | None = None,
) -> Program:
    require_positive(m=m, k=k, n=n, columns=columns)
    target = (await machine.open_device()).target(columns)
    sizes: Any = parse_tile(tile)
    kernel = compile_matmul(target, m, k, n, dtype, out, sizes, avoid_padding=True)
    if kernel.padded != kernel.shape:
        padded = "m={}, k={}, n={}".format(*kernel.padded)
        click.echo(f"note: the host must pad the matrices with zeros, to {padded}", err=True)
    return kernel.program


def _report(program: Program, xclbin: Path, control: Path, as_json: bool) -> None:
    buffers: list[dict[str, Any]] = [
        {
            "name": tensor.name,
            "shape": tensor.matrix.shape,
            "dtype": NUMPY_TYPES[tensor.matrix.dtype].name,
            "order": "column-major" if tensor.matrix.column_major else "row-major",
            "bytes": tensor.matrix.size,
        }
        for tensor in program.tensors
    ]
    if as_json:
        files = {"xclbin": str(xclbin), "control": str(control)}
        echo_json(files | {"kernel": KERNEL, "columns": program.columns, "buffers": buffers})
        return
    names = "".join(f", {tensor.name}" for tensor in program.tensors)
    click.echo(f"{xclbin}: {KERNEL}(3, instr, ninstr{names}) on {program.columns} columns")
    click.echo(f"{control}: the control code, for instr\n")
    rows = [(each | {"shape": "{} x {}".format(*each["shape"])}).values() for each in buffers]
    click.echo(
        table(("buffer", "shape", "dtype", "order", "bytes"), list(map(list, rows)), "<<<<>")
    )
