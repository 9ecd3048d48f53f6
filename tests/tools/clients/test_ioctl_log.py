import errno
import io
import re

import numpy as np
import pytest
import trio

from accelemu.tools.clients.decode import decode
from accelemu.tools.clients.ioctl_log import IoctlLog
from accelemu.uapi import abi
from accelemu.uapi.headers import Request
from accelemu.uapi.structs import constants, ffi


@pytest.fixture
async def lines(machine):
    """Gives the log so far, without times and pids."""
    stream = io.StringIO()
    machine.kernel.ioctl_watcher = IoctlLog(stream)
    return lambda: re.sub(r"(?m)^\d+\.\d{6} \[pid \d+\] ", "", stream.getvalue()).splitlines()


@pytest.mark.accelemu("xdna-npu4", "gpu")
async def test_a_number_is_named_by_the_driver_that_it_goes_to(machine, lines):
    process = machine.process()
    npu, gpu = [await process.open(node) for node in machine.nodes]
    create = abi.amdxdna_drm_create_bo(size=4096, type=abi.AMDXDNA_BO_SHARE)
    await process.ioctl(npu, int(abi.DRM_IOCTL_AMDXDNA_CREATE_BO), create)
    for fd in (npu, gpu):
        with pytest.raises(OSError):  # noqa: PT011
            await process.ioctl(fd, int(abi.DRM_IOCTL_AMDXDNA_CREATE_HWCTX), 16)
    assert lines()[0] == (
        "ioctl(3, DRM_IOCTL_AMDXDNA_CREATE_BO, {flags=0, vaddr=0, size=4096, "
        "type=AMDXDNA_BO_SHARE, handle=0} => {handle=1}) = 0"
    )
    assert lines()[1].startswith("ioctl(3, DRM_IOCTL_AMDXDNA_CREATE_HWCTX, 0x10) = -1 EFAULT (")
    assert lines()[2].startswith("ioctl(4, DRM_IOCTL_ACCELEMU_DEV_QUERY, 0x10) = -1 EFAULT (")


@pytest.mark.accelemu("gpu")
async def test_a_blocked_call_shows_at_once_and_resumes(machine, lines):
    process = machine.process()
    fd = await process.open(machine.nodes[0])
    await process.ioctl(fd, abi.DRM_IOCTL_SYNCOBJ_CREATE, abi.drm_syncobj_create())
    one = {"handles": np.uint32([1]), "count_handles": 1}
    wait = abi.drm_syncobj_wait(**one, timeout_nsec=10**9, flags=3)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(process.ioctl, fd, abi.DRM_IOCTL_SYNCOBJ_WAIT, wait)
        await trio.sleep(0.25)
        assert "SYNCOBJ_WAIT, {handles=[1], timeout_nsec=1000000000, " in lines()[1]
        await process.ioctl(fd, abi.DRM_IOCTL_SYNCOBJ_SIGNAL, abi.drm_syncobj_array(**one))
    _, waiting, signal, resumed = lines()
    assert "=DRM_SYNCOBJ_WAIT_FLAGS_WAIT_ALL|DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT," in waiting
    assert waiting.endswith("} <unfinished ...>")
    assert signal == "ioctl(3, DRM_IOCTL_SYNCOBJ_SIGNAL, {handles=[1], count_handles=1}) = 0"
    assert re.fullmatch(r"<... DRM_IOCTL_SYNCOBJ_WAIT resumed>.*\) = 0 <250 ms>", resumed)


@pytest.mark.accelemu("gpu")
async def test_text_plain_integers_and_unknown_numbers(machine, lines):
    process = machine.process()
    fd = await process.open("/dev/sw_sync")
    create = abi.sw_sync_create_fence_data(value=2, name=b'a"\n\xff')
    await process.ioctl(fd, abi.SW_SYNC_IOC_CREATE_FENCE, create)
    await process.ioctl(fd, abi.SW_SYNC_IOC_INC, np.uint32([7]))
    with pytest.raises(OSError, match="no ioctl"):
        await process.ioctl(fd, 0x5401, None)
    assert r'{value=2, name="a\"\n\xff", fence=0} => {fence=4}' in lines()[0]
    assert lines()[1] == "ioctl(3, SW_SYNC_IOC_INC, [7]) = 0"
    assert lines()[2].startswith("ioctl(3, 0x5401, 0x0) = -1 ENOTTY (")


def test_every_ioctl_decodes_whatever_its_bytes(rng):
    def read(address, size):
        if address % 7 == 0:
            raise OSError(errno.EFAULT, "unmapped")
        return rng.bytes(size)

    ctypes = {value.ctype for value in constants.values() if isinstance(value, Request)} - {None}
    assert len(ctypes) > 40
    for ctype in sorted(ctypes):
        for size in (ffi.sizeof(ctype), ffi.sizeof(ctype), 3):
            assert all(text.isprintable() for text in decode(ctype, rng.bytes(size), read).values())
