"""`accelemu conform` as a user meets it, and the real-Linux side of the system-call interface."""

import errno
import json
import mmap
import os
import select
import sys
import termios
from xml.etree import ElementTree

import numpy as np
import pytest
from command_line import accelemu

from accelemu.kmd.fence import Fence
from accelemu.tools.conform.case import expect_errno
from accelemu.tools.linux import LinuxProcess

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def conform(*arguments):
    return accelemu("conform", *arguments, status=None)


def test_selects_by_subject_name_and_rule():
    listed = json.loads(conform("--list", "--json", "CHAIN-5", "fdinfo", "seqnos-*").stdout)
    names = {entry["case"] for entry in listed["cases"]}
    assert {"timeline/point-hides-errors", "fdinfo/client-name", "sw-sync/seqnos-wrap"} <= names
    assert "timeline/lookup-rounds-up" not in names


def test_table_has_a_column_for_each_device():
    result = conform("wait-on-empty", "--device", "gpu", "--device", "vgem")
    heading, row, _, totals = result.stdout.splitlines()
    assert heading.split() == ["case", "gpu", "vgem", "rules"]
    assert row.split() == ["syncobj/wait-on-empty", "ok", "-", "SYNC-5"]
    assert (totals, result.exit_code) == ("1 passed, 0 failed, 1 skipped", 0)


def test_failure_is_reported_in_every_form(tmp_path, monkeypatch):
    monkeypatch.setattr(Fence, "is_later", lambda self, other: self.seqno > other.seqno)
    result = conform("sw-sync", "--device", "vgem", "--junit", tmp_path / "out.xml")
    assert result.exit_code == 1
    assert "FAIL sw-sync/seqnos-wrap on vgem" in result.stdout
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert (suite.get("failures"), suite.get("skipped")) == ("1", "1")
    assert suite.find("testcase[@name='seqnos-wrap']/failure").text.startswith("sw_sync.py:")
    assert json.loads(conform("sw-sync", "--device", "vgem", "--json").stdout)["failed"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["timelin"], "did you mean 'timeline'?"),
        (["--device", "gpx"], "did you mean 'gpu'?"),
        (["--node", "/dev/no-such-node"], "No such file"),
        (["--node", __file__], "not a device node"),
        pytest.param(["--node", "/dev/null"], "not a DRM", marks=linux_only),
        (["--node", "/dev/null", "--device", "gpu"], "cannot go with"),
        (["--replay", "no-such-file.txt"], "No such file"),
        (["--junit", "/dev/null/out.xml"], "cannot write"),
    ],
)
def test_bad_usage_gets_one_message(arguments, message):
    result = conform(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@linux_only
async def test_linux_process_makes_real_calls(tmp_path):
    path, process = tmp_path / "file", LinuxProcess()
    path.write_bytes(b"abcdef")
    fd = await process.dup(await process.open(str(path)))
    (await process.mmap(fd, 6)).data[0] = ord("A")
    assert await process.read(fd, 2) == b"Ab"
    assert (await process.ioctl(fd, termios.FIONREAD, np.zeros(1, np.int32)))[0] == 4
    assert await process.lseek(fd, 0, os.SEEK_END) == 6
    with expect_errno(errno.EFAULT):
        await process.ioctl(fd, termios.FIONREAD, 0)
    with expect_errno(errno.EINVAL):
        await process.mmap(fd, 6, 1, prot=mmap.PROT_READ)
    idle, fired = await process.eventfd(), await process.eventfd(3)
    assert await process.poll(dict.fromkeys((idle, fired), select.POLLIN)) == {fired: select.POLLIN}
    await process.exit()
    with expect_errno(errno.EBADF):
        await process.fcntl(fd, 1)
