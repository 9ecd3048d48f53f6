"""Shared DRAM still needs a GPUVM: an address means something in one address space only."""

from accelemu.tools import BlockingMachine
from accelemu.umd import CommandBuilder, JobError

increment = CommandBuilder()
increment.store(increment.arg(0), increment.load(increment.arg(0)) + 1)

with BlockingMachine("hexagon-v79") as machine:  # A phone's NPU, with no memory of its own.
    alice, bob = machine.open_device(), machine.open_device()
    hers, his = alice.upload([100], "int32"), bob.upload([200], "int32")
    secret = alice.buffer(1 << 20).address + (1 << 19)
    stream = bob.stream()
    stream.run(increment, hers.address)
    print(f"same address: {hers.address == his.address}")
    print(f"after Bob's job, Alice has {hers.array[0]} and Bob has {his.array[0]}")
    try:
        stream.run(increment, secret)
    except JobError as error:
        print(error)
