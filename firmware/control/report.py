"""The REPORT packet: a kernel's print, assert and overflow check.

A device has no console. As with CUDA's printf, records go to a log in the job's own memory, and the
host turns them into text afterwards.
"""

from typing import TYPE_CHECKING

import numpy as np

from accelemu.firmware.core import Fault
from accelemu.firmware.engines import layouts
from accelemu.firmware.engines.layouts import Matrix
from accelemu.firmware.engines.operations import tile_region
from accelemu.firmware.engines.region import Region
from accelemu.uapi.cmd.log import FP16_LIMIT, LOG_HEADER, RECORD
from accelemu.uapi.cmd.packets import Report, ReportKind
from accelemu.uapi.cmd.tiles import DType

if TYPE_CHECKING:
    from accelemu.firmware.control.thread import Thread


def report(thread: "Thread", packet: Report, block: int) -> None:
    kind, _, site, tile, rows, columns, _ = packet
    if not 0 <= kind < len(ReportKind):
        raise Fault(f"unknown kind of report {kind}")
    matrix: Matrix = np.zeros((0, 0))
    if tile.dtype:
        memory, region = thread.memory, tile_region(tile, rows, columns)
        memory.check(region, "read")
        if thread.context.unit.timing_only or not region.size:
            return
        stored = layouts.decode(tile, memory.read(region), rows, columns)
        with np.errstate(invalid="ignore"):
            matrix = np.broadcast_to(stored, (rows, columns)).astype(np.float64)
    if kind == ReportKind.PRINT:
        _append(thread, packet, block, matrix)
    elif kind == ReportKind.OVERFLOW:
        beyond = np.abs(matrix) >= FP16_LIMIT
        if tile.dtype != DType.F16:
            beyond &= np.isfinite(matrix)  # Masks are infinite on purpose.
        if beyond.any():
            _append(thread, packet, block, np.array([[beyond.sum(), matrix[beyond][0]]]))
    elif not (matrix.all() if tile.dtype else packet.values[0]):
        _append(thread, packet, block, np.zeros((0, 0)))
        raise Fault(f"assertion {site} failed in block {block}")


def _append(thread: "Thread", packet: Report, block: int, matrix: Matrix) -> None:
    memory, header = thread.memory, Region(packet.log, LOG_HEADER.size)

    def write(address: int, data: bytes) -> None:
        memory.check(region := Region(address, len(data)), "write")
        memory.write(region, np.frombuffer(data, np.uint8)[None])

    memory.check(header, "read")
    capacity, used, dropped = LOG_HEADER.unpack(memory.read(header).tobytes())
    record = RECORD.pack(packet.site, block, *matrix.shape, *packet.values) + matrix.tobytes()
    if 0 <= used <= capacity - len(record):
        write(packet.log + LOG_HEADER.size + used, record)
        used += len(record)
    else:
        dropped = min(dropped + 1, 2**62)
    write(packet.log, LOG_HEADER.pack(capacity, used, dropped))
