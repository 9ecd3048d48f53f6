"""VTCM between clients, and what contexts may do to one another."""

import numpy as np
import pytest
import trio

from accelemu.uapi.clock import MS
from accelemu.uapi.trace.engine import Stall
from accelemu.umd import VTCM, Copy, DType, Gather, HexagonBuilder, JobError, Layout, Matmul, Tile

SECRET = 0x1234_5678_9ABC


def write_secret():
    cb = HexagonBuilder()
    cb.store(VTCM + 4096, SECRET, 8)
    return cb


async def read_vtcm(device, stream):
    out, cb = await device.buffer(1, np.int64), HexagonBuilder()
    cb.store(cb.arg(0), cb.load(VTCM + 4096, 8), 8)
    await stream.run(cb, out)
    return out.array[0]


@pytest.mark.parametrize(("pause", "kept"), [(0.005, True), (0.02, False)])
async def test_an_idle_client_keeps_vtcm_for_10_ms(device, stream, pause, kept):
    """VTCM-1, VTCM-4"""
    await stream.run(write_secret())
    await trio.sleep(pause)
    assert (await read_vtcm(device, stream) == SECRET) == kept


async def test_a_rival_finds_garbage_and_so_does_the_first_client_afterwards(
    machine, device, stream
):
    """VTCM-4"""
    rival = await machine.open_device()
    await stream.run(write_secret())
    assert await read_vtcm(rival, await rival.stream()) not in (SECRET, 0)
    assert await read_vtcm(device, stream) != SECRET


def delay(seconds):
    cb = HexagonBuilder()
    cb.delay(seconds)
    return cb


async def test_a_rival_waits_for_the_batch_in_progress_and_no_longer(machine, stream, recorder):
    """VTCM-3, CTX-2"""
    rival = await (await machine.open_device()).stream()
    ours = [await stream.launch(delay(0.003)) for _ in range(2)]
    await trio.sleep(0.001)
    theirs = await rival.launch(delay(0.001))
    await ours[1].wait()
    ends = [recorder.jobs()[event.job][1] / MS for event in (ours[0], theirs, ours[1])]
    assert ends == pytest.approx([3, 4, 7], abs=0.1)
    waits = [end - stall.start for end, stall in recorder.of(Stall) if stall.on == "VTCM"]
    assert max(waits) / MS == pytest.approx(2, abs=0.1)


async def test_acquiring_gives_up_after_a_second_and_names_the_holder(machine, stream):
    """VTCM-2"""
    rival = await (await machine.open_device()).stream()
    long = await stream.launch(delay(1.5))
    with pytest.raises(JobError, match="gave up after waiting 1 s for VTCM, held by"):
        await rival.run(delay(0))
    await long.wait()


async def test_a_hung_holder_is_removed_before_its_rival_gives_up(machine, device, stream):
    """HOST-5"""
    rival = await (await machine.open_device()).stream()
    cb = HexagonBuilder()
    cb.delay(0.001)
    cb.poll(cb.arg(0), 1)
    hung = await stream.launch(cb, await device.buffer(4))
    await rival.run(delay(0))
    with pytest.raises(
        JobError, match=r"(?s)hung: .*waits for the word at 0x\w+ to reach 1; it is 0"
    ):
        await hung.wait()


async def test_a_layout_that_does_not_fit_fails_before_any_work(device, stream, recorder):
    """VTCM-5"""
    cb = HexagonBuilder()
    cb.require(VTCM, (8 << 20) + 1)
    cb.run(Copy(VTCM, VTCM + 128, 128))
    with pytest.raises(JobError, match="needs 8,388,609 bytes, and VTCM has 8,388,608"):
        await stream.run(cb)
    assert not recorder.ops()


TILED = Tile(VTCM, DType.F16, Layout.HMX)
WEIGHTS = TILED._replace(layout=Layout.HMX_WEIGHT)


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (TILED._replace(address=1 << 20), r"'a' must be in VTCM"),
        (TILED._replace(address=VTCM + 1024), "not aligned to 2048"),
        (TILED._replace(layout=Layout.ROW_MAJOR), "must have layout HMX"),
        (TILED._replace(dtype=DType.BF16), "F16 by F16"),
        (TILED._replace(address=VTCM + (8 << 20)), "VTCM overflow"),
    ],
)
async def test_hmx_refuses_what_it_cannot_read(stream, a, message):
    """VTCM-6, TILE-1"""
    cb = HexagonBuilder()
    cb.hmx_push(Matmul(TILED, a, WEIGHTS, 32, 32, 32))
    with pytest.raises(JobError, match=f"{message}.*MATMUL at offset 0x0"):
        await stream.run(cb)


async def test_a_gather_works_only_within_vtcm(device, stream):
    """VTCM-6"""
    table = np.arange(40, dtype=np.int32).reshape(10, 4)
    buffers = [await device.upload(table), await device.upload([9, 0, 9], "i4")]
    out, cb = await device.buffer((3, 4), np.int32), HexagonBuilder()
    cb.run(Copy(VTCM, cb.arg(0), table.nbytes))
    cb.run(Gather(VTCM + 256, cb.arg(3), cb.arg(1), 16, 3, 10))
    cb.run(Copy(cb.arg(2), VTCM + 256, 48))
    await stream.run(cb, *buffers, out, VTCM)
    assert (out.array == table[[9, 0, 9]]).all()
    with pytest.raises(JobError, match="table of a gather must be in VTCM"):
        await stream.run(cb, *buffers, out, buffers[0])
