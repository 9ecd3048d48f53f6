"""The driver's page tables, as the device's MMU reads them."""

import errno

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelemu.firmware.core import PageFault
from accelemu.firmware.platform.bus import BusConfig, BusDevice
from accelemu.firmware.queues.mmu import Mmu
from accelemu.kmd.mm.page_table import VA_SIZE, PageTable
from accelemu.uapi import abi

PAGE = 4096
RW = abi.ACCELEMU_PTE_VALID | abi.ACCELEMU_PTE_WRITE


class Space:
    def __init__(self, limit=1000):
        self.bus = BusDevice(None, BusConfig(), 0, None)
        self.tables = PageTable(self.bus.iommu, limit)
        self.mmu = Mmu(self.bus, self.tables.root)

    def buffer(self, pages, seed=0):
        memory = np.random.default_rng(seed).integers(1, 256, pages * PAGE, np.uint8)
        return memory, self.bus.iommu.map(memory)

    def map(self, address, pages, pte):
        self.tables.pin(address, pages * PAGE)
        self.tables.write(address, pages * PAGE, pte)
        self.tables.unpin(address, pages * PAGE)


def test_a_buffer_that_spans_tables_is_one_view_from_wherever_the_walk_began():
    space = Space()
    memory, iova = space.buffer(1500)
    base = (1 << 39) - 700 * PAGE
    space.map(base, 1500, iova | RW)
    space.mmu.check(base + 900 * PAGE, 1, "read")
    view = space.mmu.view(base + 3, len(memory) - 3, "write")
    assert np.shares_memory(view, memory)
    assert np.array_equal(view, memory[3:])
    assert space.mmu.view(base, len(memory) + 1, "read") is None


def test_the_tlb_serves_an_old_translation_until_it_is_invalidated():
    space = Space()
    memory, iova = space.buffer(1)
    space.map(PAGE, 1, iova | RW)
    space.mmu.check(PAGE, 1, "read")
    space.tables.clear(PAGE, PAGE)
    assert space.mmu.read(PAGE, 8) == memory[:8].tobytes()
    space.mmu.invalidate()
    with pytest.raises(PageFault, match="nothing is mapped"):
        space.mmu.read(PAGE, 8)


def test_the_iommu_stops_an_entry_that_points_at_unmapped_memory():
    space = Space()
    _, iova = space.buffer(1)
    space.map(PAGE, 2, iova | RW)
    with pytest.raises(PageFault, match="IOMMU address") as caught:
        space.mmu.read(PAGE, PAGE + 1)
    assert caught.value.address == 2 * PAGE


def test_a_write_that_faults_part_way_changes_nothing():
    space = Space()
    memory, iova = space.buffer(2)
    before = memory.copy()
    space.map(0, 1, iova | RW)
    space.map(PAGE, 1, iova + PAGE | abi.ACCELEMU_PTE_VALID)
    with pytest.raises(PageFault, match="read-only") as caught:
        space.mmu.write(PAGE - 4, bytes(8))
    assert (caught.value.address, caught.value.access) == (PAGE, "write")
    assert np.array_equal(memory, before)


@pytest.mark.parametrize("address", [-PAGE, VA_SIZE, 2**64 - 1, 2**70])
def test_an_address_outside_the_tables_does_not_wrap(address):
    space = Space()
    _, iova = space.buffer(1)
    space.map(0, 1, iova | RW)
    space.map(VA_SIZE - PAGE, 1, iova | RW)
    with pytest.raises(PageFault):
        space.mmu.read(address, 1)


def test_tables_past_the_limit_are_refused_before_any_is_made():
    space = Space(limit=8)
    for size in (6 << 21, VA_SIZE):
        with pytest.raises(OSError, match="page tables") as caught:
            space.tables.pin(0, size)
        assert caught.value.errno == errno.ENOSPC
        assert len(space.tables) == 1


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "b", "sparse", "unmap"]),
            st.integers(0, 11),
            st.integers(1, 6),
            st.integers(0, 2),
        ),
        max_size=12,
    )
)
def test_reads_agree_with_a_dictionary_of_pages_and_no_table_is_left(changes):
    space, pages, first = Space(), {}, 512 - 8
    buffers = {"a": space.buffer(8, 1), "b": space.buffer(8, 2)}
    for what, start, count, offset in changes:
        span = range(first + start, first + start + count)
        if what == "unmap":
            for page in set(span) & set(pages):
                space.tables.clear(page * PAGE, PAGE)
                del pages[page]
        elif what == "sparse":
            space.map(span[0] * PAGE, count, RW | abi.ACCELEMU_PTE_SPARSE)
            pages |= dict.fromkeys(span, bytes(PAGE))
        else:
            memory, iova = buffers[what]
            space.map(span[0] * PAGE, count, iova + offset * PAGE | RW)
            rows = memory.reshape(-1, PAGE)[offset:]
            pages |= {page: row.tobytes() for page, row in zip(span, rows, strict=False)}
        space.mmu.invalidate()
        for page in range(first + 17, first - 2, -1):
            if page in pages and page + 1 in pages:
                assert space.mmu.read(page * PAGE, 2 * PAGE) == pages[page] + pages[page + 1]
            else:
                with pytest.raises(PageFault):
                    space.mmu.read(page * PAGE, 2 * PAGE)
    for page in pages:
        space.tables.clear(page * PAGE, PAGE)
    assert len(space.tables) == 1
