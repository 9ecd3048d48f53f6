"""Plausible bugs in the amdxdna driver and its firmware, each with a case that catches it."""

import pytest
from mutation import Mutation

from accelemu.firmware.xdna.partition import Partition
from accelemu.kmd import linux_placement
from accelemu.kmd.drivers.amdxdna.command import Command
from accelemu.kmd.drivers.amdxdna.context import HwContext
from accelemu.kmd.drivers.amdxdna.file import AmdxdnaFile
from accelemu.kmd.drivers.amdxdna.link import FirmwareLink
from accelemu.kmd.drivers.amdxdna.queue import JobQueue
from accelemu.kmd.drivers.amdxdna.solver import Solver

MUTATIONS = [
    Mutation(
        "breaks a tie by column",
        linux_placement,
        "len(each.contexts))",
        "(len(each.contexts), each.start))",
        "ties-go-to-the-oldest-partition",
        "xdna-npu1",
    ),
    Mutation(
        "records the level that a context needs, not the one it got",
        Solver._level,
        "max([lowest, *self.levels.values()])",
        "lowest",
        "clock-levels",
        "xdna-npu4",
    ),
    Mutation(
        "leaves the firmware's context when the clock cannot be set",
        HwContext.create,
        "undo.push_async_callback(self.link.close)",
        "pass",
        "failed-create-leaks-nothing",
        "xdna-npu4-spatial",
    ),
    Mutation(
        "forgets the CUs on resume",
        FirmwareLink.open,
        "if self.cus:",
        "if False:",
        "suspend-and-resume",
        "xdna-npu1",
    ),
    Mutation(
        "ignores other contexts' progress",
        JobQueue.timedout_job,
        "quiet < self._timeout",
        "False",
        "any-progress-holds-off-the-timeout",
        "xdna-npu1",
    ),
    Mutation(
        "queues without limit",
        JobQueue.submit,
        "self._unfinished == DEPTH",
        "False",
        "four-deep",
        "xdna-npu4",
    ),
    Mutation(
        "poisons a chain itself",
        Command.fail,
        "self._first_member or self.buffer",
        "self.buffer",
        "xdna-commands/chains",
        "xdna-npu4",
    ),
    Mutation(
        "lets an unmap pull a buffer from under its job",
        AmdxdnaFile._translate,
        "for job in jobs",
        "for job in ()",
        "jobs-keep-buffers",
        "xdna-npu4",
    ),
    Mutation(
        "has no time quota",
        Partition._reason_to_yield,
        " and quota_used",
        "",
        "time-quota",
        "xdna-npu4",
    ),
]


@pytest.mark.parametrize("mutation", MUTATIONS, ids=str)
def test_a_case_catches(mutation):
    mutation.check()
