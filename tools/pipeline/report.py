"""A pipeline's figures, as a document and as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from accelemu.tools.pipeline.bottleneck import Loads
from accelemu.tools.pipeline.chain import Tally
from accelemu.tools.text import format_bytes, table
from accelemu.uapi.clock import SEC, US, format_time

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
_KEEPS_UP = 0.98
"""Of the camera's rate. A deep pool can hide a slow stage from a short run's count of drops."""


def as_document(tally: Tally, loads: Loads, camera_fps: float) -> dict[str, Any]:
    delivered = len(tally.latencies)
    fps = (delivered - 1) * SEC / (tally.last - tally.first) if tally.last > tally.first else None
    kept_up = not (tally.dropped or tally.lost) and (fps is None or fps >= _KEEPS_UP * camera_fps)
    bottleneck = loads.bottleneck(kept_up=kept_up, host_late=2 * tally.late > tally.dropped)
    return {
        "fps": fps,
        "delivered": delivered,
        "dropped": tally.dropped,
        "lost": len(tally.lost),
        "lost_frames": sorted(tally.lost),
        "latency_us": {
            name: float(np.percentile(tally.latencies, rank, method="inverted_cdf")) / US
            for name, rank in _PERCENTILES.items()
            if delivered
        },
        "bottleneck": bottleneck._asdict(),
        "ddr_busy": loads.ddr_busy,
        "stages": [_stage(loads, dev) for dev in loads.stages],
    }


def stage_rows(document: Mapping[str, Any]) -> tuple[list[str], list[list[Any]]]:
    stages = document["stages"]
    return list(stages[0]), [list(stage.values()) for stage in stages]


def as_text(document: Mapping[str, Any]) -> str:
    fps, (kind, where, why) = document["fps"], document["bottleneck"].values()
    latencies = (f"{name} {_time(us)}" for name, us in document["latency_us"].items())
    summary = [
        ("frames", "{frames:,} of {width} x {height}, at {camera_fps:,g} a second"),
        ("buffers", "a pool of {depth}, with {fences} fences"),
        ("delivered", "{delivered:,}" + (f", at {fps:,.1f} a second" if fps else "")),
        ("dropped", "{dropped:,}" + ", and {lost:,} lost in flight" * bool(document["lost"])),
        ("latency", ", ".join(latencies) or "none"),
    ]
    rows = [(name, text.format_map(document)) for name, text in summary]
    rows.append(("bottleneck", f"{kind}{f' ({where})' if where else ''}: {why}"))
    stages = [
        (name, dev, _time(us), f"{busy:.1%}", format_bytes(size))
        for name, dev, us, busy, size in stage_rows(document)[1]
    ]
    headings = ("stage", "device", "time/frame", "busy", "DDR/frame")
    return f"{table(headings, stages, '<<>>>')}\n\n{table((), rows)}"


def _stage(loads: Loads, dev: str) -> dict[str, object]:
    load = loads.devices[dev]
    return {
        "stage": loads.stages[dev],
        "device": dev,
        "us_per_frame": load.per_job(load.busy) / US,
        "busy": round(loads.busy(dev), 6),
        "ddr_bytes_per_frame": round(load.per_job(load.ddr_bytes)),
    }


def _time(microseconds: Any) -> str:
    return format_time(round(microseconds * US))
