"""What /proc/PID/fdinfo says of a DRM client."""

import errno
import re

from accelemu.tools.conform.case import Skip, case, expect, expect_equal, expect_errno
from accelemu.tools.conform.client import READ, Client
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi


async def _client(t: Target, key: str = "drm-driver") -> Client:
    client = await t.client()
    if key not in await client.fdinfo():
        raise Skip(f"no {key} in fdinfo")
    return client


@case("FD-1", "FD-2")
async def names_driver_and_client(t: Target) -> None:
    """Each line is a key, a tab and a value. The client id belongs to the open file."""
    client = await _client(t)
    text = await client.read_file(f"/proc/self/fdinfo/{client.fd}")
    expect(re.fullmatch(r"([^\s:]+:\t.*\n)+", text), f"only key-value lines in {text!r}")
    info = await client.fdinfo()
    expect_equal(info["drm-driver"], await client.driver(), "drm-driver")
    same = await client.fdinfo(await client.sys.dup(client.fd))
    other = await (await t.client()).fdinfo()
    expect_equal(same["drm-client-id"], info["drm-client-id"], "a duplicate's client id")
    expect(other["drm-client-id"] != info["drm-client-id"], "another open file to have its own id")


@case("FD-2")
async def client_name(t: Target) -> None:
    """A client can name itself, without spaces."""
    client = await _client(t)
    try:
        await client.call(abi.DRM_IOCTL_SET_CLIENT_NAME)
    except OSError:
        raise Skip("no SET_CLIENT_NAME") from None
    await client.call(abi.DRM_IOCTL_SET_CLIENT_NAME, name=b"llama", name_len=5)
    with expect_errno(errno.EINVAL):
        await client.call(abi.DRM_IOCTL_SET_CLIENT_NAME, name=b"a b", name_len=3)
    expect_equal((await client.fdinfo()).get("drm-client-name"), "llama")


@case("FD-3", "FD-4")
async def engine_keys(t: Target) -> None:
    """Busy time is in ns, a capacity is never 0, and cycles have exactly one thing to scale by."""
    info = await (await _client(t)).fdinfo()
    for key, value in info.items():
        if key.startswith("drm-engine-"):
            form = r"[1-9]\d*" if key.startswith("drm-engine-capacity-") else r"\d+ ns"
            expect(re.fullmatch(form, value), f"{key} to match {form}, not be {value!r}")
        elif (engine := key.removeprefix("drm-cycles-")) != key:
            scales = {f"drm-total-cycles-{engine}", f"drm-maxfreq-{engine}"} & info.keys()
            expect_equal(len(scales), 1, f"the number of scales for {key}")
    if not any(key.startswith(("drm-engine-", "drm-cycles-")) for key in info):
        raise Skip("no engines in fdinfo")


@case("FD-5", "FD-6")
async def memory_totals(t: Target) -> None:
    """Totals follow buffers being made, shared, used and closed, in the largest exact unit."""
    client = await _client(t, "drm-active-memory")

    async def sizes() -> list[str]:
        info = await client.fdinfo()
        return [info[f"drm-{kind}-memory"] for kind in ("total", "shared", "active")]

    expect_equal(await sizes(), ["0", "0", "0"], "total, shared and active")
    large = await client.create_buffer(2 << 20)
    expect_equal(await sizes(), ["2 MiB", "0", "0"], "total, shared and active")
    dma_buf, gate = await client.create_dma_buf(4096), await t.gate(client.sys)
    await client.add_implicit_fence(dma_buf, gate.fd, READ)
    expect_equal(await sizes(), ["2052 KiB", "4 KiB", "4 KiB"], "total, shared and active")
    await gate.signal()
    await client.close_buffer(large.handle)
    expect_equal(await sizes(), ["4 KiB", "4 KiB", "0"], "total, shared and active")
