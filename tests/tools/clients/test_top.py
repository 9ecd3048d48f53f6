import json

import numpy as np
import pytest
import trio

from accelemu.tools import open_machine
from accelemu.tools.clients.status import Monitor
from accelemu.tools.clients.top import render, with_rates
from accelemu.umd.xdna import Program


async def test_partitions_and_a_clients_share_of_an_interval(virtual_clock):
    monitor, slow = Monitor(), Program(b"overlay", b"code", columns=4)
    async with open_machine("xdna-npu4-spatial", sinks=[monitor]) as machine:
        machine.bind_stand_in(slow.overlay, lambda _: None, duration=0.25)
        processes = [machine.process(name) for name in ("camera", "idle", "\x1b[2J")]
        devices = [await machine.open_device(process=process) for process in processes]
        contexts = [await device.context(slow) for device in devices]
        buffer = await devices[0].buffer(4)
        await contexts[0].run(slow, buffer)
        before = monitor.snapshot(machine)
        await contexts[0].launch(slow, buffer)
        await trio.sleep(0.1)
        midway = with_rates(monitor.snapshot(machine), before)
        await trio.sleep(0.9)
        status = with_rates(json.loads(json.dumps(monitor.snapshot(machine))), before)
        for process in processes:
            await process.exit()
        await trio.sleep(1)
        assert "no clients" in render(with_rates(monitor.snapshot(machine), status))
    camera = midway["devices"][0]["clients"][0]
    assert (camera["jobs_running"], camera["busy"]) == (1, pytest.approx(1, abs=0.01))
    [device] = status["devices"]
    camera, idle, _ = device["clients"]
    assert (camera["jobs_done"], camera["busy"]) == (2, pytest.approx(0.25, abs=0.001))
    assert (idle["jobs_done"], idle["busy"]) == (0, 0)
    columns = [(p["start"], [c["pid"] for c in p["contexts"]]) for p in device["partitions"]]
    assert columns == [(0, [100, 102]), (4, [101])]
    text = render(status)
    assert "#####...............  25%" in text
    assert "4-7      hwctx2" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("profile", ["hexagon-v79", "xdna-npu1", "aic100"])
async def test_every_family_shows_its_work(virtual_clock, profile):
    monitor = Monitor()
    async with open_machine(profile, "vgem", sinks=[monitor]) as machine:
        await (await machine.open_device()).matmul(*np.ones((2, 64, 64), np.float32))
        status = with_rates(monitor.snapshot(machine), None)
    device = status["devices"][0]
    [client] = device["clients"]
    assert client["jobs_done"] > 0
    assert 0 < client["busy"] < 1
    assert any(engine["busy"] for engine in device["engines"] if engine["kind"] == "matrix")
    assert len(render(status).splitlines()) < 40
