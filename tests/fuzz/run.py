"""Fuzz one parser with atheris: `python tests/fuzz/run.py TARGET [-max_total_time=60]`.

It carries on after a crash, and saves the first input for each in `crashes/`, where the tests
replay it. Further arguments go to libFuzzer.
"""

import hashlib
import os
import sys
import tempfile
import traceback
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import atheris

CRASHES = Path(__file__).parent / "crashes"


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
        atheris.Setup([sys.argv[0], corpus, "-max_total_time=60", *options], test_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
