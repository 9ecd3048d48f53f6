"""Fits a few of a profile's figures to measured rows, by least squares on logarithms.

Most figures cannot be told apart by a handful of rows, and moving them all would fit the noise. So
figures join one at a time, each only if it explains much of the error that is left, and a large
change counts against a figure. Every trial is a run of the whole stack.
"""

import math
import random
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from accelemu.firmware.profile import Figure, Profile
from accelemu.tools.calibrate.rows import Prediction, Row
from accelemu.tools.families import sections_of
from accelemu.uapi.errors import InputError, did_you_mean

Predictor: TypeAlias = Callable[[Sequence[tuple[Row, Profile]]], list[Prediction]]
_Vector: TypeAlias = npt.NDArray[np.float64]

_NUDGE = 0.15
"""Wide enough to step over the jumps that whole tiles and queues make in a time."""
_RELUCTANCE = 0.02
"""Changing a figure e times costs as much as this error in one row."""
_DISTRUST = 0.1
"""The same while figures are being chosen, when slopes are all that is known of large changes."""
_WORTHWHILE = 0.85
"""A figure joins if it leaves at most this share of the squared error."""
_LONGEST_STEP = 1.0
_ROUNDS = 6
_SETTLED = 0.01
_NOT_SPEEDS = ("recovery.", "control.", "sched.")


def split(rows: Sequence[Row], held_out: Sequence[Row], seed: int) -> tuple[list[Row], list[Row]]:
    """Rows to fit, and rows to judge by: a quarter, unless `held_out` has any.

    Repeated measurements of one run stay together, or the judging rows would have been seen.
    """
    cases = list(dict.fromkeys(row.case for row in rows))
    if len(cases) < 3:
        raise InputError(f"a fit needs at least 3 different runs, and there are {len(cases)}")
    drawn = random.Random(seed).sample(cases, max(round(len(cases) / 4), 1))
    unseen = {row.case for row in held_out} or set(drawn)
    if len(unseen) == len(cases):
        raise InputError("hold_out leaves no run to fit")
    return [r for r in rows if r.case not in unseen], [r for r in rows if r.case in unseen]


