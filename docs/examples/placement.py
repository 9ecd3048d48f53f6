"""Replace the XDNA solver's placement policy, and compare it with Linux's.

    accelemu run docs/examples/placement.py --device xdna-npu4-spatial

Linux gives every context free columns while there are any, so narrow contexts can use up the
array. This policy makes those of low priority share, which leaves room for a wide one.
"""

import errno
import mmap

from accelemu.kmd import linux_placement
from accelemu.uapi import abi

HEAP = 64 << 20
MAP_FIXED = 0x10
LOW, REALTIME = abi.AMDXDNA_QOS_LOW_PRIORITY, abi.AMDXDNA_QOS_REALTIME_PRIORITY


def pack_low_priority(request, partitions):
    if request.priority == LOW:
        for partition in partitions:
            if partition.width == request.width and partition.contexts[0].priority == LOW:
                return partition.start
    return linux_placement(request, partitions)


async def open_with_heap(process, node):
    """A context needs a heap, mapped on a 64 MiB boundary."""
    fd = await process.open(node)
    heap = abi.amdxdna_drm_create_bo(size=HEAP, type=abi.AMDXDNA_BO_DEV_HEAP)
    await process.ioctl(fd, abi.DRM_IOCTL_AMDXDNA_CREATE_BO, heap)
    info = abi.amdxdna_drm_get_bo_info(handle=heap.handle)
    await process.ioctl(fd, abi.DRM_IOCTL_AMDXDNA_GET_BO_INFO, info)
    flags = mmap.MAP_SHARED | MAP_FIXED
    await process.mmap(fd, HEAP, info.map_offset, flags=flags, address=1 << 40)
    return fd


async def place(process, fd, columns, priority):
    qos = abi.amdxdna_qos_info(priority=priority)
    create = abi.amdxdna_drm_create_hwctx(num_tiles=4 * columns, qos_p=qos)
    try:
        await process.ioctl(fd, abi.DRM_IOCTL_AMDXDNA_CREATE_HWCTX, create)
    except OSError as error:
        return errno.errorcode[error.errno]
    rows = [abi.amdxdna_drm_query_hwctx() for _ in range(16)]
    query = abi.amdxdna_drm_get_info(
        param=abi.DRM_AMDXDNA_QUERY_HW_CONTEXTS, buffer=rows, buffer_size=64 * len(rows)
    )
    await process.ioctl(fd, abi.DRM_IOCTL_AMDXDNA_GET_INFO, query)
    start = next(row.start_col for row in rows if row.context_id == create.handle)
    return f"{start}-{start + columns - 1}"


async def main(machine):
    for policy in (linux_placement, pack_low_priority):
        machine.set_placement_policy(policy)
        process = machine.process()
        fd = await open_with_heap(process, machine.nodes[0])
        wishes = [(2, LOW), (2, LOW), (2, LOW), (4, REALTIME)]
        print(f"{policy.__name__:18}", *[await place(process, fd, *wish) for wish in wishes])
        await process.exit()
