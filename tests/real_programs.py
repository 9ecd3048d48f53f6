"""Compile C programs, and run the command line as a real process."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from accelemu.tools.preload import client
from accelemu.uapi.headers import INCLUDE_DIR

ROOT = Path(__file__).parent.parent
SCENARIOS = ROOT / "tests" / "tools" / "preload" / "scenarios.c"
DEVICES = ("--device", "gpu", "--device", "vgem", "--device", "xdna-npu4")

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def build(source, folder, *flags):
    program = folder / source.stem
    subprocess.run(
        ["cc", "-pthread", f"-I{INCLUDE_DIR}", *flags, "-o", program, source], check=True
    )
    return program


def command(*arguments):
    return [sys.executable, "-m", "accelemu.tools", *map(str, arguments)]


def accelemu(*arguments, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=170, **options
    )


class Served(NamedTuple):
    server: subprocess.Popen
    socket: Path
    environment: dict

    def run(self, *arguments):
        return subprocess.run(
            arguments, env=self.environment, capture_output=True, text=True, timeout=60
        )


@contextlib.contextmanager
def serve(folder, *arguments):
    socket = folder / "socket"
    with subprocess.Popen(
        command("serve", "--socket", socket, *arguments),
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(folder)},
    ) as server:
        try:
            assert server.stderr.readline().startswith("serving ")
            yield Served(server, socket, os.environ | client.environment(socket))
        finally:
            server.terminate()
