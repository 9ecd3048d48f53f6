"""A bug that an ordinary run never shows: `accelemu explore stale_read.py --device gpu`."""

import numpy as np

from accelemu.umd import CommandBuilder


async def main(machine):
    device = await machine.open_device()
    first, second = await device.stream(), await device.stream(ring="copy")
    word = await device.buffer(1, np.int32)

    write, slow = CommandBuilder(), CommandBuilder()
    write.store(write.arg(0), 42)
    slow.delay(100e-6)

    await first.launch(write, word)
    await second.run(slow)  # The wrong job to wait for, though it nearly always ends later.
    assert word.array[0] == 42, "the result was read too early"
