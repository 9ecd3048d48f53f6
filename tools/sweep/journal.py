"""The points that a sweep has finished, kept on disk so that it can be interrupted.

It is JSON Lines, and only ever appended to: a crash can tear the last line and no other. A point is
known by a digest of all that decides its result, so an edited script or profile is run again, and
a grid that has grown keeps what it shares with the old one.
"""

import contextlib
import hashlib
import importlib.metadata
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from accelemu.tools.run.experiment import Experiment
from accelemu.tools.sweep.results import Figures
from accelemu.uapi.errors import InputError

HEADER = {"accelemu": "sweep journal", "format": 1}


class Journal:
    def __init__(self, file: TextIO, known: dict[str, Figures]) -> None:
        self._file = file
        self.known = known

    def add(self, key: str, figures: Figures) -> None:
        print(json.dumps({"point": key, "figures": figures}), file=self._file, flush=True)


@contextlib.contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """It is removed if the block ends without an error."""
    try:
        file = path.open("a+", encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None
    with file:
        file.seek(0)
        header, first = json.dumps(HEADER), file.readline()
        if not header.startswith(first.rstrip("\n")):
            raise InputError(f"{path}: this is not a journal of format 1; move it out of the way")
        known = {}
        for line in file:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                known[entry["point"]] = dict(entry["figures"])
        # The newline also ends a line that was torn.
        print(header[len(first) :], file=file, flush=True)
        yield Journal(file, known)
    path.unlink(missing_ok=True)


def shared_digest(base: Experiment) -> str:
    """Of what is the same at every point."""
    settings = base.target, base.timing_only, base.check, base.faults, base.time_limit
    digest = hashlib.sha256(repr((importlib.metadata.version("accelemu"), settings)).encode())
    for name, source in sorted(base.sources.items()):
        digest.update(name.encode() + source)
    for name, array in sorted(base.inputs.items()):
        digest.update(repr((name, array.shape, array.dtype)).encode() + array.tobytes())
    if base.target not in base.sources and Path(base.target).is_file():
        with open(base.target, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def point_digest(shared: str, run: Experiment) -> str:
    own = run.profiles, sorted(run.parameters.items()), run.policy, run.seed
    return hashlib.sha256(repr((shared, own)).encode()).hexdigest()[:32]
