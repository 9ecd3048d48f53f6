"""Bugs that a qaic driver or its card could have, each of which a conformance case must catch."""

import pytest
from mutation import Mutation

from accelemu.firmware.aic100.bridge import Bridge
from accelemu.firmware.aic100.manager import Manager
from accelemu.firmware.aic100.workload import Workload
from accelemu.kmd.drivers.qaic.buffer import Slice
from accelemu.kmd.drivers.qaic.dbc import Dbc
from accelemu.kmd.drivers.qaic.file import QaicFile
from accelemu.kmd.drivers.qaic.manage import _Message

BUGS = [
    ("FIFO overfilled", Dbc.execute, ">= size:", "> size:", "a-full-fifo-takes-nothing"),
    ("anyone's DBC", Dbc.check_user, "is not file", "is None", "a-dbc-belongs-to-one-file"),
    (
        "done at one slice",
        Dbc._answered,
        "if not run.unanswered",
        "if run",
        "done-means-every-slice",
    ),
    ("no polling", Dbc._poll, "if self._polls_left:", "if False:", "interrupt-mitigation"),
    ("slices outlive", Dbc.release, "slicing.detach()", "pass", "releasing-drops-everything"),
    ("resize ignored", Slice.segments, ", resize))", ", 2**64))", "partial-execute"),
    ("presync once", Slice.elements, "if op.presync else", "if False else", "element-bytes"),
    ("no terminate", QaicFile._terminate, "handle=self.client_id", "", "closing-terminates"),
    (
        "stays blocked",
        _Message._decode_deactivate,
        "dbc.blocked = False",
        "pass",
        "a-refused-deactivation-unblocks",
    ),
    ("data leaks", Workload.free, "self._card.memory.free(self._data)", "pass", "life-cycle"),
    (
        "NSPs shared",
        Manager.activate,
        "len(self._card.free_nsps):",
        "16:",
        "nsps-are-never-shared",
    ),
    (
        "presync late",
        Bridge._perform,
        "for op in ops if op.presync",
        "for op in ()",
        "the-order-within-a-request",
    ),
    ("responses overrun", Bridge._respond, "== self._rsp_head:", "< 0:", "fifos-wrap"),
]


@pytest.mark.parametrize("mutation", [Mutation(*bug, device="aic100") for bug in BUGS], ids=str)
def test_a_case_catches(mutation):
    mutation.check()
