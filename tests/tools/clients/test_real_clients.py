"""AMD's XRT and libdrm, as Debian built them, on the emulator and as an ordinary user.

`make test-slow` unpacks them into the environment's folder `xrt`. Without it these skip, except
in CI.
"""

import contextlib
import json
import os
import pty
import re
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from ordinary_user import OrdinaryUser, give_up

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
MATMUL = "xclbin matmul -p m=256 -p k=256 -p n=256"
RIGHT = "ERT_CMD_STATE_COMPLETED with numpy's answer\n"
PATIENCE = 120


class Shell:
    """Runs `accelemu LINE`, in which XRT stands for the script that starts Debian's programs."""

    def __init__(self, user, xrt):
        self.user, self._xrt = user, xrt

    @contextlib.contextmanager
    def start(self, line, **options):
        words = [self._xrt / "run" if word == "XRT" else word for word in shlex.split(line)]
        with self.user.start(*words, start_new_session=True, **options) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGTERM)

    def run(self, line, status=0):
        with self.start(line) as process:
            stdout, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, stdout + stderr
        return stdout, stderr

    @contextlib.contextmanager
    def serve(self, device):
        with self.start(f"serve --device {device} --socket npu") as server:
            deadline = time.monotonic() + PATIENCE
            while not (self.user.home / "npu").exists():
                assert server.poll() is None, server.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield

    def top(self):
        return json.loads(self.run("top --socket npu --interval 0.05 --json")[0])["devices"][0]


@pytest.fixture(scope="module")
def shell():
    xrt = Path(os.environ.get("ACCELEMU_XRT", Path(sys.prefix) / "xrt"))
    if not (xrt / "run").exists():
        give_up(f"needs XRT: run {HERE / 'unpack-xrt.sh'} {xrt}")
    with OrdinaryUser() as user:
        for program in (
            *HERE.glob("programs/*.*"),
            HERE.parents[2] / "docs/examples/xrt_matmul.py",
        ):
            shutil.copy(program, user.home)
        yield Shell(user, user.share(xrt))


def test_drmdevice_lists_the_devices(shell):
    listing, _ = shell.run("exec --device gpu --device vgem -- XRT drmdevice")
    assert "Devices reported 2" in listing
    for node in ("card0", "card1", "renderD128", "renderD129"):
        assert f"Opening device node /dev/dri/{node}" in listing
    assert "Failed" not in listing
    assert set(re.findall(r"fullname\s+(\S+)", listing)) == {"accelemu", "vgem"}


@pytest.mark.parametrize(
    ("device", "name", "array"), [("xdna-npu1", "npu1", "6x5"), ("xdna-npu4", "npu4", "6x8")]
)
def test_xrt_smi_lists_an_npu(shell, device, name, array):
    report, _ = shell.run(f"exec --device {device} -- XRT xrt-smi examine")
    assert re.search(rf"\[0000:c5:00.1\] *\|RyzenAI-{name} .*\|{array}", report), report


def test_no_ops_complete_and_each_ioctl_is_logged(shell):
    states, log = shell.run("exec --device xdna-npu4 --log-ioctls -- XRT python3 nop.py 3")
    assert states.count("ERT_CMD_STATE_COMPLETED") == 3
    assert len(re.findall(r"ioctl\(\d+, DRM_IOCTL_AMDXDNA_EXEC_CMD, \{hwctx=1,", log)) == 3
    assert "= -1" not in log


@pytest.mark.parametrize("device", ["xdna-npu1", "xdna-npu4"])
def test_a_matmul_from_our_xclbin_gets_numpys_answer(shell, device):
    shell.run(f"{MATMUL} --device {device}")
    assert shell.run(f"exec --device {device} -- XRT python3 xrt_matmul.py 2")[0] == RIGHT * 2


def test_a_foreign_overlay_runs_only_with_a_stand_in(shell):
    line = "exec --device xdna-npu4 {} -- XRT python3 foreign.py"
    result, _ = shell.run(line.format("--log-file log.txt"))
    log = (shell.user.home / "log.txt").read_text()
    assert result == "ERT_CMD_STATE_ERROR [0, 0, 0, 0]\n"
    assert re.search(r"(?m)^[\d.]+ accel0: job 1 .*stand-in", log), log
    bound = line.format("--stand-in nop.xclbin=stand_in.py:negate@2ms")
    assert shell.run(bound)[0] == "ERT_CMD_STATE_COMPLETED [-1, -2, -3, -4]\n"


