"""Our own runtime in a real process: `real_umd.py WHAT`, under `accelemu exec`."""

import contextlib
import json
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import trio

from accelemu.tools.conform.client import Client
from accelemu.tools.linux import LinuxProcess
from accelemu.uapi import abi
from accelemu.umd import CommandBuilder
from accelemu.umd.loader import open_device

NODE = "/dev/accel/accel0"


async def matmul():
    device = await open_device(LinuxProcess(), NODE)
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 256, 256))
    print(np.array_equal(await device.matmul(a, b), a @ b))


async def race():
    example = runpy.run_path(Path(__file__).parents[3] / "docs" / "examples" / "command_buffer.py")
    machine = SimpleNamespace(open_device=lambda: open_device(LinuxProcess(), NODE))
    await example["main"](machine, pop=False)


async def lag():
    """Prints how long a wait of 100 ms took, and a job that is far shorter in virtual time."""
    process = LinuxProcess()
    stream = await (await open_device(process, NODE)).stream()
    client = Client(process, await process.open(NODE))
    handles = np.uint32([await client.create_syncobj()])
    cb = CommandBuilder()
    with cb.loop(400_000):
        cb.delay(1e-8)
    event, start = await stream.launch(cb), time.monotonic()
    with contextlib.suppress(OSError):
        await client.call(
            abi.DRM_IOCTL_SYNCOBJ_WAIT,
            handles=handles,
            count_handles=1,
            flags=abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT,
            timeout_nsec=time.monotonic_ns() + 10**8,
        )
    waited = time.monotonic() - start
    await event.wait()
    print(json.dumps([waited, time.monotonic() - start]))


if __name__ == "__main__":
    trio.run(globals()[sys.argv[1]])
