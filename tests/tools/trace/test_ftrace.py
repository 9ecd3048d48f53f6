"""Real kernels' text: lines written by hand from Linux's formats, and samples where there are."""

import gzip
import os
from pathlib import Path

import pytest
from made_trace import US, ask, trace

from accelemu.tools.trace.reader import load_run

SAMPLES = Path(os.environ.get("ACCELEMU_SAMPLES", Path(__file__).parents[4] / "shared" / "traces"))
COMMANDS = ("summary", "timeline", "fences", "why", "critical-path", "check")


def line(us, event, payload, task="app-10", cpu=0):
    return f"{task:>24} [{cpu:03}] ..... {100 + us / 1e6:12.6f}: {event}: {payload}\n"


def sched(us, stage, fence, ring="gfx", credits=0, dev="gpu0", **where):
    payload = f"dev={dev}, fence={fence}, ring={ring}, job count:0, hw job count:{credits}"
    return line(us, f"drm_sched_job_{stage}", f"{payload}, client_id:7", **where)


def done(us, fence):
    return line(us, "drm_sched_job_done", f"fence={fence} signaled", "<idle>-0")


def job(queued, run, ended, fence, **options):
    queue = sched(queued, "queue", fence, **options)
    return [queue, sched(run, "run", fence, credits=1, **options), done(ended, fence)]


def old(us, event, number, pointer, ring="gfx", entity="e1", **where):
    payload = f"entity={entity}, id={number}, fence={pointer}, ring={ring}"
    return line(us, event, f"{payload}, job count:0, hw job count:0", **where)


def old_job(queued, run, ended, number, pointer, **options):
    return [
        old(queued, "drm_sched_job", number, pointer, **options),
        old(run, "drm_run_job", number, pointer, task="gfx-2", **options),
        line(ended, "drm_sched_process_job", f"fence={pointer} signaled", "<idle>-0"),
    ]


def fence(us, what, context, seqno, driver="drm_sched", timeline="gfx", **where):
    payload = f"driver={driver} timeline={timeline} context={context} seqno={seqno}"
    return line(us, f"dma_fence_{what}", payload, **where)


@pytest.fixture
def save(tmp_path):
    def write(*lines):
        path = tmp_path / "capture.txt"
        path.write_text("".join(lines))
        return path

    return write


def times(run):
    stages = [(job.queued, job.run, job.start, job.done) for job in run.jobs]
    return [tuple(None if time is None else time / US for time in each) for each in stages]


def counts(path):
    jobs = ask("summary", path)["jobs"]
    return jobs["complete"], jobs["incomplete"]


@pytest.mark.parametrize(
    ("prefix", "name", "pid"),
    [
        ("             app-10      [000] .....   100.{}: ", "app", 10),
        ("             app-10      (      9) [003] dNh2.   100.{}: ", "app", 9),
        ("             app-10      (-------) [003] d..1   100.{}: ", "app", 10),
        (" a-1 b:c/0 [x]-10    [127] 100.{}000: ", "a-1 b:c/0 [x]", 10),
        ("           <...>-10    [001]   100.{}:   ", "", 10),
        ("     app-10      1d.h1.  100.{}: ", "app", 10),
        ("             app    10 [002]   100.{}: gpu_scheduler:", "app", 10),
    ],
)
def test_each_form_of_line(save, prefix, name, pid):
    """TRACE-9, TRACE-10, TRACE-12."""
    events = [text.split(": ", 1)[1].replace(": ", ":    ", 1) for text in job(0, 0, 0, "5:1")]
    lines = [prefix.format(f"{us:06}") + text for us, text in zip((1, 3, 10), events, strict=True)]
    run = load_run(save("cpus=4\n", *lines))
    assert times(run) == [(0, 2, 2, 9)]
    assert (run.jobs[0].client.name, run.jobs[0].client.pid) == (name, pid)


