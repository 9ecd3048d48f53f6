"""The checker on XDNA's tiles and AIC100's channels."""

import sys

import numpy as np
import pytest
import trio

from accelemu.uapi.cmd import aie
from accelemu.uapi.structs import abi
from accelemu.umd import CommandBuilder, Copy, HexagonBuilder, JobError
from accelemu.umd.qaic import CardLayout
from accelemu.umd.qaic import workload as qaic_workload
from accelemu.umd.xdna import Graph, Program, compile_graph, compile_matmul
from accelemu.umd.xdna.dataflow.compiler import pack_control, pack_overlay

pytestmark = pytest.mark.accelemu("xdna-npu4-spatial", check=True, allow_findings=True)


def kinds(machine):
    return [finding.kind for finding in machine.findings]


@pytest.mark.parametrize("order", [None, "wait", "one context"])
async def test_two_xdna_commands_write_one_buffer(machine, device, order):
    kernel = compile_matmul(device.target(1), 32, 32, 32)
    inputs = [await device.upload(x) for x in kernel.pack(*np.ones((2, 32, 32), np.int8))]
    call = kernel.program, *inputs, await device.buffer(kernel.result_bytes)
    contexts = [await device.context(kernel.program) for _ in range(2)]
    commands = [await contexts[0].launch(*call) for _ in range(6)]
    await (commands[-1].wait() if order == "wait" else trio.sleep(0.1))
    await contexts[order != "one context"].run(*call)
    assert set(kinds(machine)) == ({"race"} if order is None else set())


async def test_a_dataflow_task_is_blamed_by_its_own_line(machine, device):
    graph, lines = Graph(), []
    y = graph.tensor("y", (1, 8), "int32").layout(shard=(0, None), tile=8)

    @graph.task(1)
    def task(core):
        with core.put(y) as target:
            lines.append(sys._getframe().f_lineno + 1)
            core.apply("add", target, core.local((1, 8), "int32"), 1)

    program = compile_graph(graph, device.target(1))
    await (await device.context(program)).run(program, await device.buffer(8, np.int32))
    (finding,) = machine.findings
    (access,) = finding.accesses
    assert (finding.kind, access.file, access.line) == ("unwritten-read", __file__, lines[0])


async def test_a_lock_is_released_and_never_acquired(machine, device):
    core = CommandBuilder()
    core.emit(aie.Release(3))
    sections = {abi.ACCELEMU_AIE_SETUP: b"", aie.Place(0, 2).word: bytes(core)}
    program = Program(pack_overlay(1, sections), pack_control(b"", 0), columns=1)
    await (await device.context(program)).run(program)
    (finding,) = machine.findings
    assert finding.kind == "unconsumed-signal"
    assert "lock 3" in finding.message


@pytest.mark.accelemu("aic100")
@pytest.mark.parametrize("bug", [None, "NSPs overlap", "output does not wait"])
async def test_an_aic100_workload(machine, device, bug, monkeypatch):
    if bug == "output does not wait":
        monkeypatch.setattr(qaic_workload, "_WHEN_DONE", ())
    layout, cb = CardLayout(256, 256), HexagonBuilder()
    offset = cb.arg(0) * (64 if bug == "NSPs overlap" else 128)
    cb.run(Copy(layout.output + offset, layout.input + offset, 128))
    workload = await device.load(cb, layout, nsps=2)
    for _ in range(3):
        await workload.run(bytes(256))
        await trio.sleep(0.01)
    await workload.deactivate()
    await workload.run(bytes(256))
    assert set(kinds(machine)) == ({"race"} if bug else set())
    if bug == "output does not wait":
        assert all("DBC 0" in str(finding) for finding in machine.findings)


@pytest.mark.accelemu("gpu", faults=["mmu-fault"])
async def test_an_injected_fault_is_not_the_programs(machine, device):
    with pytest.raises(JobError, match="injected"):
        await device.noop()
    assert machine.findings == []
