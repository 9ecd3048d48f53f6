"""Runs many trials on all cores, and shrinks one that fails.

Verdicts are taken in the order of their seeds, so the outcome does not depend on how many
processes there are, or on which of them is quickest.
"""

import contextlib
import functools
from collections.abc import Generator

from accelemu.tools import workers
from accelemu.tools.explore.draw import Space
from accelemu.tools.explore.trial import DIED, Trial, Verdict, run_trial
from accelemu.tools.run.experiment import Experiment

_TOO_FEW_TO_SHARE = 4


def search(
    subject: Experiment, space: Space, seeds: range, jobs: int | None, cluster: str | None
) -> Generator[Verdict, None, None]:
    """The verdict on each seed. Close it to stop early."""
    work, trials = functools.partial(run_trial, subject), map(space.draw, seeds)
    jobs = 1 if len(seeds) <= _TOO_FEW_TO_SHARE else jobs
    with contextlib.closing(workers.in_order(work, trials, jobs, cluster)) as verdicts:
        for seed, verdict in zip(seeds, verdicts, strict=True):
            if isinstance(verdict, workers.Died):
                verdict = Verdict(space.draw(seed), verdict.MESSAGE, DIED)
            yield verdict


def shrink(subject: Experiment, failure: Verdict) -> Verdict:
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
