"""Real processes against one server: the scenarios of scenarios.c, and clients that misbehave."""

import contextlib
import os
import random
import re
import signal
import socket
import stat
import subprocess
import time

import pytest
from real_programs import DEVICES, SCENARIOS, build, needs_linux, serve

from accelemu.tools.preload import client
from accelemu.tools.preload.protocol import REPLY, REQUEST, VERSION, Op

pytestmark = needs_linux


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    return build(SCENARIOS, tmp_path_factory.mktemp("scenarios"))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("served"), *DEVICES) as served:
        yield served


@pytest.fixture(autouse=True)
def no_descriptor_is_left(served):
    def count():
        return len(os.listdir(f"/proc/{served.server.pid}/fd"))

    before, deadline = count(), time.monotonic() + 30
    yield
    while count() > before:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def connection(served, *, greet=False):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as peer:
        peer.settimeout(30)
        with client.by_descriptor(served.socket) as name:
            peer.connect(name)
        if greet:  # With no right to write: these are the test's own pages.
            with open("/proc/self/mem", "rb") as mem, open("/proc/self/maps", "rb") as maps:
                socket.send_fds(peer, [request(Op.HELLO, VERSION)], [mem.fileno(), maps.fileno()])
            assert REPLY.unpack(peer.recv(256))[1] == 0
        yield peer


def request(op, *args):
    return REQUEST.pack(op, *args, *[0] * (6 - len(args)))


def assert_healthy(served, scenarios):
    done = served.run(scenarios, "descriptors_pass_and_survive_exec")
    assert (done.returncode, done.stderr, served.server.poll()) == (0, "", None)


@pytest.mark.parametrize("name", re.findall(r"\tSCENARIO\((\w+)\)", SCENARIOS.read_text()))
def test_scenario(served, scenarios, name):
    done = served.run(scenarios, name)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_hosts_own_files_pass_through(served):
    script = "head -c 3 /dev/zero | wc -c; ls /sys/devices/system; cat /sys/class/net/lo/mtu"
    expected = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout
    assert served.run("sh", "-c", script).stdout == expected


def test_the_socket_is_private(served):
    assert stat.S_IMODE(served.socket.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "message",
    [b"x", bytes(5000), request(Op.IOCTL), request(Op.ANSWER), request(Op.HELLO, VERSION)],
    ids=["short", "long", "no greeting", "no question", "no memory"],
)
def test_garbage_is_hung_up_on(served, scenarios, message):
    with connection(served) as peer:
        socket.send_fds(peer, [message], [peer.fileno()] * 5)
        while reply := peer.recv(256):
            assert REPLY.unpack(reply)[1]
            peer.send(b"x")
    assert_healthy(served, scenarios)


def test_well_formed_nonsense_harms_nobody(served, scenarios):
    rng = random.Random(0)
    odd = [0, 1, 3, 4096, 2**31, 2**47, 2**63, 2**64 - 4096, 2**64 - 1]
    for _ in range(40):
        with connection(served, greet=True) as peer, contextlib.suppress(ConnectionError):
            peer.send(request(Op.OPEN, os.O_RDWR) + b"/dev/dri/card1")
            with open(socket.recv_fds(peer, 256, 1)[1][0], "rb") as device:
                for _ in range(30):
                    op = rng.choice([op for op in Op if Op.FORK < op < Op.INTERRUPT])
                    first = rng.choice([os.fstat(device.fileno()).st_ino, rng.choice(odd)])
                    peer.send(request(op, first, *rng.choices(odd, k=5)) + rng.randbytes(9))
                    assert peer.recv(256)
    assert_healthy(served, scenarios)


def test_stalled_clients_hold_up_nobody(served, scenarios):
    arguments = [scenarios, "until_the_server_dies"]
    with (
        connection(served),
        connection(served, greet=True) as deaf,
        subprocess.Popen(arguments, env=served.environment, stdout=subprocess.PIPE) as stopped,
    ):
        try:
            stopped.stdout.readline()
            stopped.send_signal(signal.SIGSTOP)
            with contextlib.suppress(ConnectionError):
                for _ in range(2000):
                    deaf.send(request(Op.EXIT))
            assert_healthy(served, scenarios)
        finally:
            stopped.kill()