def test_a_hung_command_times_out_and_the_next_completes(shell):
    shell.run(MATMUL)
    states, _ = shell.run(
        "exec --device xdna-npu4 --fault hang:nth=2 -- XRT python3 xrt_matmul.py 3"
    )
    assert states == f"{RIGHT}ERT_CMD_STATE_TIMEOUT without numpy's answer\n{RIGHT}"


def test_a_list_of_runs_fills_the_slices_of_a_buffer_and_breaks_no_rule(shell):
    shell.run(f"{MATMUL} -p columns=2")
    results, _ = shell.run("exec --device xdna-npu4 --check -- XRT python3 runlist.py")
    assert results == f"{RIGHT}3 of 3\n"


def test_a_descriptor_has_the_identity_of_its_node(shell):
    """IGT tells in this way which cards it has opened."""
    same = "[[os.path.samestat(os.fstat(os.open(a, 2)), os.stat(b)) for a in n] for b in n]"
    program = f"import os; n = ['/dev/dri/card0', '/dev/dri/renderD128']; print({same})"
    answer, _ = shell.run(f'exec --device gpu -- XRT python3 -c "{program}"')
    assert answer == "[[True, False], [False, True]]\n"


def test_processes_compete_for_columns(shell):
    shell.run(f"{MATMUL} -p columns=4")
    shell.run("xclbin matmul -p m=8 -p columns=8 -o wide.xclbin")
    xrt = "exec --connect npu -- XRT"

    def columns():
        partitions = shell.top()["partitions"]
        return {p["start"]: (p["width"], *(c["pid"] for c in p["contexts"])) for p in partitions}

    with shell.serve("xdna-npu4-spatial"), contextlib.ExitStack() as stack:

        def start(line):
            return stack.enter_context(shell.start(f"{xrt} python3 {line}"))

        greedy = start("hold.py wide.xclbin")
        assert greedy.stdout.readline()
        assert columns() == {0: (8, greedy.pid)}
        assert "CREATE_HWCTX" in shell.run(f"{xrt} python3 xrt_matmul.py", status=1)[1]
        greedy.kill()
        greedy.wait(PATIENCE)

        holders = []
        for _ in range(2):
            holders.append(start("hold.py matmul.xclbin"))
            assert holders[-1].stdout.readline()
        left, right = (holder.pid for holder in holders)
        assert columns() == {0: (4, left), 4: (4, right)}
        report, _ = shell.run(f"{xrt} xrt-smi examine -r all")
        live = rf"Columns: \[0, 1, 2, 3\].*\|{left} .*Columns: \[4, 5, 6, 7\].*\|{right} "
        assert re.search(live, report, re.DOTALL), report

        for rival in [start("xrt_matmul.py 4") for _ in range(2)]:
            assert rival.communicate(timeout=PATIENCE)[0] == RIGHT * 4
        for holder in holders:
            holder.communicate(timeout=PATIENCE)
        device = shell.top()
        assert (device["clients"], device["partitions"]) == ([], [])
        assert any(engine["busy_us"] for engine in device["engines"])


def test_top_redraws_on_a_terminal_until_it_is_interrupted(shell):
    assert "start one with `accelemu serve`" in shell.run("top --socket npu", status=2)[1]
    master, terminal = pty.openpty()
    with (
        shell.serve("hexagon-v79"),
        open(master, "rb", buffering=0) as screen,
        shell.start("top --socket npu --interval 0.05", stdout=terminal) as top,
    ):
        os.close(terminal)
        drawn = b""
        while drawn.count(b"\x1b[H") < 3:
            drawn += screen.read(4096)
        top.send_signal(signal.SIGINT)
        assert (top.wait(PATIENCE), top.stderr.read()) == (130, "")
    assert b"accel0: hexagon-v79, running, no clients" in drawn
