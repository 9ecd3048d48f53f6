"""Reads a workload image (accelemu_qaic.h). It comes from userspace, so nothing is trusted."""

from typing import Any

import attrs

from accelemu.firmware.core import Job
from accelemu.uapi.qaic import SemaphoreOp, parse
from accelemu.uapi.structs import Bytes, abi, sizeof

_HEADER = sizeof("accelemu_qaic_image")
_PROGRAM = sizeof("accelemu_qaic_program")
_MAX_NSPS = 16


@attrs.frozen
class Image:
    data_bytes: int
    doorbell: int
    before: list[SemaphoreOp]
    after: list[SemaphoreOp]
    programs: list[Job]
    """One for each NSP. Each run gives them ids."""


def read_image(memory: Bytes) -> Image:
    """Raises `ValueError`, saying what is wrong."""
    header = parse("accelemu_qaic_image", memory[:_HEADER].tobytes())
    if header.magic != abi.ACCELEMU_QAIC_IMAGE_MAGIC:
        raise ValueError("this is no accelemu workload image, and vendor machine code cannot run")
    if header.version != abi.ACCELEMU_QAIC_IMAGE_VERSION:
        raise ValueError(f"image version {header.version} is not known to this card")
    if not 1 <= header.nsps <= _MAX_NSPS:
        raise ValueError(f"an image is for 1 to {_MAX_NSPS} NSPs, not {header.nsps}")
    if len(memory) < _HEADER + header.nsps * _PROGRAM:
        raise ValueError("the image ends inside its table of programs")
    before = [SemaphoreOp.checked(sem) for sem in header.before]
    after = [SemaphoreOp.checked(sem) for sem in header.after]
    if header.doorbell:
        offset = header.doorbell - abi.ACCELEMU_QAIC_DATA_BASE
        if offset % 4 or not 0 <= offset <= header.data_bytes - 4:
            raise ValueError(f"doorbell {header.doorbell:#x} is not an aligned word of the data")
    elif not any(op.cmd == abi.QAIC_SEM_WAIT_GT_0 for op in before):
        raise ValueError("it waits for no doorbell and takes no semaphore, so it would never rest")
    table = [memory[_HEADER + at * _PROGRAM :][:_PROGRAM].tobytes() for at in range(header.nsps)]
    programs = [_job(parse("accelemu_qaic_program", entry), len(memory)) for entry in table]
    return Image(header.data_bytes, header.doorbell, before, after, programs)


def _job(program: Any, image_bytes: int) -> Job:
    if program.offset + program.size > image_bytes:
        raise ValueError("a program ends past the end of the image")
    if program.arg_count > len(program.args):
        raise ValueError(f"a program has at most {len(program.args)} arguments")
    address = abi.ACCELEMU_QAIC_IMAGE_BASE + program.offset
    return Job(
        0, address, program.size, tuple(program.args)[: program.arg_count], program.blocks or 1
    )