def test_a_counter_clock_is_taken_for_nanoseconds(save):
    """TRACE-9."""
    lines = [text.replace("100.", "") for text in job(1000, 3000, 9000, "5:1")]
    run = load_run(save(*lines))
    assert times(run) == [(0, 2, 2, 8)]
    assert any("counter" in note for note in run.source.notes)


def test_added_fields_and_other_events_are_passed_over(save):
    """TRACE-1."""
    lines = [text.replace("\n", ", more=1\n") for text in job(0, 2, 9, "5:1")]
    noise = line(1, "tracing_mark_write", "x-1 [000] 1.0: drm_sched_job_done: fence=9:9 signaled")
    assert times(load_run(save("# tracer: nop\n", lines[0], noise, *lines[1:]))) == [(0, 2, 2, 9)]


def test_a_job_starts_after_the_one_before_it_on_its_own_ring(save):
    """TRACE-2, TRACE-5."""
    lines = [*job(0, 1, 50, "5:1"), *job(2, 3, 70, "7:1"), *job(4, 5, 60, "9:1", dev="gpu1")]
    assert [start for _, _, start, _ in times(load_run(save(*lines)))] == [1, 50, 5]


def test_a_dependency_is_named_as_the_cause(save):
    """TRACE-2, TRACE-4."""
    first, second = job(0, 1, 500, "5:1", ring="sdma"), job(10, 505, 600, "7:1")
    waits = (
        line(10, "drm_sched_job_add_dep", "fence=7:1 depends on fence=5:1"),
        line(11, "drm_sched_job_unschedulable", "fence=7:1 depends on unsignalled fence=5:1"),
    )
    why = ask("why", save(*first, second[0], *waits, *second[1:]), "7:1")
    assert why["causes_us"]["dependency"] == 490


@pytest.mark.parametrize(("at", "cpu", "behind"), [(503, 0, 1), (503, 1, None), (900, 0, None)])
def test_a_timeline_point_holds_what_signalled_just_before_it(save, at, cpu, behind):
    point = fence(at, "signaled", 9, 4, "dma_fence_chain", "unbound", cpu=cpu)
    path = save(*job(0, 1, 500, "5:1"), fence(500, "signaled", 5, 1), point)
    assert ask("why", path, "9:4")["job"] == behind


def test_a_job_run_before_its_dependency_is_still_a_fault(save):
    first, second = job(0, 1, 500, "5:1", ring="sdma"), job(10, 20, 600, "7:1")
    wait = line(10, "drm_sched_job_add_dep", "fence=7:1 depends on fence=5:1")
    assert not ask("check", save(*first, second[0], wait, *second[1:]), status=1)["ok"]


def test_credits_are_what_a_job_adds_to_the_count(save):
    """TRACE-3."""
    run = load_run(
        save(
            sched(0, "queue", "5:1"),
            sched(1, "run", "5:1", credits=3),
            sched(2, "queue", "5:2", credits=3),
            sched(3, "queue", "5:3", credits=3),
            sched(4, "run", "5:2", credits=5),
            done(5, "5:1"),
            sched(6, "run", "5:3", credits=6),
        )
    )
    assert [job.credits for job in run.jobs] == [3, 2, 4]


@pytest.mark.parametrize(("gap", "killed"), [("", True), ("CPU:0 [LOST 2 EVENTS]\n", False)])
def test_two_signals_and_no_run_is_a_kill_unless_events_were_lost(save, gap, killed):
    """TRACE-5."""
    signals = fence(9, "signaled", 4, 1), fence(9, "signaled", 5, 1)
    (only,) = load_run(save(sched(0, "queue", "5:1"), gap, *signals)).jobs
    assert (only.killed, only.complete) == (killed, killed)


def test_a_pointer_is_reused(save):
    """TRACE-6. The second job's end was lost, and the third's must not be taken for it."""
    lines = [*old_job(0, 1, 10, 1, "aa"), *old_job(20, 21, 30, 2, "aa")[:2]]
    run = load_run(save(*lines, *old_job(40, 41, 50, 3, "aa")))
    assert times(run) == [(0, 1, 1, 10), (20, 21, None, None), (40, 41, 41, 50)]


