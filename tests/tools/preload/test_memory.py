"""Following a real process's pointers, here this one's, with and without PROCMAP_QUERY."""

import ctypes
import errno
import mmap
import os

import numpy as np
import pytest
from real_programs import needs_linux

from accelemu.tools.preload import memory as module

pytestmark = needs_linux


@pytest.fixture(params=["this kernel", "before 6.11"])
def memory(request, monkeypatch):
    if request.param == "before 6.11":
        monkeypatch.setattr(module, "_PROCMAP_QUERY", module._PROCMAP_QUERY + 1)
    found = module.RealMemory(os.open("/proc/self/mem", os.O_RDWR), os.open("/proc/self/maps", 0))
    yield found
    found.close()


def test_protections_hold(memory):
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * page, mmap.MAP_PRIVATE), np.uint8)
    start = pages.ctypes.data
    pages[page] = 9
    for index, protection in ((1, mmap.PROT_READ), (2, 0)):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(start + index * page), page, protection)
    memory.write(start + page - 1, b"\x08")
    assert memory.read(start + page - 1, 2) == b"\x08\x09"
    assert (memory.is_private(start, page), memory.is_shared(start, page)) == (True, False)
    for call, arguments in (
        (memory.write, (start + page - 1, b"ab")),
        (memory.read, (start + 2 * page - 1, 2)),
        (memory.read, (0, 1)),
        (memory.read, (start, 2**62)),
    ):
        with pytest.raises(OSError, match=f"Errno {errno.EFAULT}"):
            call(*arguments)
    assert (pages[page], memory.gone) == (9, False)
