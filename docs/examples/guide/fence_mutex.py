"""A fence is not a mutex: it lets in everyone who waits for it, at once and for ever."""

from accelemu.tools import BlockingMachine
from accelemu.umd import CommandBuilder

slow, increment = CommandBuilder(), CommandBuilder()
slow.delay(100e-6)
seen = increment.load(increment.arg(0))
increment.delay(10e-6)
increment.store(increment.arg(0), seen + 1)

for chained in (False, True):
    with BlockingMachine("gpu", check=True) as machine:
        device = machine.open_device()
        counter, one, two = device.buffer(1, "int32"), device.stream(), device.stream()
        fence = device.stream(ring="copy").launch(slow)
        first = one.launch(increment, counter, wait=[fence])
        second = two.launch(increment, counter, wait=[first if chained else fence])
        first.wait()
        second.wait()
        case = "the second waits for the first" if chained else "both wait for one fence"
        found = {finding.kind for finding in machine.findings}
        print(f"{case}: counter {counter.array[0]}, findings: {', '.join(found) or 'none'}")
