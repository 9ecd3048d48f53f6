"""The real computer's memory, for refusing work that would exhaust it."""

import contextlib
import re
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def available_memory() -> int | None:
    """The bytes that this process could still use, or None where the system does not tell."""
    limits = []
    with contextlib.suppress(OSError, ValueError):
        limits.append(_figure(Path("/proc/meminfo"), "MemAvailable:") * 1024)
    with contextlib.suppress(OSError, ValueError):  # A container may have less. No limit is "max".
        limit = int((_CGROUP / "memory.max").read_text())
        limits.append(limit - sum(_figure(_CGROUP / "memory.stat", k) for k in ("anon", "shmem")))
    return min(limits, default=None)


def _figure(path: Path, key: str) -> int:
    found = re.search(rf"^{key}\s+(\d+)", path.read_text(), re.MULTILINE)
    if found is None:
        raise ValueError(key)
    return int(found[1])
