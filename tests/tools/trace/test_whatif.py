"""Replays, held against closed forms and against the emulator really run the other way."""

import json

import pytest
import trio
from command_line import accelemu
from made_trace import US, Made, ask

from accelemu.tools import VirtualClock, open_machine
from accelemu.tools.trace.reader import load_run
from accelemu.umd import CommandBuilder


def run(*arguments, status=0):
    return accelemu("run", *arguments, status=status).output


def what_if(path, *params):
    """The document, and when each job was done in the replay."""
    out = path.with_name("replay.jsonl")
    document = json.loads(run(path, "--json", "--trace", out, *(f"-p{each}" for each in params)))
    assert ask("check", out)["ok"]
    return document, {job.id: job.done / US for job in load_run(out).jobs}


@pytest.fixture
def made(tmp_path):
    return Made(tmp_path / "run.jsonl")


@pytest.fixture
def backlog(made):
    """Three long jobs of one client, and then a short one of another, through a ring of one."""
    for at in range(3):
        start = 100 * at
        made.job(at + 1, at, start, start, start + 100, start + 100, fence=(10, at + 1))
    made.job(4, 5, 300, 300, 310, 310, pid=2, entity="ui")
    return made.save()


@pytest.mark.parametrize(
    ("params", "done"),
    [
        ((), {1: 100, 2: 200, 3: 300, 4: 310}),
        (("policy=rr",), {1: 100, 2: 200, 4: 210, 3: 310}),
        (("high=ui",), {1: 100, 4: 110, 2: 210, 3: 310}),
        (("low=1",), {1: 100, 4: 110, 2: 210, 3: 310}),
        (("high=ui", "credits=2"), {1: 100, 2: 200, 4: 210, 3: 310}),
    ],
)
def test_the_order_follows_the_settings(backlog, params, done):
    assert what_if(backlog, *params)[1] == done


def test_the_result_stands_beside_what_happened(backlog):
    document, _ = what_if(backlog, "high=ui")
    columns = [document[key]["clients"]["client #2"] for key in ("recorded", "baseline", "what_if")]
    assert [column["latency_us"]["max"] for column in columns] == [305, 305, 105]
    assert (document["total_time_us"], document["engines"]) == (310, {"ring": 1})
    words = " ".join(run(backlog, "-p", "high=ui").split())
    assert "client #2, mean 305 us 305 us 105 us -65.6%" in words


def test_one_credit_exposes_the_interrupt_latency(made):
    made.job(1, 0, 0, 0, 100, 120, fence=(10, 1))
    made.job(2, 1, 1, 100, 200, 220, fence=(10, 2))
    assert what_if(made.save(), "credits=1")[1] == {1: 120, 2: 240}


@pytest.mark.parametrize("through", [(40, 1), (7, 1)])
def test_a_dependent_on_another_ring_moves_with_its_dependency(made, backlog, through):
    made.fence(7, 1, 6, 310, "dma_fence_chain", members=[(40, 1)])
    made.job(5, 6, 310, 310, 330, 330, ring="copy", after=[through], pid=3)
    assert what_if(made.save(), "high=ui")[1][5] == 130


def test_a_fence_from_outside_signals_when_it_did(made, backlog):
    made.fence(7, 1, 0, 150)
    made.add(5, "drm_sched_job_add_dep", job=4, context=40, seqno=1, dep_context=7, dep_seqno=1)
    assert what_if(made.save(), "high=ui")[1][4] == 210


@pytest.mark.parametrize(("arrivals", "done"), [("reactive", 140), ("recorded", 340)])
def test_a_process_that_waited_submits_sooner_if_it_wakes_sooner(made, backlog, arrivals, done):
    made.wait((40, 1), 6, 315, pid=2)
    made.job(5, 330, 330, 330, 340, 340, ring="copy", pid=2)
    assert what_if(made.save(), "high=ui", f"arrivals={arrivals}")[1][5] == done


def test_a_long_timeline_needs_no_deep_recursion(made):
    for point in range(1, 1200):
        made.fence(7, point, 0, 1, members=[(7, point - 1)] * (point > 1))
    made.job(1, 0, 1, 1, 5, 5, after=[(7, 1199)])
    assert what_if(made.save())[1] == {1: 5}


def emulate(path, policy, entries):
    async def client(machine, name, seconds):
        commands = CommandBuilder()
        commands.delay(seconds)
        async with await machine.open_device(process=machine.process(name)) as device:
            stream = await device.stream()
            for _ in range(2):
                for _ in range(8):
                    await stream.launch(commands)
                await stream.synchronize()

    async def main():
        overrides = {"queues.shared_rings": 1, "queues.ring_entries": entries}
        async with (
            open_machine("gpu", trace=path, policy=policy, overrides=overrides) as machine,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(client, machine, "long", 0.005)
            await trio.sleep(0.001)
            nursery.start_soon(client, machine, "short", 0.0005)

    trio.run(main, clock=VirtualClock())
    return path


@pytest.mark.parametrize(("policy", "entries"), [("rr", 1), ("fair", 1), ("rr", 2)])
def test_a_replay_predicts_the_emulator(tmp_path, policy, entries):
    predicted, _ = what_if(
        emulate(tmp_path / "a", "fifo", 1), f"policy={policy}", f"credits={entries}"
    )
    actual = what_if(emulate(tmp_path / "b", policy, entries))[0]["recorded"]["clients"]
    for name, client in actual.items():
        mean = client["latency_us"]["mean"]
        before, after = (predicted[key]["clients"][name] for key in ("recorded", "what_if"))
        assert after["latency_us"]["mean"] == pytest.approx(mean, rel=0.01)
        assert "long" in name or before["latency_us"]["mean"] > 1.2 * mean


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-p policy=fare", "did you mean 'fair'"),
        ("-p credits=0", "a whole number from 1"),
        ("-p credits=true", "a whole number from 1"),
        ("-p credit=1", "did you mean 'credits'"),
        ("-p high=nobody", "no such client or context"),
        ("--device gpu", "a replay takes no"),
        ("--trace {}", "the trace being read"),
    ],
)
def test_bad_usage(backlog, arguments, message):
    before = backlog.read_bytes()
    assert message in run(backlog, *(word.format(backlog) for word in arguments.split()), status=2)
    assert backlog.read_bytes() == before


def test_a_trace_in_which_nothing_ran(made):
    made.job(1, 0)
    assert "no job in this trace is seen to run and end" in run(made.save(), status=2)
