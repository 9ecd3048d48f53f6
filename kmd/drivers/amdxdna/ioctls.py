"""The ioctls for buffers, contexts and commands. Checks come in Linux's order."""

import errno
import struct
from typing import Any

from accelemu.firmware.platform.ram import page_align
from accelemu.kmd.drivers.amdxdna.buffers import Buffer, DevBuffer, UserBuffer, pin_pages
from accelemu.kmd.drivers.amdxdna.context import HwContext
from accelemu.kmd.drivers.amdxdna.file import AmdxdnaFile
from accelemu.kmd.drivers.amdxdna.queue import XdnaJob
from accelemu.kmd.drivers.amdxdna.solver import Qos
from accelemu.kmd.drm.checks import check_pad
from accelemu.kmd.kernel import Ioctl, Process
from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.uapi import abi
from accelemu.uapi.structs import sizeof
from accelemu.uapi.syscalls import PAGE_SIZE

_MAX_ARGS = 4095
_HANDLE_MASK = 0xFFFFFFFF


async def create_bo(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    if args.flags or not abi.AMDXDNA_BO_SHARE <= args.type <= abi.AMDXDNA_BO_CMD:
        raise OSError(errno.EINVAL, f"flags must be 0, and there is no type {args.type}")
    file.buffers.check_room()
    if args.type == abi.AMDXDNA_BO_DEV:
        args.handle = await _create_dev_buffer(file, args.size)
        return
    buffer = _user_buffer(file, caller, args) if args.vaddr else None
    if args.type == abi.AMDXDNA_BO_DEV_HEAP:
        try:
            file.heap.check_growth(buffer.size if buffer else args.size)
        except OSError:
            if buffer:
                buffer.put()
            raise
    buffer = buffer or Buffer(file.device, args.size, args.type)
    args.handle = file.add_buffer(buffer)
    if args.type == abi.AMDXDNA_BO_DEV_HEAP:
        file.heap.parts.append(buffer.get())


async def _create_dev_buffer(file: AmdxdnaFile, size: int) -> int:
    device = file.device
    async with device.locked("a heap allocation"):
        address = await file.allocate_in_heap(size)
    try:
        return file.add_buffer(DevBuffer(device, page_align(size), address))
    except OSError:
        file.heap.free(address)
        raise


def _user_buffer(file: AmdxdnaFile, caller: Process, args: Any) -> Buffer:
    """Memory that exists already, as a `struct amdxdna_drm_va_tbl` describes it (XDNA-13)."""
    device, fixed = file.device, sizeof("amdxdna_drm_va_tbl")
    try:
        fd, count = struct.unpack("<iI", caller.copy_from_user(args.vaddr, fixed))
        words = caller.copy_array(args.vaddr + fixed, 2 * count, "Q")
    except OSError as error:
        raise OSError(errno.EINVAL, f"cannot read the table: {error.strerror}") from None
    if not count:
        dma_buf = caller.file(fd, DmaBuf, errno.EINVAL)
        return Buffer(device, dma_buf.gem.size, args.type, dma_buf)
    pinned = sum(
        each.size
        for each in device.kernel.objects
        if isinstance(each, UserBuffer) and each.owner is caller
    )
    pieces = pin_pages(caller, list(zip(words[::2], words[1::2], strict=True)), pinned)
    return UserBuffer(device, args.type, caller, pieces)


def get_bo_info(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    if args.ext or args.ext_flags or args.pad:
        raise OSError(errno.EINVAL, "ext, ext_flags and pad must be 0")
    buffer, invalid = file.buffer(args.handle), abi.AMDXDNA_INVALID_ADDR
    if isinstance(buffer, DevBuffer):
        args.map_offset, args.xdna_addr = invalid, buffer.address
        args.vaddr = file.heap.user_address(buffer.address) or invalid
        return
    args.map_offset = buffer.mmap_offset()
    args.vaddr = args.xdna_addr = buffer.address_in(file.opener) or invalid
    if buffer in file.heap.parts:
        args.xdna_addr = file.heap.address_of(buffer)


async def sync_bo(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    buffer = file.buffer(args.handle)
    if not isinstance(buffer, DevBuffer):
        buffer.sync(args.offset, args.size)
        return
    file.heap.sync(buffer.address, buffer.size)
    context = buffer.debugs
    if args.direction == abi.SYNC_DIRECT_FROM_DEVICE and isinstance(context, HwContext):
        await context.debug_call(caller, abi.MSG_OP_SYNC_BO, buffer, buffer.size)


async def create_hwctx(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    if args.ext or args.ext_flags:
        raise OSError(errno.EINVAL, "ext and ext_flags must be 0")
    qos = Qos(*caller.copy_array(args.qos_p, sizeof("amdxdna_qos_info") // 4, "I"))
    device = file.device
    async with device.awake(f"a create by {caller}"):
        context = HwContext(file, args.num_tiles, qos)
        try:
            args.syncobj_handle = await context.create()
        except OSError as error:
            held = "; ".join(device.describe_columns()) or "no column is held"
            error.strerror = f"{error.strerror}; {held}"
            device.log(f"no context of {args.num_tiles} tiles for {caller}: {error.strerror}")
            raise
    args.handle, args.umq_doorbell = context.handle, abi.AMDXDNA_INVALID_DOORBELL_OFFSET


async def destroy_hwctx(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    check_pad(args)
    await file.destroy_contexts([file.context(args.handle)])


async def config_hwctx(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    if args.pad or args.param_type > abi.DRM_AMDXDNA_HWCTX_REMOVE_DBG_BUF:
        raise OSError(errno.EINVAL, f"pad must be 0, and there is no type {args.param_type}")
    if args.param_type != abi.DRM_AMDXDNA_HWCTX_CONFIG_CU:
        assign = args.param_type == abi.DRM_AMDXDNA_HWCTX_ASSIGN_DBG_BUF
        context = file.context(args.handle)
        await context.set_debug_buffer(caller, args.param_val & _HANDLE_MASK, assign=assign)
        return
    if args.param_val_size > PAGE_SIZE:
        raise OSError(errno.E2BIG, f"the CUs must fit in {PAGE_SIZE} bytes")
    block = caller.copy_from_user(args.param_val, args.param_val_size)
    async with file.device.awake(f"a configuration by {caller}"):
        file.context(args.handle).configure_cus(block)


async def exec_cmd(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    if args.ext or args.ext_flags or args.type != abi.AMDXDNA_CMD_SUBMIT_EXEC_BUF:
        raise OSError(errno.EINVAL, "ext, ext_flags and type must be 0")
    if args.cmd_count != 1 or args.arg_count > _MAX_ARGS:
        raise OSError(errno.EINVAL, f"give one command, and up to {_MAX_ARGS} arguments")
    handles = caller.copy_array(args.args, args.arg_count, "I")
    command = file.command_buffer(args.cmd_handles & _HANDLE_MASK)
    buffers = [file.buffer(handle) for handle in handles]
    queue = file.context(args.hwctx).queue
    job = XdnaJob(queue.entity, buffers, command)
    await queue.submit(caller, job)
    args.seq = job.seq


def wait_cmd(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    raise OSError(errno.EOPNOTSUPP, "wait on the context's syncobj instead")


IOCTLS = (
    Ioctl(abi.DRM_IOCTL_AMDXDNA_CREATE_HWCTX, create_hwctx),
    Ioctl(abi.DRM_IOCTL_AMDXDNA_DESTROY_HWCTX, destroy_hwctx),
    Ioctl(abi.DRM_IOCTL_AMDXDNA_CONFIG_HWCTX, config_hwctx),
    Ioctl(abi.DRM_IOCTL_AMDXDNA_CREATE_BO, create_bo),
    Ioctl(abi.DRM_IOCTL_AMDXDNA_GET_BO_INFO, get_bo_info),
    Ioctl(abi.DRM_IOCTL_AMDXDNA_SYNC_BO, sync_bo),
    Ioctl(abi.DRM_IOCTL_AMDXDNA_EXEC_CMD, exec_cmd),
    Ioctl(abi.DRM_IOCTL_AMDXDNA_WAIT_CMD, wait_cmd),
)
