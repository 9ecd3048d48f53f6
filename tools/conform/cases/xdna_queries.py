"""amdxdna's identity, queries and settings."""

import errno
import re
import struct
from typing import Any

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._xdna import (
    CHUNK,
    CMD,
    COMPLETED,
    DEV,
    DRIVER,
    ERROR,
    LOW,
    Bo,
    Npu,
    hardware,
    stand_in,
)
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, US
from accelemu.uapi.structs import overlay


@case("XDNA-1")
async def dispatch(t: Target) -> None:
    """Only the number chooses the handler, and the caller's own size is copied."""
    npu = await Npu.open(t, heap=False)
    handle = await npu.create(4096)
    short = bytearray(struct.pack("<16xI12x", handle) + b"\xee" * 16)
    await npu.sys.ioctl(npu.fd, 0xC0206444, short)
    expect(struct.unpack_from("<Q", short, 24)[0] >= 1 << 32, "a map offset")
    expect_equal(short[32:], b"\xee" * 16, "what lies past the caller's size")
    for request, argument, error in (
        (0xC0306544, bytearray(48), errno.ENOTTY),
        (0xC030644B, bytearray(48), errno.EINVAL),
        (0xC0306444, 8, errno.EFAULT),
    ):
        with expect_errno(error):
            await npu.sys.ioctl(npu.fd, request, argument)


@case("XDNA-1", "MBOX-4")
async def unplug(t: Target) -> None:
    """An unplug aborts what is in flight, and every ioctl then gives ENODEV."""
    npu = await Npu.open(t)
    command = await npu.command()
    await npu.submit(await npu.context(1, stand_in(t, 1)), command)
    await t.sleep(MS)
    hardware(t).unplug()
    expect_equal(command.state, abi.ERT_CMD_STATE_ABORT, "the state")
    with expect_errno(errno.ENODEV):
        await npu.columns()


@case("XDNA-2")
async def identity(t: Target) -> None:
    """The driver has Linux's name and version, and two opens share nothing."""
    npu, description = await Npu.open(t), bytearray(64)
    version = await npu.call(abi.DRM_IOCTL_VERSION, desc=description, desc_len=64)
    numbers = version.version_major, version.version_minor, version.version_patchlevel
    expect_equal(numbers, (0, 10, 0), "the version")
    expect_equal(description[: version.desc_len], b"AMD XDNA DRM implementation")
    other = await Npu.open(t, npu.sys, heap=False)
    context, handle = await npu.context(), await npu.create(4096)
    with expect_errno(errno.ENOENT):
        await other.info(handle)
    with expect_errno(errno.EINVAL):
        await other.destroy(context)
    with expect_errno(errno.ENOENT):
        await other.context()


@case("XDNA-3")
async def fixed_queries(t: Target) -> None:
    """A fixed answer is cut to the buffer, and an unknown parameter is EOPNOTSUPP."""
    npu = await Npu.open(t, heap=False)
    for param in (6, 7, 14):
        with expect_errno(errno.EOPNOTSUPP):
            await npu.get(param, bytearray(64))
    with expect_errno(errno.EOPNOTSUPP):
        await npu.array(1, bytearray(64), 64, 1)
    for param, size in {1: 64, 2: 8, 3: 48, 8: 16, 9: 8, 11: 8, 12: 40, 13: 8}.items():
        roomy, tight = bytearray(b"\xee" * 80), bytearray(b"\xee" * 80)
        expect_equal([await npu.get(param, roomy), await npu.get(param, tight, 6)], [80, 6])
        expect_equal(len(roomy.rstrip(b"\xee")), size, f"the size of answer {param}")
        expect_equal(tight, roomy[:6].ljust(80, b"\xee"), f"answer {param}, cut")


@case("XDNA-3", "SOLVER-10")
async def describes_the_array(t: Target) -> None:
    """The metadata, the clocks and the TOPS are those of the generation."""
    npu = await Npu.open(t, heap=False)
    meta = await npu.ask(1, "amdxdna_drm_query_aie_metadata")
    tiles = [
        (x.row_start, x.row_count, x.dma_channel_count) for x in (meta.shim, meta.mem, meta.core)
    ]
    expect_equal((meta.rows, tiles), (6, [(0, 1, 2), (1, 1, 6), (2, 4, 2)]), "the rows")
    if t.real:
        return  # The clocks are at their top only until the first context after boot has gone.
    clocks, info = await npu.ask(3, "amdxdna_drm_query_clock_metadata"), await npu.resources()
    got = [(_name(each.name), each.freq_mhz) for each in (clocks.mp_npu_clock, clocks.h_clock)]
    mp, h, most, now, tasks = {5: (847, 1600, 10, 15, 6), 8: (1267, 1800, 58, 58, 16)}[meta.cols]
    expect_equal(got, [("MP-NPU Clock", mp), ("H Clock", h)], "the clocks")
    expect_equal(
        (info.npu_clk_max, info.npu_tops_max, info.npu_tops_curr, info.npu_task_max),
        (h, most, now, tasks),
    )


