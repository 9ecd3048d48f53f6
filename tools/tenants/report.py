"""The comparison of a mix's trials, for a person and as JSON."""

import functools
import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from accelemu.tools.tenants import picture
from accelemu.tools.tenants.clients import Family
from accelemu.tools.tenants.figures import Trial, Usage
from accelemu.tools.tenants.mix import Mix, Tenant
from accelemu.tools.tenants.picture import LETTERS
from accelemu.tools.tenants.sharing import WAYS
from accelemu.tools.text import table
from accelemu.uapi.clock import MS, US, format_time

_NARROWEST = 30


@attrs.frozen
class Comparison:
    mix: Mix
    family: Family
    results: Mapping[str, Trial | str]
    """By way of sharing: its trial, or why there was none."""

    def as_document(self) -> dict[str, Any]:
        return {
            "duration_us": self.mix.duration_ms * MS / US,
            "tenants": [attrs.asdict(tenant) for tenant in self.mix.tenants],
            "sharing": {
                way: {"possible": False, "note": result}
                if isinstance(result, str)
                else {
                    "possible": True,
                    "note": self._note(way),
                    "tenants": {use.tenant.name: _usage_document(use) for use in result.usages},
                }
                for way, result in self.results.items()
            },
        }

    def as_text(self, width: int) -> str:
        width = max(width, _NARROWEST)
        wrap = functools.partial(textwrap.fill, width=width)

        tenants = zip(LETTERS, self.mix.tenants, strict=False)
        rows = [(letter, tenant.name, *_describe(tenant)) for letter, tenant in tenants]
        parts = [table(("", "tenant", "requests", "each of", "priority"), rows)]
        for way, result in self.results.items():
            if isinstance(result, str):
                parts.append(wrap(f"{way}: not possible: {result}."))
                continue
            meaning = WAYS[way].format(units=f"{self.family.unit}s")
            drawn = picture.draw(result, self.family.columns, self.family.unit, width)
            parts.append(f"{wrap(f'{way}: {meaning}. {self._note(way)}')}\n{drawn}")
        return "\n\n".join([*parts, wrap(picture.LEGEND), self._figures()])

    def _note(self, way: str) -> str:
        return self.family.turns_note if way != "spatial" and self.mix.tenants[1:] else ""

    def _figures(self) -> str:
        trials = [result for result in self.results.values() if isinstance(result, Trial)]
        rows = [
            (LETTERS[at] if trial is trials[0] else "", trial.way, *_usage_row(trial.usages[at]))
            for at in range(len(self.mix.tenants))
            for trial in trials
        ]
        where = f"{self.family.unit}s"
        headings = (
            "",
            "sharing",
            where,
            "matmuls/s",
            "done",
            "p50",
            "p99",
            "late",
            "reconfiguring",
        )
        return table(headings, rows, "<<<>>>>>>")


def _describe(tenant: Tenant) -> tuple[str, str, str]:
    when = f"every {tenant.period_ms:g} ms" if tenant.periodic else "back to back"
    shape = f"{tenant.m}x{tenant.k}x{tenant.n} {tenant.dtype}"
    return when, f"{tenant.matmuls} x {shape}", tenant.priority


def _usage_row(usage: Usage) -> tuple[str, ...]:
    p50, p99 = ("-" if ps is None else format_time(ps) for ps in map(usage.latency, (50, 99)))
    late = f"{usage.late:,}" if usage.tenant.periodic else ""
    costs = usage.reconfigurations
    cost = f"{format_time(sum(costs))} in {len(costs)}" if costs else "none"
    counts = f"{usage.rate:,.0f}", f"{len(usage.latencies):,}"
    return _ranges(usage.columns), *counts, p50, p99, late, cost


def _usage_document(usage: Usage) -> dict[str, Any]:
    p50, p99 = (None if ps is None else ps / US for ps in map(usage.latency, (50, 99)))
    return {
        "columns": usage.columns,
        "matmuls": usage.matmuls,
        "matmuls_per_s": usage.rate,
        "gops": usage.gops,
        "requests": len(usage.latencies),
        "p50_us": p50,
        "p99_us": p99,
        "late": usage.late if usage.tenant.periodic else None,
        "reconfigurations": len(usage.reconfigurations),
        "reconfiguration_us": sum(usage.reconfigurations) / US,
    }


def _ranges(numbers: Sequence[int]) -> str:
    """Rising numbers, as in `0-3,6`."""
    runs = itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in spans)
