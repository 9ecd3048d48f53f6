"""A measurement, with the run that should reproduce it; and what the model makes of it."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from accelemu.firmware.profile import Profile
from accelemu.tools.run.experiment import Experiment
from accelemu.tools.text import progress
from accelemu.tools.workers import Died, in_order

Document: TypeAlias = Mapping[str, Any]
"""What `run --json` prints."""
Parameters: TypeAlias = Mapping[str, int | str]


@attrs.frozen
class Quantity:
    """What was measured: a time of the run, or something that follows from one."""

    unit: str
    time: Callable[[Document], float]
    """In microseconds."""
    value: Callable[[float, Profile], float] = lambda time, _: time


DEVICE_TIME = Quantity("us", lambda run: run["device_time_us"])
TOTAL_TIME = Quantity("us", lambda run: run["total_time_us"])


def busy(engine: str) -> Callable[[Document], float]:
    return lambda run: run["engines"][engine] * run["device_time_us"]


@attrs.frozen
class Row:
    id: str
    device: str
    case: str
    """What was run, in a few words."""
    measured: float
    target: str
    parameters: Parameters
    quantity: Quantity = DEVICE_TIME
    part: Parameters = attrs.Factory(dict)
    """Smaller sizes, for a run that is long and uniform. The work must be proportional to each.

    The part is run, and so is one with the last of these sizes doubled. The line through the two
    times gives the whole's, so that fixed costs are counted once.
    """
    counted: bool = True
    """Whether the limits on the error apply to it."""

    def matches(self, words: str) -> bool:
        own = f"{self.id} {self.device} {self.case}".replace(",", "")
        return set(words.lower().split()) <= set(own.lower().split())

    def runs(self, *, whole: bool) -> dict[float, Parameters]:
        """The parameters of each run that it takes, by its share of the work."""
        if whole or not self.part:
            return {1.0: self.parameters}
        share, (*_, (last, size)) = 1.0, self.part.items()
        for key, smaller in self.part.items():
            share *= int(smaller) / int(self.parameters[key])
        first = {**self.parameters, **self.part}
        return {share: first, 2 * share: {**first, last: 2 * int(size)}}

    def command(self, device: str) -> str:
        words = ["accelemu", "run", self.target, "--device", device, "--timing-only"]
        for key, value in self.parameters.items():
            words += ["-p", f"{key}={value}"]
        return shlex.join(words)


@attrs.frozen
class Prediction:
    row: Row
    profile: Profile
    value: float
    runs: Mapping[float, Document]
    """By their share of the work."""

    @property
    def error(self) -> float:
        return self.value / self.row.measured - 1

    @property
    def slowness(self) -> float:
        """Its time over the measured time, also where the row is a rate."""
        value, ratio = self.row.quantity.value, self.value / self.row.measured
        return ratio if value(2, self.profile) > value(1, self.profile) else 1 / ratio

    @property
    def share(self) -> float:
        """How much of the work was run."""
        return max(self.runs)

    def time(self, of: Callable[[Document], float]) -> float:
        return _whole(self.runs, of)


class RowError(Exception):
    def __init__(self, row: Row, problem: str) -> None:
        super().__init__(f"{row.id}: {problem}")


def predict(
    cases: Sequence[tuple[Row, Profile]],
    *,
    seed: int = 0,
    jobs: int | None = None,
    whole: bool = False,
) -> list[Prediction]:
    """Run each row on its profile, timing only. Rows that need the same run share it."""
    experiments: list[Experiment] = []

    def number(row: Row, profile: Profile, parameters: Parameters) -> int:
        texts = {key: str(value) for key, value in parameters.items()}
        experiment = Experiment(row.target, (profile,), texts, seed, timing_only=True)
        if experiment not in experiments:
            experiments.append(experiment)
        return experiments.index(experiment)

    plans = [
        {share: number(row, profile, each) for share, each in row.runs(whole=whole).items()}
        for row, profile in cases
    ]
    results = in_order(Experiment.measure, experiments, jobs)
    documents: list[Document] = [
        {"error": Died.MESSAGE} if isinstance(result, Died) else result
        for result in progress(results, "runs", len(experiments))
    ]
    predictions = []
    for (row, profile), plan in zip(cases, plans, strict=True):
        runs = {share: documents[at] for share, at in plan.items()}
        if problem := next((run["error"] for run in runs.values() if "error" in run), None):
            raise RowError(row, problem)
        if (time := _whole(runs, row.quantity.time)) <= 0:
            raise RowError(row, "its run starts no job, so there is nothing to time")
        predictions.append(Prediction(row, profile, row.quantity.value(time, profile), runs))
    return predictions


def mean_error(predictions: Sequence[Prediction]) -> float:
    return sum(abs(each.error) for each in predictions) / len(predictions)


def worst_error(predictions: Sequence[Prediction]) -> float:
    return max(abs(each.error) for each in predictions)


def _whole(runs: Mapping[float, Document], time: Callable[[Document], float]) -> float:
    small, large = min(runs), max(runs)
    if small == large:
        return time(runs[large])
    slope = (time(runs[large]) - time(runs[small])) / (large - small)
    return time(runs[large]) + slope * (1 - large)
