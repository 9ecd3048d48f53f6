"""The scheduling passes, on ops that are nothing but the blocks that they touch."""

import random

import pytest

from accelemu.uapi import InputError
from accelemu.umd.graph.runlist import most_live, run_list
from accelemu.umd.graph.schedule import Action, Block, Op, schedule
from accelemu.umd.graph.spill import Transfer

PAGE = 2048


def random_ops(rng, count):
    blocks, ops = [], []
    for index in range(count):
        reads = rng.sample(blocks[-12:], min(len(blocks), rng.randrange(3)))
        if blocks and rng.random() < 0.25:
            target = rng.choice(blocks[-12:])
        else:
            size = rng.randrange(1, 4 * PAGE)
            blocks.append(target := Block(f"b{index}", size, tcm=rng.random() < 0.85))
        resource = rng.choice(["hvx", "hmx", "dma"])
        excludes = ("hmx",) * (resource == "hvx" and rng.random() < 0.3)
        cost = rng.randrange(1, 200)
        own = tuple(reads), (target,), resource != "hvx", cost
        ops.append(Op(f"op{index}", resource, *own, excludes=excludes))
    return ops


def play(steps, late, depth):
    """What each op read, in a memory of pages. A launch takes effect at once, or at its wait."""
    memory, seen, queues = {}, {}, {"hmx": [], "dma": []}
    for action, op, addresses in steps:

        def pages(block, addresses=addresses):
            count = block.room // PAGE
            if block.tcm:
                return [addresses[block] // PAGE + at for at in range(count)]
            return [(block, at) for at in range(count)]

        if action == Action.WAIT:
            assert queues[op.resource].pop(0) is op
        elif action == Action.LAUNCH:
            queues[op.resource].append(op)
            assert len(queues[op.resource]) <= depth
        assert not any(queues[name] for name in op.excludes)
        if action in (Action.RUN, Action.WAIT if late(op) else Action.LAUNCH):
            values = [memory.get(page) for block in op.reads for page in pages(block)]
            if not isinstance(op.work, Transfer):
                seen[op.name], values = set(values), [op.name] * len(pages(op.writes[0]))
            memory.update(zip(pages(op.writes[0]), values, strict=True))
    assert queues == {"hmx": [], "dma": []}
    return seen


@pytest.mark.parametrize("seed", range(30))
def test_each_op_reads_what_it_would_in_the_order_given_whatever_the_timing(seed):
    """QNN-1 to QNN-5."""
    rng = random.Random(seed)
    ops, capacity = random_ops(rng, 60), rng.choice([12, 16, 24, 200]) * PAGE
    writers, expected = {}, {}
    for op in ops:
        expected[op.name] = {writers[block] for block in op.reads}
        writers[op.writes[0]] = op.name
    depths = {"hmx": 3, "dma": 3}
    planned = schedule(ops, capacity, window=rng.choice([0, 1, 4, 50]), depths=depths)
    reach = max(at + block.room for step in planned.steps for block, at in step.addresses.items())
    assert reach == planned.peak <= capacity
    slow = set(rng.sample(list(planned.needs), 30))
    for late in (lambda _: False, lambda _: True, slow.__contains__):
        assert play(planned.steps, late, 3) == expected


def test_the_run_list_finishes_a_branch_before_it_starts_the_next():
    """QNN-2."""
    wide = [Block(f"wide{n}", 10 * PAGE) for n in range(4)]
    narrow = [Block(f"narrow{n}", PAGE) for n in range(4)]
    ops = [Op("expand", "hvx", (), (block,)) for block in wide]
    ops += [Op("reduce", "hvx", (a,), (b,)) for a, b in zip(wide, narrow, strict=True)]
    ops.append(Op("join", "hvx", tuple(narrow)))
    assert (most_live(ops), most_live(run_list(ops))) == (41 * PAGE, 14 * PAGE)


def test_a_wider_window_spills_what_a_narrow_one_keeps():
    """QNN-3: `kept` waits in VTCM beside one link of a chain, but not beside three."""
    kept, links = Block("kept", 2 * PAGE), [Block(f"link{n}", 2 * PAGE) for n in range(8)]
    ops = [Op("keep", "hvx", (), (kept, links[0]))]
    ops += [Op("step", "hvx", (links[n],), (links[n + 1],)) for n in range(7)]
    ops.append(Op("use", "hvx", (kept, links[-1])))
    narrow, wide = (schedule(ops, 6 * PAGE, window=window) for window in (0, 1))
    assert (narrow.spill_bytes, wide.spill_bytes) == (0, 2 * kept.size)


def test_an_op_that_vtcm_cannot_hold_is_refused():
    with pytest.raises(InputError, match="big needs 4,096 bytes, and 2,048 are available"):
        schedule([Op("big", "hvx", (), (Block("b", PAGE + 1),))], PAGE)
