"""Runs each layer of a topology as a matrix product, through the device's own `matmul`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from accelemu.tools.run.reference import check_matmul
from accelemu.tools.run.request import Outcome, Request, check_size
from accelemu.tools.text import progress, table
from accelemu.tools.topology.meter import Meter
from accelemu.tools.topology.reader import Layer, read_topology
from accelemu.uapi.clock import US
from accelemu.uapi.errors import InputError
from accelemu.umd import Device
from accelemu.umd.systolic import SystolicDevice

Record: TypeAlias = dict[str, Any]

_FORMATS = {"layer": "", "time_us": ",.2f", "tops": ".3f", "utilisation": ".1%"}


class Topology:
    """It stands in for a module of `tools.workloads`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._layers = read_topology(path)

    async def run(self, request: Request, *, dtype: str | None = None) -> Outcome:
        device = await request.machine.open_device()
        dtype = device.matmul_type(dtype)
        tracer, whole = request.machine.sim.trace, Meter()
        records: list[Record] = []
        wrong = []
        tracer.attach(whole)
        for layer in progress(self._layers, "layers"):
            tracer.attach(meter := Meter())
            for _ in range(layer.count):
                try:
                    wrong += await _multiply(request, device, layer, dtype)
                except InputError as error:
                    raise InputError(f"{self._path}: row {layer.row}: {error}") from None
                meter.lap()
                whole.lap()
            tracer.detach(meter)
            shape = {"layer": layer.name, "m": layer.m, "n": layer.n, "k": layer.k}
            macs = layer.m * layer.n * layer.k * layer.count
            records.append(shape | {"count": layer.count} | _figures(device, macs, meter))
        total = _figures(device, sum(record["macs"] for record in records), whole)
        remark = f"The arithmetic is {dtype}."
        if any(layer.sparse for layer in self._layers):
            remark += " Sparsity is not modelled: every layer ran dense."
        return Outcome(
            None if request.timing_only else not wrong,
            details={"dtype": dtype, "layers": records, "total": total},
            note=wrong[0] if wrong else "every layer",
            show=lambda _: f"{_as_text(records, total)}\n\n{remark}",
            table=(list(records[0]), [list(record.values()) for record in records]),
        )


async def _multiply(request: Request, device: Device, layer: Layer, dtype: str) -> list[str]:
    """What is wrong with the product, if anything."""
    generated = np.int8 if dtype == "int8" else np.float32
    check_size((layer.m, layer.n), np.float32)
    a = request.generate((layer.m, layer.k), generated)
    b = request.generate((layer.k, layer.n), generated)
    c = await device.matmul(a, b, dtype=dtype)
    verified, note = (True, "") if request.timing_only else check_matmul(c, a, b, dtype, None)
    return [] if verified else [f"layer {layer.name}: {note}"]


def _figures(device: Device, macs: int, meter: Meter) -> Record:
    record: Record = {"macs": macs}
    if isinstance(device, SystolicDevice):
        record |= meter.cycles(device)
        cells = device.figures["array.rows"] * device.figures["array.columns"]
        record["utilisation"] = round(min(macs / (max(record["cycles"], 1) * cells), 1), 6)
    return record | {
        "time_us": meter.time / US,
        "tops": round(2 * macs / max(meter.time, 1), 6),
        "ddr_bytes": meter.ddr_bytes,
    }


def _as_text(records: Sequence[Record], total: Mapping[str, Any]) -> str:
    repeats = any(record["count"] > 1 for record in records)
    keys = [key for key in records[0] if key != "count" or repeats]
    rows = [
        [format(record[key], _FORMATS.get(key, ",")) if key in record else "" for key in keys]
        for record in (*records, {"layer": "total", **total})
    ]
    return table(keys, rows, "<".ljust(len(keys), ">"))
