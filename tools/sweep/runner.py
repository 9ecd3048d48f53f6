"""Runs the points of a grid that its journal lacks."""

import contextlib
from collections.abc import Callable

from accelemu.tools import workers
from accelemu.tools.run.experiment import Experiment
from accelemu.tools.sweep.grid import Grid, Point
from accelemu.tools.sweep.journal import Journal, point_digest, shared_digest
from accelemu.tools.sweep.results import ERROR, Figures, Results, figures_of
from accelemu.tools.text import progress
from accelemu.uapi.errors import InputError


def sweep(
    grid: Grid,
    journal: Journal,
    jobs: int | None,
    cluster: str | None,
    resumed: Callable[[int], object],
) -> Results:
    """`resumed` is told how many points the journal had, if any."""
    shared = shared_digest(grid.base)
    done: dict[Point, Figures] = {}
    pending: list[tuple[Point, str, Experiment]] = []
    kept = 0
    for point in grid:
        try:
            run = grid.experiment(point)
        except InputError as error:
            done[point] = {ERROR: str(error)}
            continue
        if (key := point_digest(shared, run)) in journal.known:
            done[point], kept = journal.known[key], kept + 1
        else:
            pending.append((point, key, run))
    if kept:
        resumed(kept)
    runs = [run for *_, run in pending]
    with contextlib.closing(workers.as_completed(_measure, runs, jobs, cluster)) as results:
        for index, figures in progress(results, "points", len(runs)):
            point, key, _ = pending[index]
            if isinstance(figures, workers.Died):
                done[point] = {ERROR: figures.MESSAGE}
            else:
                done[point] = figures
                journal.add(key, figures)
    return Results.of(grid.axes, ((point, done[point]) for point in grid))


def _measure(run: Experiment) -> Figures:
    document = run.measure()
    if ERROR in document and not document["jobs"]:  # Times of zero would pass for results.
        return {ERROR: document[ERROR]}
    return figures_of(document)
