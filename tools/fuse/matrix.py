"""Every pair of a set of tasks, self-pairs included: as a table, a CSV file and a heat map."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import attrs

from accelemu.tools.fuse.comparison import Comparison
from accelemu.tools.fuse.report import values_note
from accelemu.tools.fuse.shortfall import GOAL, ROOM, explanation, has_room
from accelemu.tools.fuse.tasks import Work
from accelemu.tools.plot import figure
from accelemu.tools.spreadsheet import write_csv
from accelemu.tools.text import table
from accelemu.uapi.clock import US
from accelemu.umd.fusion.task import named_apart
from accelemu.umd.fusion.tuner import STRATEGIES

_HEADINGS = (
    *(
        "a",
        "b",
        *(f"{strategy}_us" for strategy in STRATEGIES),
        "best_baseline",
        "declined",
        "gain",
    ),
    *("forced_gain", "forced_gain_low", "forced_gain_high", "lower_bound_us", "busiest_resource"),
    *("recovered", "shortfall"),
)


@attrs.frozen
class Matrix:
    names: Sequence[str]
    comparisons: Sequence[Comparison]
    """In the order of `pairs`."""

    def cells(self) -> list[tuple[int, int, Comparison]]:
        places = itertools.combinations_with_replacement(range(len(self.names)), 2)
        return [(a, b, each) for (a, b), each in zip(places, self.comparisons, strict=True)]

    def as_text(self) -> str:
        rows, notes = [], []
        for a, b, each in self.cells():
            pair, (resource, bound) = f"{self.names[a]} + {self.names[b]}", each.bound
            times = (each.figures[s].time / US for s in ("serial", each.baseline, "forced"))
            rows.append(
                [
                    pair,
                    *(f"{time:,.0f}" for time in (*times, bound / US)),
                    resource,
                    f"{each.forced_gain:.2f}",
                    "{:.2f}-{:.2f}".format(*each.forced_range) if each.varied else "",
                    f"{each.recovered:.0%}" if has_room(each) else "",
                    "declined" * each.tuning.declined,
                ]
            )
            notes += [f"{pair}: {text}" for text in [explanation(each)] if text]
        headings = [
            "pair, in us",
            "serial",
            "baseline",
            "forced",
            "bound",
            "",
            "gain",
            "range",
            "recovered",
            "",
        ]
        roomy = sum(map(has_room, self.comparisons))
        lines = [
            f"The bound is under {ROOM:.0%} of the serial time for {roomy} of {len(rows)} pairs, "
            f"and {roomy - len(notes)} of those recover {GOAL:.0%} of the difference.",
            *notes,
            f"Values: {values_note(list(self.comparisons))}.",
        ]
        findings = [str(finding) for each in self.comparisons for finding in each.findings or ()]
        return "\n\n".join([table(headings, rows, "<>>>><>>><"), "\n".join(lines), *findings])

    def write_csv(self, path: Path) -> None:
        rows = [
            [
                self.names[a],
                self.names[b],
                *(round(each.figures[strategy].time / US, 2) for strategy in STRATEGIES),
                each.baseline,
                str(each.tuning.declined).lower(),
                *(round(gain, 3) for gain in (each.gain, each.forced_gain, *each.forced_range)),
                round(each.bound[1] / US, 2),
                each.bound[0],
                round(each.recovered, 3),
                explanation(each),
            ]
            for a, b, each in self.cells()
        ]
        write_csv(path, _HEADINGS, rows)

    def draw(self, path: Path, device: str) -> None:
        count = len(self.names)
        gains = [[math.nan] * count for _ in range(count)]
        reach = max(0.1, *(abs(each.forced_gain - 1) for each in self.comparisons))
        with figure(path, max(2.2 + 0.85 * count, 5.5), 1.4 + 0.7 * count) as drawing:
            axes = drawing.subplots()
            for a, b, each in self.cells():
                gains[b][a] = gain = each.forced_gain
                style = {
                    "ha": "center",
                    "color": "white" if abs(gain - 1) > 0.6 * reach else "black",
                }
                axes.text(a, b, f"{gain:.2f}x", va="bottom", weight="bold", **style)
                below = ["{:.2f}-{:.2f}".format(*each.forced_range)] * bool(each.varied)
                below += ["declined"] * each.tuning.declined
                axes.text(a, b + 0.05, "\n".join(below), va="top", size=7, **style)
            image = axes.imshow(gains, cmap="RdBu", vmin=1 - reach, vmax=1 + reach, aspect="auto")
            axes.set_xticks(range(count), self.names, rotation=30, ha="right")
            axes.set_yticks(range(count), self.names)
            axes.spines[:].set_visible(False)
            axes.set_title(f"Fused against the best baseline, on a model of {device}")
            drawing.colorbar(image, label="speed-up; under 1 fusing loses")


def pairs(works: Sequence[Work]) -> tuple[list[str], list[list[Work]]]:
    """The tasks' names, and each pair of them."""
    tasks = named_apart([work.task for work in works])
    named = [work._replace(task=task) for work, task in zip(works, tasks, strict=True)]
    groups = itertools.combinations_with_replacement(named, 2)
    return [task.name for task in tasks], [[a, b.twin() if a is b else b] for a, b in groups]
