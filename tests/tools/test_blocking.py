import asyncio
import json

import numpy as np
import pytest
import trio

from accelemu.tools import BlockingMachine, DeadlockError
from accelemu.uapi import InputError, abi
from accelemu.uapi.clock import SEC
from accelemu.umd import CommandBuilder


def test_every_layer_works_without_await(tmp_path):
    with BlockingMachine(trace=tmp_path / "t.jsonl") as machine:
        process = machine.process()
        fd = process.open("/dev/accel/accel0")
        assert process.ioctl(fd, abi.DRM_IOCTL_SYNCOBJ_CREATE, abi.drm_syncobj_create()).handle == 1
        with machine.open_device() as device:
            out, stream, cb = device.buffer(1, np.int32), device.stream(), CommandBuilder()
            cb.store(cb.arg(0), 42)
            stream.launch(cb, out, wait=[stream.launch(cb, out)]).wait()
            assert out.array[0] == 42
    lines = (tmp_path / "t.jsonl").read_text().splitlines()
    assert [json.loads(line).get("ev") for line in lines].count("job_end") == 2
    with pytest.raises(RuntimeError, match="shut down"):
        machine.process()


def test_two_machines_keep_their_own_time_inside_a_notebooks_event_loop():
    async def nap(machine):
        await trio.sleep(3)

    async def notebook():
        with BlockingMachine() as first, BlockingMachine("gpu") as second:
            first.run(nap)
            return first.now, second.now

    assert asyncio.run(notebook()) == (3 * SEC, 0)


def test_errors_arrive_as_themselves_and_the_machine_carries_on():
    with pytest.raises(InputError, match="did you mean 'hexagon-v79'"):
        BlockingMachine("hexagon_v79")
    with BlockingMachine() as machine:
        device = machine.open_device()
        with pytest.raises(DeadlockError):
            device.timeline().at(1).wait()
        assert device.matmul([[2]], [[3]]) == 6
