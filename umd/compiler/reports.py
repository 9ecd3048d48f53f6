"""Turns the records of a job's log into what its print, assert and overflow checks have to say."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from accelemu.uapi.cmd.log import LOG_HEADER, RECORD
from accelemu.umd.compiler.errors import located
from accelemu.umd.compiler.ir.nodes import Op
from accelemu.umd.errors import JobError

LOG_BYTES = 1 << 20


class OverflowWarning(RuntimeWarning):
    """A result was too large for fp16. Only `check_overflow` looks for it."""


def start_log(log: Any) -> None:
    """`log` is the bytes of a new buffer."""
    LOG_HEADER.pack_into(log, 0, len(log) - LOG_HEADER.size, 0, 0)


def deliver(log: bytes, sites: Sequence[Op], failure: JobError | None) -> None:
    """Print and warn; and raise `failure`, in the kernel's own terms if it was an assertion."""
    _, used, dropped = LOG_HEADER.unpack_from(log)
    at, overflows = LOG_HEADER.size, dict[int, tuple[int, float]]()
    while at < LOG_HEADER.size + used:
        site, _, rows, columns, *numbers = RECORD.unpack_from(log, at)
        matrix = np.frombuffer(log, np.float64, rows * columns, at + RECORD.size)
        at += RECORD.size + matrix.nbytes
        op, text = sites[site], sites[site].attributes.get("text", "")
        if op.name == "print":
            print(text.format(*numbers, tile=_show(matrix.reshape(rows, columns))))
        elif op.name == "overflow":
            count, first = overflows.get(site, (0, matrix[1]))
            overflows[site] = (count + int(matrix[0]), first)
        elif failure:
            failure = JobError(located(f"assertion failed: {text}", op.where))
    if dropped:
        warnings.warn(f"a kernel's log was full, and lost {dropped:,} records", stacklevel=2)
    for site, (count, first) in overflows.items():
        what = sites[site].attributes.get("text", "")
        message = f"fp16 overflow in {what}: {count:,} values, the first {first:g}"
        path, _, line = sites[site].where.rpartition(":")
        warnings.warn_explicit(message, OverflowWarning, path, int(line or 0))
    if failure:
        raise failure


def _show(matrix: Any) -> str:
    text = np.array2string(matrix, formatter={"float_kind": lambda value: f"{value:.7g}"})
    return f"\n{text}" if len(matrix) > 1 else text
