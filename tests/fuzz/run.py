"""Fuzz one parser with atheris: `python tests/fuzz/run.py TARGET [-max_total_time=60]`.

It carries on after a crash, and saves the first input for each in `crashes/`, where the tests
replay it. Further arguments go to libFuzzer.
"""

import hashlib
import os
import random
import re
import sys
import tempfile
import traceback
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import atheris

CRASHES = Path(__file__).parent / "crashes"
VALUE = re.compile(rb'"[^"\n]*"|-?\d[\d._]*')
ODD_WORDS = (0, 1, 3, 32, 4096, 0x10010, 1 << 20, 2**31, 2**32 - 1, 1 << 40, 2**63 - 1, 2**64 - 1)
ODD_TEXT = b'0 1 -1 0.5 1e-300 1e308 nan inf null true "" "x" [] {} 99999999999999999999'.split()


def mutate(data, max_size, seed):
    """Random bytes rarely get past a parser's syntax, so half the time swap one whole value."""
    rng = random.Random(seed)
    if not data or rng.random() < 0.5:
        return atheris.Mutate(data, max_size)
    if data.isascii() and b"\0" not in data and (values := list(VALUE.finditer(data))):
        start, end = rng.choice(values).span()
        odd = rng.choice([*ODD_TEXT, rng.choice(values)[0]])
    else:  # A word, after the byte that picks the device.
        odd = rng.choice(ODD_WORDS).to_bytes(8, "little")[: rng.choice((4, 8))]
        start = 1 + rng.randrange(len(data)) // 4 * 4
        end = start + len(odd)
    return (data[:start] + odd + data[end:])[:max_size]


def main(name, *options):
    with atheris.instrument_imports(include=["accelemu"], enable_loader_override=False):
        from targets import TARGETS

        target, make_seeds = TARGETS[name]
        seeds = make_seeds()
    seen = set()

    def test_one(data):
        try:
            target(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{type(error).__name__} {Path(frame.filename).name}:{frame.lineno}"
            if where not in seen:
                seen.add(where)
                path = CRASHES / f"{name}-{hashlib.sha1(data).hexdigest()[:8]}"
                CRASHES.mkdir(exist_ok=True)
                path.write_bytes(data)
                print(f"CRASH {path.name}: {where}: {error}", flush=True)

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], corpus, "-max_total_time=60", *options], test_one, custom_mutator=mutate
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
