"""Two clients share a ring, one with long jobs and one with short. Who ends when, by policy?

accelemu run policy.py --device gpu --set queues.shared_rings=1 --set queues.ring_entries=1
"""

import numpy as np
import trio

from accelemu.kmd import Policy
from accelemu.uapi import abi
from accelemu.umd.cmd.builder import CommandBuilder

JOBS = 20
ADDRESS, PAGE = 0x10_0000, 4096
MS = 10**9  # The machine counts picoseconds.


class ShortestFirst(Policy):
    """Expects each context's next job to take as long as its last."""

    def __init__(self):
        self.last_duration = {}

    def key(self, job):
        return self.last_duration.get(job.entity, 0), job.id

    def on_done(self, job, duration):
        self.last_duration[job.entity] = duration

    def forget(self, entity):
        self.last_duration.pop(entity, None)


async def client(machine, name, seconds, ended):
    """Submit all its jobs at once, and note when the last has ended."""
    process = machine.process(name)
    fd = await process.open(machine.nodes[0])
    commands = CommandBuilder()
    commands.delay(seconds)
    code = np.frombuffer(bytes(commands), np.uint8)

    async def ioctl(request, arg):
        return await process.ioctl(fd, getattr(abi, f"DRM_IOCTL_{request}"), arg)

    bo = (await ioctl("ACCELEMU_BO_CREATE", abi.drm_accelemu_bo_create(size=PAGE))).handle
    where = await ioctl("ACCELEMU_BO_MMAP_OFFSET", abi.drm_accelemu_bo_mmap_offset(handle=bo))
    (await process.mmap(fd, len(code), where.offset)).data[:] = code
    vm = (await ioctl("ACCELEMU_VM_CREATE", abi.drm_accelemu_vm_create())).id
    op = abi.drm_accelemu_vm_bind_op(bo_handle=bo, va=ADDRESS, size=PAGE)
    await ioctl("ACCELEMU_VM_BIND", abi.drm_accelemu_vm_bind(vm_id=vm, ops=[op]))
    group = abi.drm_accelemu_group_create(vm_id=vm, queues=[abi.drm_accelemu_queue_create()])
    await ioctl("ACCELEMU_GROUP_CREATE", group)
    done = (await ioctl("SYNCOBJ_CREATE", abi.drm_syncobj_create())).handle

    jobs = [
        abi.drm_accelemu_queue_submit(stream_addr=ADDRESS, stream_size=len(code))
        for _ in range(JOBS)
    ]
    jobs[-1].syncs = [abi.drm_accelemu_sync_op(flags=abi.DRM_ACCELEMU_SYNC_OP_SIGNAL, handle=done)]
    submit = abi.drm_accelemu_group_submit(group_handle=group.group_handle, queue_submits=jobs)
    await ioctl("ACCELEMU_GROUP_SUBMIT", submit)
    wait = abi.drm_syncobj_wait(handles=np.uint32([done]), count_handles=1, timeout_nsec=2**62)
    await ioctl("SYNCOBJ_WAIT", wait)
    ended[name] = machine.now
    await process.exit()


async def main(machine):
    for policy in ("fifo", "rr", "fair", ShortestFirst):
        machine.set_policy(policy)
        start, ended = machine.now, {}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client, machine, "long", 0.005, ended)
            await trio.sleep(0.001)
            nursery.start_soon(client, machine, "short", 0.0005, ended)
        times = (f"{name} {(ended[name] - start) / MS:3.0f} ms" for name in ("long", "short"))
        print(f"{getattr(policy, '__name__', policy):14}", *times, sep="  ")
