"""Five situations that users of XDNA have reported in public, with Linux 7.3's outcome."""

import errno

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._xdna import (
    CHUNK,
    COMPLETED,
    HEAP,
    MAP_LOCKED,
    TIMEOUT,
    Npu,
    hardware,
    stand_in,
)
from accelemu.tools.conform.target import Target
from accelemu.uapi.clock import SEC


@case("XDNA-16", "XDNA-22")
async def context_pool_is_device_wide(t: Target) -> None:
    """Parallel test workers run out of contexts together (Xilinx/mlir-aie pull 3526)."""
    a, b = await Npu.open_kind(t, "npu4"), await Npu.open(t)
    contexts = [(npu, await npu.context()) for npu in [a] * 4 + [b] * 12]
    with expect_errno(errno.ENOSPC):
        await b.context()
    expect_equal([await npu.run(context) for npu, context in contexts], [COMPLETED] * 16)
    info = await b.resources()
    expect_equal((info.npu_task_curr, info.npu_task_max), (16, 16), "the contexts")
    await a.close()
    for _ in range(4):
        await b.context()
    with expect_errno(errno.ENOSPC):
        await b.context()


@case("SOLVER-1", "SOLVER-2", "SOLVER-7")
async def five_columns_on_phoenix(t: Target) -> None:
    """All five columns are to be had, but only on an idle device (Xilinx/mlir-aie issue 2333)."""
    npu = await Npu.open_kind(t, "npu1")
    whole = await npu.context(5)
    expect_equal(await npu.place(whole), (0, 5))
    await npu.destroy(whole)
    await npu.context(1)
    for columns, error in ((5, errno.ENODEV), (6, errno.EINVAL)):
        with expect_errno(error):
            await npu.context(columns)


@case("XDNA-33", "XDNA-34")
async def long_command_dies(t: Target) -> None:
    """A 3 s command times out at 2 s, and three of 1 s do not (amd/xdna-driver issue 1083)."""
    npu = await Npu.open(t)
    long, short = await npu.context(1, stand_in(t, 3)), await npu.context(1, stand_in(t, 1))
    start = t.machine.now
    expect_equal(await npu.run(long), TIMEOUT, "the state")
    expect(2 * SEC <= t.machine.now - start < 2.1 * SEC, "the wait to return at about 2 s")
    expect_equal(await npu.run(long, await npu.command(buffers=[0])), COMPLETED, "the next state")
    parts = [await npu.command() for _ in range(3)]
    for part in parts:
        await npu.submit(short, part)
    await npu.finish(short)
    expect_equal([part.state for part in parts], [COMPLETED] * 3, "the parts' states")


@case("XDNA-33", overrides={"amdxdna.tdr_timeout_ms": 20_000})
async def long_command_lives_with_a_longer_timeout(t: Target) -> None:
    """The same 3 s command completes when the timeout is 20 s."""
    npu = await Npu.open(t)
    expect_equal(await npu.run(await npu.context(1, stand_in(t, 3))), COMPLETED)


@case("XDNA-16", "SOLVER-11", overrides={"firmware.aligned_heap": True})
async def raw_client_cannot_create_a_context(t: Target) -> None:
    """The heap must exist, be mapped, and be aligned (amd/xdna-driver issue 1066)."""
    npu = await Npu.open(t, heap=False)
    with expect_errno(errno.ENOENT):
        await npu.context()
    heap = await npu.create(CHUNK, HEAP)
    with expect_errno(errno.EAGAIN):
        await npu.context()
    await npu.map_heap(heap, skew=4096)
    with expect_errno(errno.EINVAL):
        await npu.context()
    expect("0x4000003" in t.machine.dmesg()[-1], "the log to give the firmware's status")
    expect_equal((await npu.heap_usage(), hardware(t).firmware.partitions), ("0", []))
    await npu.sys.munmap(npu.heaps.pop())
    await npu.map_heap(heap, skew=CHUNK - 4096)
    expect_equal(await npu.run(await npu.context()), COMPLETED)


@case("XDNA-15")
async def works_only_as_root(t: Target) -> None:
    """Locking the heap passes RLIMIT_MEMLOCK, except for root (amd/xdna-driver issue 903)."""
    user, root = t.process(), t.process(privileged=True)
    t.emulated(user).memlock_limit = t.emulated(root).memlock_limit = 8 << 20
    before, npu = t.machine.kernel.allocated(), await Npu.open(t, user, heap=False)
    heap = await npu.create(CHUNK, HEAP)
    with expect_errno(errno.EAGAIN):
        await npu.map_bo(heap, CHUNK, MAP_LOCKED)
    await npu.close()
    expect_equal(t.machine.kernel.allocated(), before, "what is allocated after the close")
    await (await Npu.open(t, root, heap=False)).add_heap(flags=MAP_LOCKED)
