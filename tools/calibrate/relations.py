"""What the published rows say beside one another, which the model must keep whatever its errors.

Each is the ratio of two rows, and the range in which the statement is still true.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from accelemu.tools.calibrate.rows import Document, Prediction, busy


class Relation(NamedTuple):
    text: str
    over: str
    under: str
    """Words of a row's id, device and case that only it has."""
    low: float = 0
    high: float = math.inf
    busy_times: tuple[Callable[[Document], float], float] | None = None
    """To compare these in place of the rows' values: how to read one, and the published ratio."""


class Verdict(NamedTuple):
    relation: Relation
    measured: float
    predicted: float

    @property
    def holds(self) -> bool:
        return self.relation.low <= self.predicted <= self.relation.high


RELATIONS = (
    Relation("One row takes the time of its weights' bytes", "CAL-1b fp16", "CAL-1b q4_0", 3, 3.6),
    Relation("Twice the rows take twice as long", "1024x2048x6144", "512x2048x6144", 1.9, 2.1),
    Relation("A long K costs more than as wide an N", "CAL-2c", "512x2048x6144", 1.25),
    Relation("Too few keys to pipeline are slower", "CAL-3 128", "CAL-3 512", 1.2),
    Relation("Short attention is mostly fixed cost", "CAL-3 512", "CAL-3 256", 1, 1.15),
    Relation("HVX beats HMX at one row", "CAL-4b 1x2048x2048", "CAL-4a 1x2048x2048", high=1),
    Relation("HMX beats HVX at 16 rows", "CAL-4b 16x2048x2048", "CAL-4a 16x2048x2048", 1),
    Relation("v73's HMX takes twice v79's cycles", "CAL-5 hexagon-v73", "CAL-5 hexagon-v79", 1.9),
    Relation("int32 results are slower on npu1", "80x88x96", "112x112x112", 0.6, 0.75),
    Relation("int32 results are slower on npu4", "96x64x96", "144x72x144", 0.6, 0.75),
    Relation("A squarer core tile is faster", "128x72x112", "160x64x96", 1),
    Relation("bf16 has half int8's rate on npu1", "96x56x96", "112x112x112", 0.42, 0.55),
    Relation("npu4 is over five times npu1", "144x72x144", "112x112x112", 5, 6.5),
    Relation("A chain saves most of a job's latency", "chained", "latency", high=0.3),
    Relation("48 AIVs share HBM: 26 times one, not 48", "C2 ascend-a2", "C3", 22, 30),
    Relation("Double buffers then gain under 2%", "C4 ascend-a2", "C3", 0.98, 1.01),
    Relation("The L2 halves a read that fits it", "C13", "C12", high=0.5),
    Relation("A copy has a fixed cost", "C7 ascend-a2", "C8 ascend-a2", 2),
    Relation("Misaligned rows cost A2 much", "C9 ascend-a2", "C8 ascend-a2", 1.2),
    Relation("They cost more into L1", "C11", "C10 ascend-a2", 1.7),
    Relation("They cost 950 little", "C9 ascend-950", "C8 ascend-950", 1, 1.1),
    Relation(
        "Register fusion halves vector time",
        *("C18", "C17 ascend-950", 0.4, 0.55),
        busy_times=(busy("aiv0.vector"), 66.277 / 147.895),
    ),
    Relation("It barely moves a memory-bound kernel", "C18", "C17 ascend-950", 0.97, 1),
    Relation("A fused epilogue is hidden", "C19", "C14 ascend-a2", high=1.04),
    Relation("A launch costs well under 20 us", "C22 1024", "C21 1536", high=0.65),
)


def judge(predictions: Sequence[Prediction]) -> Iterator[Verdict]:
    """Each relation whose two rows were run."""
    for relation in RELATIONS:
        over, under = (_find(predictions, words) for words in (relation.over, relation.under))
        if over is None or under is None:
            continue
        if relation.busy_times is None:
            yield Verdict(
                relation, over.row.measured / under.row.measured, over.value / under.value
            )
        else:
            time, measured = relation.busy_times
            yield Verdict(relation, measured, over.time(time) / under.time(time))


def _find(predictions: Sequence[Prediction], words: str) -> Prediction | None:
    return next((each for each in predictions if each.row.matches(words)), None)