def fit(
    profile: Profile, rows: Sequence[Row], predict: Predictor, figures: Sequence[str] = ()
) -> dict[str, float]:
    """New values: for all of `figures`, or else for those that it chooses."""
    problem = _Problem(profile, rows, predict, list(dict.fromkeys(figures)) or _speeds(profile))
    change = np.zeros(len(problem.keys))
    [errors] = problem.errors([change])
    slopes = problem.slopes(change, errors)
    if figures:
        for key, column in zip(problem.keys, slopes.T, strict=True):
            if not column.any():
                raise InputError(f"--figure {key}: it changes the time of no row")
    else:
        chosen = _choose(problem, slopes, errors, most=max(len({row.case for row in rows}) // 2, 1))
        problem = _Problem(profile, rows, predict, [problem.keys[at] for at in chosen])
        change, slopes = change[chosen], slopes[:, chosen]
    for _ in range(_ROUNDS if problem.keys else 0):
        step = _step(slopes, errors, change)
        step *= min(1.0, _LONGEST_STEP / max(np.abs(step).max(), _SETTLED))
        trials = [problem.within_limits(change + step * size) for size in (1, 0.4)]
        results = zip(trials, problem.errors(trials), strict=True)
        best, best_errors = min(results, key=lambda result: _cost(*result))
        if _cost(best, best_errors) >= _cost(change, errors):
            break
        moved, change, errors = np.abs(best - change).max(), best, best_errors
        if moved < _SETTLED:
            break
        slopes = problem.slopes(change, errors)
    values = problem.values(change)
    return {key: value for key, value in values.items() if value != profile.figures[key].value}


def fitted(profile: Profile, values: dict[str, float], name: str, source: str) -> Profile:
    changed = {key: Figure(value, "fitted", source) for key, value in values.items()}
    description = f"{profile.name}, fitted to {source}"
    figures = {**profile.figures, **changed}
    return attrs.evolve(profile, name=name, description=description, figures=figures)


class _Problem:
    """A point is the logarithm of each figure's new value over its old."""

    def __init__(
        self, profile: Profile, rows: Sequence[Row], predict: Predictor, keys: list[str]
    ) -> None:
        self.keys = keys
        self._profile, self._rows, self._predict = profile, rows, predict
        limits = _limits(profile)
        for key in keys:
            if key not in profile.figures:
                raise InputError(f"--figure {key}: no such figure; {did_you_mean(key, limits)}")
            if key not in limits:
                raise InputError(f"--figure {key}: only a rate or a time above 0 can be fitted")
        self._old = np.array([profile.figures[key].value for key in keys], np.float64)
        self._low, self._high = np.array([limits[key] for key in keys]).reshape(-1, 2).T

    def values(self, change: _Vector) -> dict[str, float]:
        rounded = [float(f"{value:.4g}") for value in self._old * np.exp(change)]
        new = np.where(change == 0, self._old, np.clip(rounded, self._low, self._high))
        return dict(zip(self.keys, new.tolist(), strict=True))

    def within_limits(self, change: _Vector) -> _Vector:
        return np.log(np.clip(self._old * np.exp(change), self._low, self._high) / self._old)

    def errors(self, changes: Sequence[_Vector]) -> _Vector:
        """For each point, those of the rows. One batch, so that it fills the cores."""
        profiles = [self._profile.override(self.values(change)) for change in changes]
        found = self._predict([(row, profile) for profile in profiles for row in self._rows])
        return np.array([math.log1p(each.error) for each in found]).reshape(len(changes), -1)

    def slopes(self, change: _Vector, errors: _Vector) -> _Vector:
        """Of each row's error along each figure."""
        room = self._old * np.exp(change + _NUDGE) <= self._high
        nudges = np.where(room, _NUDGE, -_NUDGE)
        slopes: _Vector = (self.errors(list(change + np.diag(nudges))) - errors).T / nudges
        return slopes


def _limits(profile: Profile) -> dict[str, tuple[float, float]]:
    """Of the figures that can be scaled."""
    return {
        key: (field.metadata.get("low", 0), field.metadata.get("high", math.inf))
        for section in sections_of(profile)
        for field in attrs.fields(section)  # type: ignore[arg-type]
        if field.type is float and profile.figures[key := f"{section.TABLE}.{field.name}"].value
    }


def _speeds(profile: Profile) -> list[str]:
    """What the vendor documents is not in doubt, and neither are limits and timeouts."""
    return [
        key
        for key in _limits(profile)
        if profile.figures[key].status != "documented"
        and not (key.startswith(_NOT_SPEEDS) or key.endswith("_ms"))
    ]


def _choose(problem: _Problem, slopes: _Vector, errors: _Vector, most: int) -> list[int]:
    """Forward selection, taking the slopes to hold all the way."""

    def left(columns: list[int]) -> float:
        change = np.zeros(len(problem.keys))
        change[columns] = _step(slopes[:, columns], errors, change[columns], _DISTRUST)
        change = problem.within_limits(change)
        return _cost(change, errors + slopes @ change, _DISTRUST)

    chosen: list[int] = []
    cost = float(errors @ errors)
    while len(chosen) < min(most, slopes.shape[1]) and cost > len(errors) * _SETTLED**2:
        others = (at for at in range(slopes.shape[1]) if at not in chosen)
        lower, best = min((left([*chosen, at]), at) for at in others)
        if lower > _WORTHWHILE * cost:
            break
        chosen, cost = [*chosen, best], lower
    return chosen


def _step(
    slopes: _Vector, errors: _Vector, change: _Vector, weight: float = _RELUCTANCE
) -> _Vector:
    """Gauss-Newton's, for `_cost`."""
    curvature = slopes.T @ slopes + weight**2 * np.eye(len(change))
    gradient = slopes.T @ errors + weight**2 * change
    return -np.linalg.solve(curvature, gradient).astype(np.float64)


def _cost(change: _Vector, errors: _Vector, weight: float = _RELUCTANCE) -> float:
    return float(errors @ errors + weight**2 * change @ change)
