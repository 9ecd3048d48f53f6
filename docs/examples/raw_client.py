"""One job through raw ioctls: `accelemu run raw_client.py`."""

import numpy as np

from accelemu.uapi import abi
from accelemu.umd import CommandBuilder


async def main(machine):
    process = machine.process()
    fd = await process.open("/dev/accel/accel0")

    async def ioctl(name, **fields):
        arg = getattr(abi, f"drm_{name.lower()}")(**fields)
        return await process.ioctl(fd, getattr(abi, f"DRM_IOCTL_{name}"), arg)

    vm = (await ioctl("ACCELEMU_VM_CREATE")).id
    bo = (await ioctl("ACCELEMU_BO_CREATE", size=8192)).handle
    op = abi.drm_accelemu_vm_bind_op(bo_handle=bo, va=0x100000, size=8192)
    await ioctl("ACCELEMU_VM_BIND", vm_id=vm, ops=[op])
    offset = (await ioctl("ACCELEMU_BO_MMAP_OFFSET", handle=bo)).offset
    memory = (await process.mmap(fd, 8192, offset)).data
    queues = [abi.drm_accelemu_queue_create()]
    group = (await ioctl("ACCELEMU_GROUP_CREATE", vm_id=vm, queues=queues)).group_handle

    cb = CommandBuilder()
    cb.store(0x101000, 42)
    code = np.frombuffer(bytes(cb), np.uint8)
    memory[: code.size] = code
    done = (await ioctl("SYNCOBJ_CREATE")).handle
    signal = abi.drm_accelemu_sync_op(flags=abi.DRM_ACCELEMU_SYNC_OP_SIGNAL, handle=done)
    job = abi.drm_accelemu_queue_submit(stream_addr=0x100000, stream_size=code.size, syncs=[signal])
    await ioctl("ACCELEMU_GROUP_SUBMIT", group_handle=group, queue_submits=[job])
    await ioctl("SYNCOBJ_WAIT", handles=np.uint32([done]), count_handles=1, timeout_nsec=10**9)
    await process.close(fd)
    return memory[0x1000] == 42
