"""A frame that is late for several reasons. docs/tracing.md finds them in its trace.

accelemu run docs/examples/late_frame.py --device gpu --set queues.shared_rings=1 --trace a.jsonl
"""

from accelemu.umd import CommandBuilder, Copy


def work(seconds):
    commands = CommandBuilder()
    commands.delay(seconds)
    return commands


async def main(machine, megabytes=16):
    game = await machine.open_device(process=machine.process("game"))
    miner = await machine.open_device(process=machine.process("miner"))
    uploads, frames = await game.stream(ring="copy"), await game.stream(ring="compute")
    background = await miner.stream(ring="compute")

    size = megabytes << 20
    source, texture = await game.buffer(size), await game.buffer(size)
    upload = CommandBuilder()
    upload.run(Copy(upload.arg(1), upload.arg(0), size))

    uploaded = await uploads.launch(upload, source, texture, name="upload")
    frame = await frames.launch(work(100e-6), wait=[uploaded], name="frame")
    for _ in range(3):
        await background.launch(work(150e-6), name="hash")
    await frame.wait()
    await background.synchronize()
