import errno
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelemu.kmd.mm.gpuvm import GpuVm, MapOp, Mapping, RemapOp, UnmapOp

PAGE = 4096

# The output of Linux's own two functions on these inputs. `a[0,2)@10` is buffer a at pages 0 and 1,
# from its page 10; U unmaps, R keeps (left, right), k is the keep hint, and M maps the request.
SPLIT_AND_MERGE = {
    "SM-1": ("a[0,1)@10", "a[0,1)@10", "Uk, M"),
    "SM-2": ("a[0,1)@10", "a[0,1)@20", "U, M"),
    "SM-3": ("a[0,1)@10", "b[0,1)@10", "U, M"),
    "SM-4": ("a[0,1)@10", "a[0,2)@10", "Uk, M"),
    "SM-5": ("a[0,2)@10", "b[0,1)@10", "R(-, a[1,2)@11), M"),
    "SM-6": ("a[0,2)@10", "a[0,1)@10", "Rk(-, a[1,2)@11), M"),
    "SM-7": ("a[0,2)@10", "b[1,2)@20", "R(a[0,1)@10, -), M"),
    "SM-8": ("a[0,2)@10", "a[1,2)@11", "Rk(a[0,1)@10, -), M"),
    "SM-9": ("a[0,2)@10", "b[1,3)@20", "R(a[0,1)@10, -), M"),
    "SM-10": ("a[0,2)@10", "a[1,3)@11", "Rk(a[0,1)@10, -), M"),
    "SM-11": ("a[0,3)@10", "b[1,2)@20", "R(a[0,1)@10, a[2,3)@12), M"),
    "SM-12": ("a[0,3)@10", "a[1,2)@11", "Rk(a[0,1)@10, a[2,3)@12), M"),
    "SM-13": ("a[1,2)@11", "a[0,2)@10", "Uk, M"),
    "SM-14": ("a[1,2)@11", "a[0,3)@10", "Uk, M"),
    "SM-15": ("a[1,3)@10", "b[0,2)@20", "R(-, a[2,3)@11), M"),
    "SM-16": ("a[1,3)@11", "a[0,2)@10", "Rk(-, a[2,3)@12), M"),
    "SM-17": ("a[0,1)@10", "a[1,2)@11", "M"),
    "SM-18": (
        "a[0,2)@10 b[2,3)@0 c[3,5)@30",
        "b[1,4)@20",
        "R(a[0,1)@10, -), U, R(-, c[4,5)@31), M",
    ),
    "SM-19": ("a[0,3)@10", "[1,2)", "R(a[0,1)@10, a[2,3)@12)"),
    "SM-20": ("a[0,2)@10", "[0,1)", "R(-, a[1,2)@11)"),
    "SM-21": ("a[0,2)@10", "[1,3)", "R(a[0,1)@10, -)"),
    "SM-22": ("a[1,2)@10", "[0,3)", "U"),
    "SM-23": ("a[0,2)@10 b[2,3)@0 c[3,5)@30", "[1,4)", "R(a[0,1)@10, -), U, R(-, c[4,5)@31)"),
    "SM-24": ("a[0,1)@10", "[1,2)", ""),
}


def parse(text):
    bo, start, end, offset = re.fullmatch(r"(\w)?\[(\d+),(\d+)\)(?:@(\d+))?", text).groups()
    return Mapping(int(start) * PAGE, (int(end) - int(start)) * PAGE, bo, int(offset or 0) * PAGE)


def show(item):
    match item:
        case None:
            return "-"
        case Mapping():
            return f"{item.bo}[{item.address // PAGE},{item.end // PAGE})@{item.offset // PAGE}"
        case MapOp():
            return "M"
        case UnmapOp():
            return "U" + "k" * item.keep
        case RemapOp():
            return f"R{'k' * item.keep}({show(item.prev)}, {show(item.next)})"


def ops_for(vm, text):
    request = parse(text)
    return vm.map_ops(request) if request.bo else vm.unmap_ops(request.address, request.size)


def bind(vm, text):
    for op in ops_for(vm, text):
        vm.apply(op)


@pytest.mark.parametrize(
    ("existing", "asked", "ops"), SPLIT_AND_MERGE.values(), ids=SPLIT_AND_MERGE
)
def test_split_and_merge_gives_linuxs_ops(existing, asked, ops):
    """VM-2, VM-3, VM-4, VM-5 (rows 1 and 15)."""
    vm = GpuVm(0, 64 * PAGE)
    for text in existing.split():
        vm.insert(parse(text))
    assert ", ".join(map(show, ops_for(vm, asked))) == ops
    assert " ".join(map(show, vm)) == existing


