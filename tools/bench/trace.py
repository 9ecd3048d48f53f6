"""The cost of recording a trace, and of summarising a long one."""

import functools
import json
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import numpy as np
import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.bench.harness import Result, benchmark, cpu_seconds, peak_mib
from accelemu.tools.machine import Machine, open_machine
from accelemu.tools.trace import summary_text
from accelemu.tools.trace.reader import load_run
from accelemu.tools.trace.selection import select
from accelemu.tools.trace.summary import summarise
from accelemu.umd import CommandBuilder
from accelemu.umd.native.device import NativeDevice

Program = Callable[[Machine], Awaitable[None]]

_EVENTS = 1_000_000
_TIMES = ("t", "start", "queued", "requested")
_NUMBERS = ("job", "entry", "point", "seqno", "dep_seqno", "hw_seqno", "member_seqno")


async def _matmul(machine: Machine) -> None:
    """In small tiles, so that its time goes on commands, each of which is an event."""
    matrix = np.zeros((512, 512), np.float16)
    await (await machine.open_device()).matmul(matrix, matrix, tile=(32, 128, 64))


async def _large_matmul(machine: Machine) -> None:
    matrix = np.zeros((1024, 1024), np.int8)
    await (await machine.open_device()).matmul(matrix, matrix)


async def _small_jobs(machine: Machine) -> None:
    """Two streams, in which each job waits for one of the other's."""
    device, commands = await machine.open_device(), CommandBuilder()
    assert isinstance(device, NativeDevice)
    commands.delay(20e-6)
    streams = [await device.stream(), await device.stream()]
    event = await streams[0].launch(commands)
    for index in range(1, 400):
        event = await streams[index % 2].launch(commands, wait=[event])
    await event.wait()


def _record(program: Program, trace: Path | None, device: str = "hexagon-v79") -> None:
    async def main() -> None:
        async with open_machine(device, trace=trace, timing_only=True) as machine:
            await program(machine)

    trio.run(main, clock=VirtualClock())


@benchmark
def trace_recording() -> Iterator[Result]:
    """How much recording slows a timing-only matmul."""
    for device, program in (("hexagon-v79", _matmul), ("xdna-npu4", _large_matmul)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run.jsonl")
            runs = [functools.partial(_record, program, trace, device) for trace in (None, path)]
            pairs = [[cpu_seconds(run, 1) for run in runs] for _ in range(5)]
            events = path.read_bytes().count(b"\n") - 1
        plain, traced = map(min, zip(*pairs, strict=True))
        detail = f"{traced * 1e3:.0f} ms / {plain * 1e3:.0f} ms, {events:,} events"
        what = f"timing-only matmul on {device}, traced against not"
        yield Result(what, traced / plain, 1.5, "x", detail)


@benchmark
def trace_summary() -> Iterator[Result]:
    """`trace summary` of a million events: of engine commands, and of jobs and fences."""
    with tempfile.TemporaryDirectory() as folder:
        sample, short, long = (Path(folder, f"{name}.jsonl") for name in "abc")
        for what, program in (("commands", _matmul), ("jobs", _small_jobs)):
            _record(program, sample)
            few, many = _repeat(sample, short, _EVENTS // 8), _repeat(sample, long, _EVENTS)
            parse = cpu_seconds(lambda: _parse(long), 2)
            small, large = (
                cpu_seconds(lambda: _summary(short)),
                cpu_seconds(lambda: _summary(long), 1),
            )
            detail = f"{large:.1f} s / {parse:.1f} s"
            name = f"summary of 1M events of {what}"
            yield Result(f"{name}, against json.loads", large / parse, 4, "x", detail)
            growth = (large / many) / (small / few)
            yield Result(f"{name}: time per event, against 125k", growth, 1.5, "x")
    yield Result("summary of 1M events: peak memory", peak_mib(), 1024, "MiB")


def _summary(path: Path) -> None:
    summary = summarise(select(load_run(path)))
    if summary["jobs"]["incomplete"] or not summary["trace"]["whole"]:
        raise AssertionError(f"the long trace was misread: {summary['trace']}")
    summary_text.render(summary)


def _parse(path: Path) -> None:
    with path.open() as lines:
        for line in lines:
            json.loads(line)


def _repeat(sample: Path, out: Path, at_least: int) -> int:
    """Write the run in `sample` again and again, each time later and with higher numbers."""
    header, *lines, end = sample.read_text().splitlines()
    records = [json.loads(line) for line in lines]
    steps = dict.fromkeys(_TIMES, records[-1]["t"]) | dict.fromkeys(_NUMBERS, len(records))
    moving = [[key for key in record if key in steps] for record in records]
    copies = -(-at_least // len(records))
    with out.open("w") as file:
        print(header, file=file)
        for _ in range(copies):
            for record, keys in zip(records, moving, strict=True):
                print(json.dumps(record, separators=(",", ":")), file=file)
                for key in keys:
                    record[key] += steps[key]
        print(end, file=file)
    return copies * len(records)
