"""A user's own measurements, from a CSV file with a heading for each column.

A column is the workload, a time, one of the workload's parameters, or none of our business.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from accelemu.tools.calibrate.rows import DEVICE_TIME, TOTAL_TIME, Quantity, Row
from accelemu.tools.run.parameters import bind_parameters, parameters_of
from accelemu.tools.run.script import load_script
from accelemu.tools.spreadsheet import Cell, read_rows
from accelemu.tools.workloads import load_workload, workload_names
from accelemu.uapi.errors import InputError, did_you_mean

_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
_TIME = re.compile(r"(device|total)_time(?:_(.+))?")
_QUANTITIES = {"device": DEVICE_TIME, "total": TOTAL_TIME}
_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0")


class Measurements(NamedTuple):
    rows: list[Row]
    held_out: list[Row]
    """Those that the file asks to leave out of a fit."""
    ignored: list[str]
    """The headings of columns that were not used."""


def read_measurements(path: Path, device: str) -> Measurements:
    lines = [cells for cells in read_rows(path) if not cells[0].text.startswith("#")]
    start = next((at for at, cells in enumerate(lines) if "workload" in map(_key, cells)), None)
    if start is None:
        raise InputError(f"{path}: no row has the heading 'workload'")
    headings = _headings(lines[start])
    times = dict(_time_columns(headings))
    if not times:
        raise InputError(f"{path}: no column is headed 'device_time_us' or 'total_time_us'")
    found, used = Measurements([], [], []), {"workload", "hold_out", *times}
    hardware = ""
    for line in lines[start + 1 :]:
        if list(map(_key, line)) == list(map(_key, lines[start])):
            continue  # Files were joined, headings and all.
        if len(line) > len(lines[start]):
            raise line[-1].error(f"'{line[-1].text}' has no heading; is a comma unquoted?")
        by_column = {cell.column: cell for cell in line if cell.text}
        cells = {key: by_column[h.column] for key, h in headings.items() if h.column in by_column}
        if named := cells.get("device"):
            hardware = hardware or named.text
            if named.text.lower() != hardware.lower():
                raise named.error(f"a file is of one device, and earlier rows are of '{hardware}'")
        if "workload" not in cells:
            raise line[0].error("this row names no workload")
        if not cells.keys() & times.keys():
            raise line[0].error("this row has no time")
        target, parameters = _run_of(cells)
        used |= parameters.keys()
        case = " ".join([Path(target).name, *(f"{k}={v}" for k, v in parameters.items())])
        for key in (key for key in times if key in cells):
            quantity, unit = times[key]
            time = cells[key].number(key) * unit
            if time <= 0:
                raise cells[key].error(f"{key} must be above 0, not '{cells[key].text}'")
            name = f"row {line[0].row}" + " (total)" * (quantity is TOTAL_TIME)
            found.rows.append(Row(name, device, case, time, target, parameters, quantity))
            if "hold_out" in cells and _truth(cells["hold_out"]):
                found.held_out.append(found.rows[-1])
    if not found.rows:
        raise InputError(f"{path}: there are headings, but no measurements")
    found.ignored.extend(cell.text for key, cell in headings.items() if key not in used)
    return found


def _key(heading: Cell) -> str:
    """So that `Device time (µs)` is `device_time_us`."""
    return "_".join(re.findall(r"[a-z0-9]+", re.sub("[\u00b5\u03bc]", "u", heading.text.lower())))


def _headings(line: list[Cell]) -> dict[str, Cell]:
    headings: dict[str, Cell] = {}
    for cell in line:
        if (key := _key(cell)) and headings.setdefault(key, cell) is not cell:
            raise cell.error(f"'{cell.text}' heads two columns")
    return headings


def _time_columns(headings: dict[str, Cell]) -> Iterator[tuple[str, tuple[Quantity, float]]]:
    for key, cell in headings.items():
        if match := _TIME.fullmatch(key):
            if match[2] is None:
                raise cell.error(f"'{cell.text}' needs its unit, as in {key}_us or {key}_ms")
            if match[2] in _MICROSECONDS:
                yield key, (_QUANTITIES[match[1]], _MICROSECONDS[match[2]])


def _run_of(cells: dict[str, Cell]) -> tuple[str, dict[str, str]]:
    """A script's path starts from the file's folder."""
    named = cells["workload"]
    if named.text.lower().endswith(".py"):
        target = str(named.path.parent / named.text)
        with load_script(Path(target)) as function:
            known = parameters_of(function)
    elif (target := named.text.lower()) in workload_names():
        known = parameters_of(function := load_workload(target).run)
    else:
        hint = did_you_mean(target, workload_names())
        raise named.error(f"unknown workload '{named.text}'; {hint}")
    parameters = {}
    for name, parameter in known.items():
        if (cell := cells.get(name.lower())) is not None:
            kinds = str(parameter.annotation), type(parameter.default).__name__
            whole = any(re.search(r"\bint\b", kind) for kind in kinds)
            parameters[name] = str(cell.integer(name)) if whole else cell.text
    try:
        bind_parameters(function, parameters, named.text)
    except InputError as error:
        raise named.error(str(error)) from None
    return target, parameters


def _truth(cell: Cell) -> bool:
    if cell.text.lower() not in (*_YES, *_NO):
        raise cell.error(f"hold_out must be yes or no, not '{cell.text}'")
    return cell.text.lower() in _YES