@pytest.mark.parametrize(("asked_at", "blocked"), [(30, ["91:12"]), (110, [])])
def test_wait_dep_blocks_only_on_what_has_not_signalled(save, asked_at, blocked):
    """TRACE-6."""
    copy = old_job(0, 1, 100, 8, "aa", ring="sdma", entity="e2")
    wait = "job ring=gfx, id=8, depends fence=aa, context=91, seq=12"
    lines = [*copy, *old_job(20, 120, 150, 8, "bb"), line(asked_at, "drm_sched_job_wait_dep", wait)]
    first, second = load_run(save(*lines)).jobs
    assert list(map(str, second.dependencies)) == ["91:12"]
    assert list(map(str, second.blocked_on)) == blocked
    assert (second.dependencies[0].job is first) == bool(blocked)


def test_old_jobs_get_their_numbers_from_the_fence_events_beside_them(save):
    lines = [*old_job(0, 1, 10, 1, "aa"), *old_job(20, 21, 30, 2, "bb")]
    ends = fence(30, "signaled", 3, 77, "amdgpu"), lines.pop(), fence(30, "signaled", 41, 6)
    run = load_run(save(*lines, *ends))
    assert [str(job.fence) for job in run.jobs] == ["41:5", "41:6"]
    assert (run.fences[3, 77].job, run.fences[3, 77].role) == (run.jobs[1], "hardware")


def test_fence_events_are_joined_on_32_bits_and_not_on_names(save):
    """TRACE-7."""
    wide = f"{2**32 + 5}:{2**32 + 1}"
    waits = fence(2, "wait_start", 5, 1), fence(12, "wait_end", 5, 1, "detached-driver", "x")
    run = load_run(save(*job(0, 1, 10, wide), fence(10, "signaled", 5, 1), *waits))
    (only,) = run.fences.values()
    assert (str(only), only.driver) == (wide, "drm_sched")
    assert [(wait.start / US, wait.end / US) for wait in only.waits] == [(2, 12)]


AMDGPU = {
    "old": "sched_job=8, timeline=gfx, context=5, seqno=1, ring_name=ffff91cb1ab1bdd0, num_ibs=1",
    "new": "timeline=gfx, fence=5:1, ring_name=gfx, num_ibs=1",
}


@pytest.mark.parametrize("era", AMDGPU)
@pytest.mark.parametrize("with_scheduler", [False, True])
def test_amdgpu_shows_one_job_with_or_without_the_schedulers_events(save, era, with_scheduler):
    others = job(0, 5, 50, "5:1") if era == "new" else old_job(0, 5, 50, 8, "aa")
    submit, run = (
        line(t, e, AMDGPU[era]) for t, e in ((0, "amdgpu_cs_ioctl"), (5, "amdgpu_sched_run_job"))
    )
    found = load_run(save(submit, *others * with_scheduler, run, fence(50, "signaled", 5, 1)))
    assert times(found) == [(0, 5, 5, 50)]
    assert (str(found.jobs[0].fence), found.jobs[0].ring.name) == ("5:1", "gfx")


def xdna(us, step, context, hwctx, tail):
    payload = f"fence=(context:{context}, seqno:1), {hwctx} seq#:0 {step}{tail}"
    return line(us, "xdna_job", payload, "gfx-2")


@pytest.mark.parametrize("tail", ["", ", op=16"])
@pytest.mark.parametrize("scheduler", ["none", "old", "new"])
def test_each_amdxdna_context_is_a_ring(save, scheduler, tail):
    """TRACE-8."""
    lines = []
    for at, context, hwctx in ((0, 5, "hwctx.10.1"), (10, 7, "hwctx.10.2")):
        lines += {
            "none": [],
            "old": old_job(at, at + 2, at + 50, at, context, ring="amdxdna_js", entity=hwctx),
            "new": job(at, at + 2, at + 50, f"{context}:1", ring="amdxdna_js"),
        }[scheduler]
        lines.append(line(at, "amdxdna_debug_point", f"{hwctx}:0 job pushed"))
        lines.append(line(at + 3, "mbox_set_tail", "xdna_mailbox.5 id 0x1d000001 opcode 0x10"))
        steps = {2: "job run", 3: "sent to device", 50: "signaling fence", 55: "job free"}
        lines += [xdna(at + us, step, context, hwctx, tail) for us, step in steps.items()]
    run = load_run(save(*lines))
    assert times(run) == [(0, 2, 2, 50), (10, 12, 12, 60)]
    assert [(job.ring.name, str(job.fence)) for job in run.jobs] == [
        ("hwctx.10.1", "5:1"),
        ("hwctx.10.2", "7:1"),
    ]


