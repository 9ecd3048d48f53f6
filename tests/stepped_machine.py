"""A machine that plain code can drive one step at a time, as a Hypothesis state machine must.

Trio runs in a thread, and blocks outright between steps, so virtual time stands still there and a
run repeats exactly.
"""

import contextlib
import queue
import threading

import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.machine import open_machine


class SteppedMachine:
    def __init__(self, *devices, **options):
        self._steps, self._results = queue.SimpleQueue(), queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(devices, options), daemon=True)
        self.alive = True
        self._thread.start()
        self.machine = self._result()

    def step(self, function, *args):
        """Await `function(*args)` in the machine. A crash anywhere in it is raised here."""
        self._steps.put((function, args))
        return self._result()

    def thread(self, function, seconds):
        """Start `function`, as a thread of some process would, and give it that long to return.

        After that it carries on beside later steps. It may fail, but only with an `OSError`.
        """

        async def run(returned):
            with contextlib.suppress(OSError):
                await function()
            returned.set()

        async def start():
            returned = trio.Event()
            self._nursery.start_soon(run, returned)
            with trio.move_on_after(seconds):
                await returned.wait()

        self.step(start)

    def close(self):
        self._steps.put(None)
        self._thread.join()

    def _result(self):
        result = self._results.get()
        if isinstance(result, BaseException):
            self.alive = False
            raise result
        return result

    def _run(self, devices, options):
        async def main():
            async with open_machine(*devices, **options) as machine, trio.open_nursery() as nursery:
                self._nursery = nursery
                self._results.put(machine)
                while step := self._steps.get():
                    self._results.put(await step[0](*step[1]))
                nursery.cancel_scope.cancel()

        try:
            trio.run(main, clock=VirtualClock())
        except BaseException as error:
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            self._results.put(error)
