"""Turns a seed into a trial.

As in probabilistic concurrency testing (Burckhardt and others, 2010), most bugs need only one to
three things to happen out of turn. So a trial has that many *priority-change points*, at which one
party is held up for long enough that the others overtake it, among a sprinkling of small jitter.
The points are spread evenly over the occasions that an undisturbed run had.
"""

import math
import random
from collections.abc import Mapping

import attrs

from accelemu.tools.explore.trial import Trial
from accelemu.tools.faults import KINDS, format_duration
from accelemu.uapi.clock import MS, NS, US

_JITTER = (200 * NS, 20 * US)
_LONGEST_HOLD = 50 * MS
"""Far below any driver's timeout, so that a schedule stays one that a healthy machine has."""
_CAUSES = {"failed-reset": ["hang"], "failed-device-reset": ["hang", "failed-reset"]}
"""Faults of recovery have no occasion until these have happened."""


@attrs.frozen
class Space:
    """What there is to perturb, as the undisturbed run showed it."""

    occasions: Mapping[str, int]
    duration: int
    faults: tuple[str, ...] = ()
    """The kinds to inject, beyond legal schedules."""

    def draw(self, seed: int) -> Trial:
        rng = random.Random(f"explore {seed}")
        legal = [kind for kind, count in self.occasions.items() if count and KINDS[kind].legal]
        faults = [kind for kind in self.faults if self._can_strike(kind)]
        longest = min(max(4 * self.duration, 100 * US), _LONGEST_HOLD)
        drawn = []
        if legal:
            for kind in rng.choices(legal, k=rng.choice((0, 1, 1, 2, 3))):
                drawn.append(self._one(rng, kind, (longest // 100, longest), 8))
            for kind in rng.choices(legal, k=rng.choice((0, 0, 4, 16))):
                drawn.append(self._one(rng, kind, _JITTER, 2))
        if faults:
            for kind in rng.choices(faults, k=rng.choice((1, 1, 2, 3))):
                for each in (*_CAUSES.get(kind, ()), kind):
                    drawn.append(self._one(rng, each, (US, longest), 1))
        return Trial(seed, tuple(dict.fromkeys(drawn)))

    def _can_strike(self, kind: str) -> bool:
        return kind in self.occasions and self.occasions[_CAUSES.get(kind, [kind])[0]] > 0

    def _one(self, rng: random.Random, kind: str, delays: tuple[int, int], slowest: float) -> str:
        text = f"{kind}:nth={rng.randint(1, self.occasions[kind] or 1)}"
        if "factor" in KINDS[kind].keys:
            return f"{text},factor={rng.uniform(1.1, slowest):.1f}"
        if "delay" in KINDS[kind].keys:
            delay = math.exp(rng.uniform(*map(math.log, delays)))
            return f"{text},delay={format_duration(round(float(f'{delay:.2g}')))}"
        return text
