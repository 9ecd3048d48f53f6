"""The standard keys of a DRM client's fdinfo, which tools such as `nvtop` read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from accelemu.kmd.mm.gem import GemObject
from accelemu.uapi.clock import NS


def format_size(size: int) -> str:
    """In the largest unit that divides it exactly."""
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return str(size)


def memory_stats(buffers: Iterable[GemObject]) -> Iterator[tuple[str, str]]:
    """Each region's totals. Every buffer is resident in the region that it names."""
    regions: dict[str, Counter[str]] = defaultdict(Counter, memory=Counter())
    for gem in buffers:
        regions[gem.region].update(
            total=gem.size,
            shared=gem.size * gem.shared,
            active=gem.size * gem.active,
            resident=gem.size,
        )
    for region, sizes in regions.items():
        for kind in ("total", "shared", "active", "resident", "purgeable"):
            yield f"drm-{kind}-{region}", format_size(sizes[kind])


def engine_stats(engine: str, busy: int, capacity: int = 1) -> Iterator[tuple[str, str]]:
    """For a driver's `fdinfo`: the client kept `capacity` like engines busy for `busy` ps."""
    yield f"drm-engine-{engine}", f"{busy // NS} ns"
    if capacity > 1:
        yield f"drm-engine-capacity-{engine}", str(capacity)
