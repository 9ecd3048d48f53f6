"""The mailbox's bytes, and the driver's end of a channel with the test as its firmware."""

import errno
import struct
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelemu.firmware.platform.bus import BusConfig, BusDevice
from accelemu.firmware.platform.iommu import Aperture
from accelemu.firmware.platform.mailbox import BadMessage, Message, Ring
from accelemu.firmware.sim import open_simulator
from accelemu.kmd.drivers.amdxdna.mailbox import Channel
from accelemu.uapi import abi
from accelemu.uapi.clock import US
from accelemu.uapi.structs import sizeof


def describe(sram, size):
    memory = np.zeros(size + 8, np.uint8)
    at = sram.map(memory)
    info = {"buf_addr": at, "buf_size": size, "head_addr": at + size, "tail_addr": at + size + 4}
    return info, memory


def make_ring(size=128):
    sram = Aperture("SRAM", 4096)
    info, memory = describe(sram, size)
    return Ring(sram, abi.mailbox_ring_info(**info)), memory.view("<u4")


def test_messages_have_the_real_firmwares_sizes():
    sizes = {
        "mailbox_header": 16,
        "aie2_create_context": 28,
        "aie2_create_context_reply": 76,
        "aie2_host_buffer": 20,
        "aie2_config_cu": 132,
        "aie2_run_chain": 24,
        "aie2_npu_slot": 52,
        "aie2_cf_slot": 8,
        "aie2_dpu_slot": 24,
    }
    assert {name: sizeof(name) for name in sizes} == sizes


def test_ring_size_must_be_a_power_of_two():
    """MBOX-1."""
    with pytest.raises(BadMessage):
        make_ring(96)


def test_header():
    """MBOX-2."""
    ring, words = make_ring()
    ring.write(Message(0x1D000007, 0x18, struct.pack("<2I", 5, 6)))
    assert words[:6].tolist() == [8, 0x10008, 0x1D000007, 0x18, 5, 6]
    assert words[-2:].tolist() == [0, 24]


def test_a_message_never_wraps_and_the_tail_never_reaches_the_head():
    """MBOX-3."""
    ring, words = make_ring()
    message = Message(1, 2, bytes(16))
    assert [ring.write(message) for _ in range(4)] == [True, True, True, False]
    ring.read()
    assert not ring.write(message)
    ring.read()
    assert ring.write(message)
    assert (words[96 // 4], words[-1]) == (0xDEADFACE, 32)
    assert not ring.write(message)
    assert [ring.read() for _ in range(3)] == [message, message, None]


@given(st.lists(st.none() | st.integers(0, 10), max_size=100))
def test_a_ring_is_a_queue(steps):
    (ring, _), model = make_ring(), deque()
    for number, words in enumerate(steps):
        if words is None:
            assert ring.read() == (model.popleft() if model else None)
        elif ring.write(message := Message(number, 0, b"\xce\xfa\xad\xde" * words)):
            model.append(message)
        else:
            assert model, "an empty ring refused a message of under half its size"


@given(
    st.lists(st.sampled_from([0, 4, 16, 120, 124, 0x10004, 0xDEADFACE]), min_size=34, max_size=34)
)
def test_garbage_is_refused_or_read_but_never_a_crash(garbage):
    ring, words = make_ring()
    words[:] = garbage
    try:
        assert None in [ring.read() for _ in range(9)]
    except BadMessage:
        assert words[-2] != words[-1]


class Rig:
    def __init__(self, sim):
        self.sim, self.log, self.answers = sim, [], []
        self.bus = bus = BusDevice(sim, BusConfig(), US, None)
        rings = abi.mailbox_ring_pair(
            x2i=describe(bus.vram, 128)[0], i2x=describe(bus.vram, 128)[0]
        )
        self.requests, self.replies = Ring(bus.vram, rings.x2i), Ring(bus.vram, rings.i2x)
        self.channel = Channel(bus, "test", rings, 1, self.log.append)

    def post(self, tag):
        def notify(reply):
            self.answers.append((tag, None if reply is None else reply.status))

        self.channel.post(7, abi.aie2_status(), notify)

    async def reply(self, id_, payload):
        self.replies.write(Message(id_, 7, payload))
        self.bus.raise_irq(1)
        await self.sim.sleep(2 * US)


async def test_ids_go_round_and_skip_one_in_use(virtual_clock):
    """MBOX-2."""
    async with open_simulator() as sim:
        rig, ids = Rig(sim), []
        for tag in range(258):
            rig.post(tag)
            ids.append(rig.requests.read().id - 0x1D000000)
            if tag:
                await rig.reply(0x1D000000 + ids[-1], struct.pack("<I", tag))
        assert ids == [*range(256), 1, 2]
        assert rig.answers == [(tag, tag) for tag in range(1, 258)]


async def test_a_full_ring_is_polled_for_100_us(virtual_clock):
    """MBOX-3."""
    async with open_simulator() as sim:
        rig = Rig(sim)
        for tag in range(6):
            rig.post(tag)
        with pytest.raises(TimeoutError) as full:
            await rig.channel.send(7, abi.aie2_status(), print, "aie2_status")
        assert (full.value.errno, sim.now) == (errno.ETIMEDOUT, 100 * US)
        sim.call_later(50 * US, lambda: [rig.requests.read() for _ in range(2)])
        await rig.channel.send(7, abi.aie2_status(), print, "aie2_status")
        assert sim.now == 150 * US


@pytest.mark.parametrize(("id_", "size"), [(0x1D000005, 4), (0, 4), (0x1D000000, 8)])
async def test_a_bad_reply_breaks_the_channel_and_stopping_ends_the_rest(virtual_clock, id_, size):
    """MBOX-4."""
    async with open_simulator() as sim:
        rig = Rig(sim)
        rig.post("old")
        rig.post("new")
        await rig.reply(id_, bytes(size))
        with pytest.raises(BrokenPipeError):
            rig.post("late")
        assert (rig.answers, len(rig.log)) == ([], 1)
        rig.channel.stop()
        assert rig.answers == [("old", None), ("new", None)]
