"""What the boundary to real processes costs, and whether they can leave anything behind it."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from accelemu.tools.bench.harness import Result, benchmark
from accelemu.tools.preload import client
from accelemu.tools.preload.library import compiler
from accelemu.uapi.errors import InputError
from accelemu.uapi.headers import INCLUDE_DIR

_CLIENTS = 32
_WARM_UP_ROUNDS, _ROUNDS = 3, 3
_SETTLE_S = 20


class _Rig(NamedTuple):
    server: int
    """Its pid."""
    address: Path
    program: Path
    environment: dict[str, str]


@contextlib.contextmanager
def _rig() -> Iterator[_Rig]:
    client.require_linux()
    with tempfile.TemporaryDirectory() as folder:
        address, program = Path(folder, "socket"), Path(folder, "client")
        source = Path(__file__).with_name("assets") / "client.c"
        subprocess.run([*compiler(), "-O2", f"-I{INCLUDE_DIR}", "-o", program, source], check=True)
        command = [sys.executable, "-m", "accelemu.tools", "serve", "--device", "gpu"]
        with subprocess.Popen([*command, "--socket", address], stderr=subprocess.PIPE) as server:
            try:
                assert server.stderr is not None
                if not (line := server.stderr.readline()).startswith(b"serving"):
                    raise InputError(f"the server did not start: {line.decode().strip()}")
                yield _Rig(server.pid, address, program, os.environ | client.environment(address))
            finally:
                server.terminate()


def _echo(peer: socket.socket) -> None:
    while message := peer.recv(256):
        peer.send(message)


@benchmark
def exec_ioctl() -> Iterator[Result]:
    """GET_CAP from a C program, against its bare round trip to a Python echo server."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with _rig() as rig, ours:
        echo = threading.Thread(target=_echo, args=[ours])
        echo.start()
        with theirs:
            fd = theirs.fileno()
            command = [str(rig.program), "time", str(fd)]
            times = subprocess.check_output(command, env=rig.environment, pass_fds=[fd])
        echo.join()
    bare, ioctl = map(float, times.split())
    detail = f"{ioctl * 1e6:.1f} us / {bare * 1e6:.1f} us"
    yield Result("a trivial ioctl from a real process", ioctl / bare, 5, "round trips", detail)


def _kill_at_random(rig: _Rig, rng: random.Random) -> None:
    commands = [[str(rig.program), "churn", str(rng.getrandbits(30))] for _ in range(_CLIENTS)]
    clients = [subprocess.Popen(command, env=rig.environment) for command in commands]
    rng.shuffle(clients)
    for victim in clients:
        time.sleep(rng.uniform(0, 0.02))
        victim.kill()
    if any(victim.wait() != -signal.SIGKILL for victim in clients):
        raise RuntimeError("a client failed before it was killed")


def _usage(rig: _Rig, descriptors: int) -> tuple[int, float]:
    """The server's descriptors and resident MiB, once the first are down to so many if ever."""
    proc, deadline = Path(f"/proc/{rig.server}"), time.monotonic() + _SETTLE_S
    while True:
        time.sleep(0.3)  # For the jobs that were in the rings.
        count = len(os.listdir(proc / "fd"))
        if count <= descriptors or time.monotonic() > deadline:
            resident = (proc / "status").read_text().partition("VmRSS:")[2].split()[0]
            return count, int(resident) / 2**10


@benchmark
def exec_kills() -> Iterator[Result]:
    """Rounds of 32 busy processes, each killed at a random moment, against one server."""
    rng = random.Random(0)
    with _rig() as rig:
        first, _ = _usage(rig, sys.maxsize)
        for _ in range(_WARM_UP_ROUNDS):  # Python's heap grows to what one round needs, and stays.
            _kill_at_random(rig, rng)
        _, before = _usage(rig, first)
        for _ in range(_ROUNDS):
            _kill_at_random(rig, rng)
        last, after = _usage(rig, first)
    what = f"server's growth after {_ROUNDS} x {_CLIENTS} clients are killed"
    yield Result(what, after - before, 2, "MiB", f"{before:.1f} to {after:.1f} MiB")
    yield Result("its descriptors left open", last - first, 0, "descriptors", f"{first} to {last}")
