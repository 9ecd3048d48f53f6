import math
import signal
import sys
import time

import pytest
import trio

from accelemu.firmware.sim import (
    DeadlockError,
    Mutex,
    Timer,
    VirtualClock,
    WaitQueue,
    open_simulator,
)
from accelemu.uapi.clock import MS, SEC, US


def simulate(main, seed=0):
    async def boot():
        async with open_simulator(seed) as sim:
            return await main(sim)

    return trio.run(boot, clock=VirtualClock())


def test_trio_asks_for_a_sleep_time_only_when_idle():
    """The clock's idle hook rests on this, and Trio does not promise it."""
    runnable = []

    class Spy(VirtualClock):
        def deadline_to_sleep_time(self, deadline):
            runnable.append(trio.lowlevel.current_statistics().tasks_runnable)
            return super().deadline_to_sleep_time(deadline)

    async def busy():
        for step in range(20):
            await trio.sleep(step % 3)

    async def main():
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(busy)

    trio.run(main, clock=Spy())
    assert set(runnable) == {0}


def test_trio_sleep_and_the_model_share_one_time():
    async def main(sim):
        ticks = []

        async def ticker():
            while True:
                await sim.sleep(30 * MS)
                ticks.append(sim.now)

        sim.spawn("ticker", ticker)
        for _ in range(3):
            await trio.sleep(0.1)
        assert sim.now == 300 * MS
        assert ticks == [n * 30 * MS for n in range(1, 10)]
        await sim.sleep(SEC)
        assert math.isclose(trio.current_time(), 1.3)

    simulate(main)


async def tied_tasks(sim):
    order = []

    async def worker(name):
        for _ in range(10):
            await sim.sleep(US)
            order.append(name)

    async def cancelled(name):
        with trio.move_on_after(5e-6):
            try:
                await WaitQueue(sim).wait("nothing")
            finally:
                order.append(name)

    async with trio.open_nursery() as nursery:
        for index in range(4):
            sim.spawn(f"model{index}", worker, f"model{index}")
            nursery.start_soon(worker, f"user{index}")
            nursery.start_soon(cancelled, f"cancelled{index}")
    return tuple(order)


def test_the_seed_alone_decides_the_order_of_ties():
    assert len({simulate(tied_tasks, seed=1) for _ in range(20)}) == 1
    assert len({simulate(tied_tasks, seed) for seed in range(5)}) == 5


def test_a_timer_fires_once_at_its_latest_setting():
    async def main(sim):
        fired = []
        timer = Timer(sim, lambda: fired.append(sim.now))
        for delay in range(10_000):
            timer.start(SEC - delay)
        sim.call_later(5, lambda: fired.append("cancelled")).cancel()
        await sim.sleep(0)
        assert len(sim._heap) < 200
        await sim.sleep(2 * SEC)
        assert fired == [SEC - 9_999]

    simulate(main)


def test_a_wait_ends_by_wake_up_or_by_deadline():
    async def main(sim):
        queue = WaitQueue(sim)
        assert not await queue.wait("nothing", deadline=MS)
        assert (sim.now, bool(queue)) == (MS, False)
        sim.call_later(US, queue.wake_all)
        assert await queue.wait("the timer", deadline=SEC, latency=7)
        assert sim.now == MS + US + 7

    simulate(main)


def test_a_deadlock_fails_the_blocked_call_and_names_holder_and_waiter():
    async def main(sim):
        lock = Mutex(sim, "the HMX lock")
        await lock.acquire("client A")
        sim.spawn("client B", lock.acquire, "client B")
        with pytest.raises(DeadlockError) as caught:
            await WaitQueue(sim).wait("client B to finish")
        assert "client B waits for the HMX lock, held by client A" in str(caught.value)
        assert "waits for client B to finish" in str(caught.value)

    simulate(main)


def test_a_deadlock_outside_the_model_ends_the_machine():
    async def main(sim):
        await trio.Event().wait()

    with pytest.raises(DeadlockError, match="no task is waiting on the machine"):
        simulate(main)


def test_a_task_in_a_thread_is_no_deadlock():
    async def main(sim):
        return await trio.to_thread.run_sync(lambda: time.sleep(0.02) or "back")

    assert simulate(main) == "back"


@pytest.mark.parametrize("where", ["unstarted", "asleep", "in trio", "itself"])
def test_a_killed_task_unwinds_and_does_no_more(where):
    async def main(sim):
        log = []

        async def body():
            try:
                if where == "itself":
                    sim.kill(task)
                if where == "in trio":
                    async with sim.foreign_code():
                        await trio.sleep(1)
                await sim.sleep(SEC)
                log.append("survived")
            finally:
                log.append(sim.now)

        task = sim.spawn("victim", body)
        if where != "unstarted":
            await sim.sleep(MS)
        sim.kill(task)
        await sim.sleep(5 * SEC)
        return log

    assert simulate(main) == {"unstarted": [], "itself": [0]}.get(where, [MS])


def test_an_error_in_a_timer_reaches_the_owner_of_the_machine():
    async def main(sim):
        sim.call_later(US, lambda: 1 / 0)
        await sim.sleep(SEC)

    with pytest.raises(ZeroDivisionError):
        simulate(main)


def test_two_simulators_keep_one_time():
    async def main(first):
        seen = []

        async def ticker(sim, period):
            while True:
                await sim.sleep(period)
                seen.append(sim.now)

        async with open_simulator() as second:
            first.spawn("a", ticker, first, 3)
            second.spawn("b", ticker, second, 5)
            await second.sleep(14)
            assert first.now == 14
        await first.sleep(5)
        return seen

    assert simulate(main) == [3, 5, 6, 9, 10, 12, 15, 18]


def test_a_machine_needs_the_virtual_clock():
    async def main():
        async with open_simulator():
            pass

    with pytest.raises(RuntimeError, match="VirtualClock"):
        trio.run(main)


def test_tasks_pass_the_gate_in_one_order_though_one_of_them_need_not_stop():
    async def main(sim):
        order, go = [], trio.Event()

        async def follower(name):
            await go.wait()
            await sim.gate()
            order.append(name)

        async with trio.open_nursery() as nursery:
            for name in "abcd":
                nursery.start_soon(follower, name)
            await sim.sleep(US)
            go.set()
            await trio.lowlevel.checkpoint()
            await sim.gate()
            order.append("woken by the machine")
        return tuple(order)

    (order,) = {simulate(main) for _ in range(20)}
    assert order[0] == "woken by the machine"


def test_ctrl_c_ends_a_run_wherever_it_strikes():
    class Watchful(VirtualClock):
        idle = 0

        def deadline_to_sleep_time(self, deadline):
            self.idle += super().deadline_to_sleep_time(deadline) == math.inf
            assert self.idle < 5, "the run would sleep for ever"
            return 0

    async def main(calls):
        def count(frame, event, _):
            # Python looks for signals as a function starts, and after a call into C.
            nonlocal calls
            if event in ("call", "c_return") and frame.f_code.co_filename.endswith("simulator.py"):
                calls -= 1
                if calls == 0:
                    signal.raise_signal(signal.SIGINT)

        async def work(steps):
            for _ in range(steps):
                await sim.sleep(10)

        async with open_simulator() as sim:
            for steps in (2, 1000, 1000):
                sim.spawn("worker", work, steps)
            sim.call_later(15, lambda: None)
            sys.setprofile(count)
            await sim.sleep(30)
            await sim.sleep(9000)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for calls in range(1, 120):
            with pytest.raises(KeyboardInterrupt):
                trio.run(main, calls, clock=Watchful())
            sys.setprofile(None)
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, handler)