@pytest.mark.parametrize(
    ("first", "pages"), [(0, 2), (63, 3), (2, 0), (3, -1), (9, 2), (11, 2), (8, 8), (2, 2**64)]
)
def test_a_range_outside_the_users_part_is_refused(first, pages):
    """VM-1."""
    vm = GpuVm(PAGE, 64 * PAGE, reserved=(10 * PAGE, 2 * PAGE))
    request = Mapping(first * PAGE, pages * PAGE, "a")
    for call in (vm.insert, vm.map_ops, lambda m: vm.unmap_ops(m.address, m.size)):
        with pytest.raises(OSError, match="range") as raised:
            call(request)
        assert raised.value.errno == errno.EINVAL


def test_a_raw_insert_may_touch_but_not_overlap():
    """VM-1."""
    vm = GpuVm(0, 8 * PAGE, reserved=(0, PAGE))
    for text in ("a[2,4)@0", "a[1,2)@0", "a[4,8)@0"):
        vm.insert(parse(text))
    with pytest.raises(FileExistsError):
        vm.insert(parse("b[3,4)@0"))
    assert len(vm) == 3


def test_sparse_mappings_are_never_kept():
    """VM-3."""
    vm = GpuVm(0, 8 * PAGE)
    vm.insert(Mapping(0, PAGE, None))
    assert [show(op) for op in vm.map_ops(Mapping(0, PAGE, None))] == ["U", "M"]


def test_one_link_lives_from_the_first_mapping_to_the_last():
    """VM-6."""
    log = []
    vm = GpuVm(
        0,
        8 * PAGE,
        on_link=lambda link: log.append(f"+{link.bo}"),
        on_unlink=lambda link: log.append(f"-{link.bo}"),
    )
    for text in ("a[0,3)@0", "[1,2)", "a[5,6)@0", "[0,3)"):
        bind(vm, text)
    assert log == ["+a"]
    held = vm.obtain("a")
    bind(vm, "b[5,6)@0")
    assert log == ["+a", "+b"]
    held.put()
    assert log == ["+a", "+b", "-a"]


def test_external_and_evicted_lists_follow_the_links():
    """VM-7."""
    vm = GpuVm(0, 8 * PAGE, is_external=lambda bo: bo == "e")
    bind(vm, "p[0,1)@0")
    bind(vm, "e[1,2)@0")
    for link in vm.links.values():
        link.set_evicted(True)
    assert (list(vm.external), list(vm.evicted)) == (["e"], ["p", "e"])
    vm.links["p"].set_evicted(False)
    bind(vm, "[1,2)")
    assert (vm.external, vm.evicted, list(vm.links)) == ({}, {}, ["p"])


requests = st.tuples(
    st.sampled_from(["a", "b", None, "unmap"]),
    st.integers(0, 15),
    st.integers(1, 8),
    st.integers(0, 16),
    st.integers(0, 1),
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(requests, min_size=4, max_size=25))
def test_any_sequence_agrees_with_a_page_by_page_model(sequence):
    """VM-1 to VM-4, VM-6. `table` is what a driver that only follows the ops would have."""
    vm, model, table = GpuVm(0, 24), {}, {}

    def pages(m):
        return {m.address + i: (m.bo, m.offset + i, m.flags) for i in range(m.size)}

    for bo, first, count, offset, flags in sequence:
        for i in range(count):
            model.pop(first + i, None)
            if bo != "unmap":
                model[first + i] = (bo, offset + i, flags)
        request = Mapping(first, count, bo, offset, flags)
        for op in vm.unmap_ops(first, count) if bo == "unmap" else vm.map_ops(request):
            if isinstance(op, MapOp):
                table.update(pages(op.mapping))
            else:
                whole = op.mapping.address, op.mapping.size
                start, size = op.hole if isinstance(op, RemapOp) else whole
                for page in range(start, start + size):
                    old = table.pop(page)
                    assert op.keep == (old[0] is not None and old[:2] == model.get(page, ())[:2])
            vm.apply(op)
        assert table == model
        assert [entry for m in vm for entry in pages(m).items()] == sorted(model.items())
        assert {p: pages(m)[p] for p in range(24) if (m := vm.find(p))} == model
        assert set(vm.links) == {bo for bo, _, _ in model.values()} - {None}
        for link in vm.links.values():
            assert link.mappings == {m.address: m for m in vm if m.bo == link.bo}