def test_job_pushed_can_follow_the_run(save):
    """TRACE-8."""
    run, end = (
        xdna(us, s, 5, "hwctx.10.1", "") for us, s in ((0, "job run"), (9, "signaling fence"))
    )
    pushed = line(2, "amdxdna_debug_point", "hwctx.10.1:0 job pushed")
    assert times(load_run(save(run, pushed, end))) == [(0, 0, 0, 9)]


@pytest.mark.parametrize(
    "marker",
    [
        "CPU:0 [LOST 12 EVENTS]",
        "CPU:0 [LOST EVENTS]",
        "CPU:0 [12 EVENTS DROPPED]",
        "# entries-in-buffer/entries-written: 7/19   #P:4",
    ],
)
def test_lost_events_and_ragged_ends_are_no_faults(save, marker):
    """TRACE-11, TRACE-12."""
    ragged = [done(0, "5:1"), *job(1, 2, 3, "5:2")[1:], *job(4, 5, 6, "5:3"), f"{marker}\n"]
    path = save(*ragged, sched(7, "queue", "5:4"), *job(20, 21, 22, "5:9")[:2])
    assert counts(path) == (1, 4)
    assert ask("check", path)["ok"]
    assert load_run(path).losses


@pytest.mark.parametrize("cut", range(1, 60, 7))
def test_a_last_line_cut_short_adds_nothing_false(save, cut):
    last = fence(30, "signaled", 5, 1002)[: -1 - cut]
    run = load_run(save(*job(0, 1, 10, "5:1001"), fence(10, "signaled", 5, 1001), last))
    assert list(run.fences) == [(5, 1001)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_capture_that_has_been_through_windows(tmp_path, encoding):
    path = tmp_path / "capture"
    text = "".join(job(0, 2, 9, "5:1")).replace("\n", "\r\n").replace(", ring", ",\xa0ring")
    path.write_bytes(gzip.compress(text.encode(encoding)))
    assert times(load_run(path)) == [(0, 2, 2, 9)]


def test_text_with_none_of_our_events_says_what_to_enable(save):
    message = trace("summary", save(line(0, "sched_switch", "prev_comm=a")), status=2)
    assert "no gpu_scheduler, dma_fence, amdgpu or amdxdna events" in message


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample captures are not ours to ship")
class TestSamples:
    @pytest.mark.parametrize(
        ("name", "complete", "never_run", "never_submitted"),
        [
            ("amdgpu-2017-steady", 267, 0, 2),
            ("amdgpu-2017-ragged-start", 3, 90, 26),
            ("perfetto-sched-old", 4, 0, 0),
            ("perfetto-sched-6.17", 1, 0, 0),
        ],
    )
    def test_counts(self, name, complete, never_run, never_submitted):
        path = SAMPLES / f"{name}.txt"
        jobs = load_run(path).jobs
        assert counts(path)[0] == complete
        assert sum(job.run is None for job in jobs) == never_run
        assert sum(job.queued is None for job in jobs) == never_submitted
        for command in COMMANDS:
            assert trace(command, path)

    def test_execution_times_are_perfettos(self):
        jobs = load_run(SAMPLES / "perfetto-sched-old.txt").jobs
        took = [(job.end - job.start) / 1000 for job in jobs]
        assert took == pytest.approx([4729073, 3941571, 25156, 4726312], abs=1000)