@case("XDNA-4", "XDNA-6")
async def lists_every_clients_contexts(t: Target) -> None:
    """HW_CONTEXTS goes by open and then by handle, and returns the bytes left over."""
    first, second = await Npu.open(t), await Npu.open(t)
    theirs, ours, _ = await second.context(), await first.context(), await first.context()
    await first.run(ours)
    data = bytearray(64 * 3 + 10)
    expect_equal(await second.get(5, data), 10, "the bytes left over")
    rows = [struct.unpack_from("<I12xq5Q", data, 64 * at) for at in range(3)]
    a, b = first.sys.pid, second.sys.pid
    wanted = [(1, a, 1, 1, 0, 0, 0), (2, a, 0, 0, 0, 0, 0), (theirs.handle, b, 0, 0, 0, 0, 0)]
    expect_equal(rows, wanted, "the listing")
    expect_equal(await second.get(5, data, 127), 63, "what is left when one fits")


@case("XDNA-4", overrides={"amdxdna.sensors": False})
async def sensors_need_the_power_driver(t: Target) -> None:
    """Without the platform's power driver there are no sensors."""
    with expect_errno(errno.EOPNOTSUPP):
        await (await Npu.open(t, heap=False)).get(4, bytearray(168))


@case("XDNA-4", overrides={"amdxdna.sensors": True})
async def sensors(t: Target) -> None:
    """SENSORS returns the bytes written: power, and then each column's use."""
    npu, data = await Npu.open(t), bytearray(168 * 12)
    context, columns = await npu.context(1, stand_in(t, 0.1)), await npu.columns()
    await npu.get(4, data)
    await npu.run(context)
    await t.sleep(100 * MS)
    expect_equal(await npu.get(4, data), 168 * (1 + columns), "the bytes written")
    power, *rest = (
        overlay("amdxdna_drm_query_sensor", data[168 * at :]) for at in range(1 + columns)
    )
    expect_equal((power.type, power.unitm, _name(power.units)), (0, -3, "mW"))
    start, width = await npu.place(context)
    wanted = [(1, 50 * (start <= column < start + width)) for column in range(columns)]
    expect_equal([(each.type, each.input) for each in rest], wanted, "the columns' use")


@case("XDNA-5", "XDNA-6")
async def context_array(t: Target) -> None:
    """HW_CONTEXT_ALL packs at the smaller stride, and shows the QoS and the heap's usage."""
    npu, data = await Npu.open(t), bytearray(4096)
    context = await npu.context(gops=1, fps=2, dma_bandwidth=3, latency=4, priority=LOW)
    await npu.context()
    for size, count, pad in ((144, 1, 1), (0, 1, 0), (144, 0, 0), (4097, 1, 0), (1, 1025, 0)):
        with expect_errno(errno.EINVAL):
            await npu.array(0, data, size, count, pad)
    for size, stride in ((200, 144), (12, 12)):
        answer = await npu.array(0, data, size, 8)
        expect_equal((answer.element_size, answer.num_element), (stride, 2), "stride and count")
        expect_equal((data[0], data[stride]), (1, 2), "the handles")
    e = await npu.entry(context)
    expect_equal((e.gops, e.fps, e.dma_bandwidth, e.latency, e.priority), (1, 2, 3, 4, LOW))
    expect_equal((e.state, e.hwctx_id, e.suspensions, e.heap_usage), (1, 0, 0, 32 << 10))


