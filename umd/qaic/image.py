"""Builds workload images: a command buffer for each NSP, and what triggers them."""

from collections.abc import Sequence
from typing import NamedTuple

from accelemu.uapi import InputError, abi
from accelemu.uapi.qaic import SemaphoreOp
from accelemu.uapi.structs import sizeof

CONSTANTS: int = abi.ACCELEMU_QAIC_CONSTANTS_BASE
DATA: int = abi.ACCELEMU_QAIC_DATA_BASE
"""Where a workload finds its constants and its data."""

_MAX_ARGS = 16


class Program(NamedTuple):
    """What one NSP runs each time that the workload is triggered."""

    code: bytes
    args: Sequence[int] = ()
    blocks: int = 1


def qaic_sem(op: SemaphoreOp) -> dict[str, int]:
    """The fields of a `struct qaic_sem`."""
    return dict(zip(("cmd", "index", "val", "presync", "flags"), op, strict=True))


def build_image(
    programs: Sequence[Program],
    data_bytes: int,
    *,
    before: Sequence[SemaphoreOp] = (),
    doorbell: int = 0,
    after: Sequence[SemaphoreOp] = (),
) -> bytes:
    """The arguments are the fields of `struct accelemu_qaic_image`. Equal code is stored once."""
    header = abi.accelemu_qaic_image(
        magic=abi.ACCELEMU_QAIC_IMAGE_MAGIC,
        version=abi.ACCELEMU_QAIC_IMAGE_VERSION,
        nsps=len(programs),
        data_bytes=data_bytes,
        doorbell=doorbell,
        before=[qaic_sem(op) for op in before],
        after=[qaic_sem(op) for op in after],
    )
    end = len(header.memory) + len(programs) * sizeof("accelemu_qaic_program")
    offsets: dict[bytes, int] = {}
    table = []
    for code, args, blocks in programs:
        if len(args) > _MAX_ARGS:
            raise InputError(f"a program takes at most {_MAX_ARGS} arguments, not {len(args)}")
        if code not in offsets:
            offsets[code], end = end, end + len(code)
        entry = abi.accelemu_qaic_program(
            offset=offsets[code],
            size=len(code),
            blocks=blocks,
            arg_count=len(args),
            args=[arg % 2**64 for arg in args],
        )
        table.append(bytes(entry))
    return b"".join([bytes(header), *table, *offsets])
