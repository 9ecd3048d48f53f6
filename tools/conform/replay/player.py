"""Plays a whole scenario file, on an emulated machine or on real nodes."""

import fnmatch
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import trio

from accelemu.firmware.profile import Value
from accelemu.firmware.sim import DeadlockError, VirtualClock
from accelemu.tools.conform.replay.interpreter import Interpreter
from accelemu.tools.linux import LinuxProcess
from accelemu.tools.machine import open_machine
from accelemu.uapi import Syscalls
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import read_text

RECORDINGS = Path(__file__).parent.parent / "recordings"

_ARROW = " -> "
_DEVICES = ("gpu", "vgem")


@attrs.define
class Line:
    number: int
    scenario: str
    text: str
    """A step without its arrow, or any other line whole."""
    recorded: str | None = None
    answer: str | None = None

    def __str__(self) -> str:
        return self.text if self.answer is None else f"{self.text}{_ARROW}{self.answer}"

    @property
    def differs(self) -> bool:
        return self.recorded is not None and self.recorded != self.answer


def replay_file(
    path: Path,
    patterns: Sequence[str] = (),
    *,
    devices: Sequence[str] = (),
    nodes: Sequence[str] = (),
    overrides: Mapping[str, Value] | None = None,
    seed: int = 0,
) -> list[Line]:
    """The lines of the scenarios that match, with answers. `-` is standard input.

    `devices`, or real `nodes`, stand for `sync` and then `vgem`.
    """
    if len(devices) > 2 or len(nodes) not in (0, 2):
        raise InputError("--replay takes one or two of --device, or two of --node: sync, then vgem")
    lines = _read(sys.stdin.read() if str(path) == "-" else read_text(path))
    if patterns:
        lines = [line for line in lines if _matches(line.scenario, patterns)]
        if not lines:
            raise InputError(f"{path}: no scenario matches {' or '.join(patterns)}")

    async def main() -> None:
        if nodes:
            await _play(path, lines, LinuxProcess(), nodes)
            return
        profiles = (*devices, *_DEVICES[len(devices) :])
        async with open_machine(*profiles, seed=seed, overrides=overrides) as machine:
            await _play(path, lines, machine.process("replay", privileged=True), machine.nodes)

    trio.run(main, clock=None if nodes else VirtualClock())
    return lines


def _read(text: str) -> list[Line]:
    lines, scenario = [], ""
    for number, line in enumerate(text.removesuffix("\n").split("\n") if text else [], 1):
        if line.startswith("scenario "):
            scenario = line.removeprefix("scenario ")
        if _is_step(line):
            step, arrow, recorded = line.partition(_ARROW)
            lines.append(Line(number, scenario, step, recorded if arrow else None))
        else:
            lines.append(Line(number, scenario, line))
    return lines


def _is_step(text: str) -> bool:
    return text.strip()[:1] not in ("", "#") and not text.startswith("scenario ")


def _matches(scenario: str, patterns: Sequence[str]) -> bool:
    return bool(scenario) and any(fnmatch.fnmatchcase(scenario, pattern) for pattern in patterns)


async def _play(path: Path, lines: list[Line], process: Syscalls, nodes: Sequence[str]) -> None:
    number = 0
    try:
        async with trio.open_nursery() as threads:
            interpreter = Interpreter(process, nodes[0], nodes[1], threads)
            for line in lines:
                number = line.number
                if line.text.startswith("scenario "):
                    await interpreter.end_scenario()
                elif _is_step(line.text):
                    line.answer = await interpreter.run(line.text.split())
            await interpreter.end_scenario()
    except ExceptionGroup as group:
        error = group.exceptions[0]
        if isinstance(error, DeadlockError):
            raise InputError(f"{path}:{number}: the step would never return: {error}") from None
        if isinstance(error, InputError):
            raise InputError(f"{path}:{number}: {error}") from None
        raise