@case("XDNA-5", "XDNA-8", "XDNA-37")
async def accounts_for_memory(t: Target) -> None:
    """fdinfo and BO_USAGE count DEV, heap and CMD, and SHARE buffers apart."""
    npu = await Npu.open(t)
    await npu.create(8192, DEV)
    await npu.create(4096, CMD)
    await npu.export_buffer(await npu.create(1 << 20))
    info = await npu.fdinfo()
    expect_equal(
        [info[f"{DRIVER}-{kind}-alloc"] for kind in ("heap", "internal", "external")],
        ["8 KiB", "65540 KiB", "1 MiB"],
    )
    expect_equal((info["drm-total-memory"], info["drm-shared-memory"]), ("66572 KiB", "1 MiB"))
    expect(not any(key.startswith("drm-engine") for key in info), "no engine time")
    usage = abi.amdxdna_drm_bo_usage(pid=npu.sys.pid)
    await npu.array(6, usage, 32, 1)
    got = usage.total_usage, usage.internal_usage, usage.heap_usage
    expect_equal(got, (CHUNK + 4096 + (1 << 20), CHUNK + 4096, 8192), "the usage")
    for buffer, count in ((usage, 2), (bytearray(32), 1)):
        with expect_errno(errno.EINVAL):
            await npu.array(6, buffer, 32, count)


@case("XDNA-5")
async def telemetry_and_status(t: Target) -> None:
    """Telemetry maps slots to handles, and the status shows which columns hold a context."""
    npu = await Npu.open(t)
    context, slots = await npu.context(2), (await npu.resources()).npu_task_max
    fixed = 16 + 4 * slots
    for bad in (bytearray(fixed), bytearray(struct.pack("<8xI", 5).ljust(4096, b"\0"))):
        with expect_errno(errno.EINVAL):
            await npu.get(10, bad)
    await npu.get(10, data := bytearray(8192))
    count, *handles = struct.unpack_from(f"<{1 + slots}I", data, 12)
    expect_equal((count, [each for each in handles if each]), (slots, [context.handle]))
    status = abi.amdxdna_drm_query_aie_status(buffer=bytearray(1 << 16), buffer_size=1 << 16)
    await npu.get(0, status)
    start, width = await npu.place(context)
    expect_equal(status.cols_filled, 2 ** (start + width) - 2**start, "the columns' bitmap")


@case("XDNA-5", "XDNA-26")
async def last_async_error(t: Target) -> None:
    """A stray address fails its own command, and is the device's last asynchronous error."""
    npu, error = await Npu.open(t), abi.amdxdna_async_error()
    context = await npu.context()
    await npu.array(2, error, 24, 1)
    expect_equal(error.err_code, 0, "the code before any error")
    stray = await npu.command(code=Bo(0, 0x1000, (await npu.buffer()).data))
    before = t.machine.now // US
    expect_equal([await npu.run(context, stray), await npu.run(context)], [ERROR, COMPLETED])
    await npu.array(2, error, 24, 1)
    expect(error.err_code and error.ts_us > before, "a code and a time")
    expect_equal(error.ex_err_code, (await npu.place(context))[0], "the column")


@case("XDNA-3", "XDNA-7")
async def set_state(t: Target) -> None:
    """Settings need privilege, are checked, and read back. Turbo needs an idle device."""
    user, root = await Npu.open(t), await Npu.open(t, t.process(privileged=True), heap=False)
    if not t.always_privileged:
        with expect_errno(errno.EACCES):
            await user.set(0, 1)
    for param in (1, 2, 5):
        with expect_errno(errno.EOPNOTSUPP):
            await root.set(param, 0)
    for param, value in ((0, 5), (3, 2), (4, 2), (0, 1 << 8), (3, 1 << 56)):
        with expect_errno(errno.EINVAL):
            await root.set(param, value)
    context = await user.context()
    with expect_errno(errno.EINVAL):
        await root.set(0, 4)
    await user.destroy(context)
    for param, query, value in ((0, 9, 4), (3, 11, 1), (4, 13, 1)):
        for each in (value, 0):
            await root.set(param, each)
            expect_equal((await user.ask(query, "amdxdna_drm_attribute_state")).state, each)


@case("XDNA-38")
async def sysfs(t: Target) -> None:
    """The PCI device's directory has its type, its name and its firmware's version."""
    npu = await Npu.open(t, heap=False)
    folder = f"/sys/bus/pci/devices/{(await npu.fdinfo())['drm-pdev']}"
    expect_equal(await npu.read_file(f"{folder}/device_type"), "0\n")
    expect(re.match("RyzenAI-npu|NPU ", await npu.read_file(f"{folder}/vbnv")), "a name")
    v = await npu.ask(8, "amdxdna_drm_query_firmware_version")
    dotted = f"{v.major}.{v.minor}.{v.patch}.{v.build}\n"
    expect_equal(await npu.read_file(f"{folder}/fw_version"), dotted)


def _name(field: Any) -> str:
    return bytes(field).rstrip(b"\0").decode()
