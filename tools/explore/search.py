"""Runs many trials on all cores, and shrinks one that fails.

Verdicts are taken in the order of their seeds, so the outcome does not depend on how many
processes there are, or on which of them is quickest.
"""

import collections
import concurrent.futures
import functools
import itertools
import multiprocessing
import signal
from collections.abc import Generator

from accelemu.tools.explore.draw import Space
from accelemu.tools.explore.trial import Subject, Trial, Verdict, run_trial

_BATCH = 4


def search(
    subject: Subject, space: Space, seeds: range, jobs: int
) -> Generator[Verdict, None, None]:
    """The verdict on each seed. Close it to stop early."""
    batches = (seeds[at : at + _BATCH] for at in range(0, len(seeds), _BATCH))
    work = functools.partial(_run_batch, subject, space)
    if jobs == 1 or len(seeds) <= _BATCH:
        for seed in seeds:
            yield run_trial(subject, space.draw(seed))
        return
    pool = concurrent.futures.ProcessPoolExecutor(
        jobs, multiprocessing.get_context("spawn"), _leave_ctrl_c_to_the_parent
    )
    try:
        ahead = itertools.islice(batches, 4 * jobs)
        running = collections.deque(pool.submit(work, batch) for batch in ahead)
        while running:
            running.extend(pool.submit(work, batch) for batch in itertools.islice(batches, 1))
            yield from running.popleft().result()
    finally:
        workers = list(pool._processes.values())
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:  # They may be deep in trials that nobody wants any more.
            worker.terminate()


def shrink(subject: Subject, failure: Verdict) -> Verdict:
    """The same failure, with perturbations of which no single one can be left out."""

    def attempt(seed: int, perturbations: tuple[str, ...]) -> bool:
        nonlocal failure
        verdict = run_trial(subject, Trial(seed, perturbations))
        if verdict.signature == failure.signature:
            failure = verdict
        return failure is verdict

    seed = failure.trial.seed
    if failure.trial.perturbations and not attempt(seed, ()):
        attempt(seed, failure.struck)
    size = len(failure.trial.perturbations)
    while size > 1:  # Zeller's delta debugging: leave out halves, then quarters, and so on.
        size, shrank = size // 2, True
        while shrank:
            kept = failure.trial.perturbations
            starts = range(0, len(kept), size)
            shrank = any(attempt(seed, kept[:at] + kept[at + size :]) for at in starts)
    if seed and attempt(0, failure.trial.perturbations):
        return shrink(subject, failure)
    return failure


def _run_batch(subject: Subject, space: Space, seeds: range) -> list[Verdict]:
    return [run_trial(subject, space.draw(seed)) for seed in seeds]


def _leave_ctrl_c_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
