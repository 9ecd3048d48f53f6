"""What a tile command asks of a compute unit, when the lanes of a workgroup share its work."""

from typing import NamedTuple

from accelemu.firmware.engines.memory import OFFSET_MASK
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.engines.simt import work_of
from accelemu.firmware.gpu.config import Config
from accelemu.uapi.cmd.gpu import MATRIX_SIDE, MATRIX_TYPES, REGISTERS
from accelemu.uapi.cmd.packets import REDUCTIONS, Copy, Gather, Matmul, Vector
from accelemu.uapi.cmd.tiles import ITEM_BYTES


class Cost(NamedTuple):
    name: str
    elements: int
    instructions: float
    """For each element."""
    matrix_cycles: float
    read_bytes: int
    written_bytes: int
    """Both in whole lines of global memory."""

    def share(self, parts: int) -> "Cost":
        """That of one of several workgroups among which the command is divided."""
        name, elements, instructions, cycles, read, written = self
        elements, read, written = (-(-each // parts) for each in (elements, read, written))
        return Cost(name, elements, instructions, cycles / parts, read, written)


def cost_of(operation: Operation, config: Config, cache_bytes: int) -> Cost:
    simt, command, output = config.simt, operation.command, operation.output
    if not output.size:
        return Cost(operation.name, 0, 0, 0, 0, 0)
    read = 0
    for region in operation.sources:
        if region.address > OFFSET_MASK or not region.size:
            continue
        if isinstance(command, Gather) and region is operation.sources[0]:
            read += simt.gathered(region, command.rows, cache_bytes)
        else:
            read += simt.fetched(region)
    written = simt.fetched(output) if output.address <= OFFSET_MASK else 0
    if isinstance(command, Matmul):
        return Cost(operation.name, *_product(command, config), read, written)
    elements, instructions = work_of(command)
    if not isinstance(command, Copy):  # An operand that is not in registers takes a load or store.
        instructions += sum(each.address < REGISTERS for each in (*operation.sources, output))
    if isinstance(command, Vector) and command.op in REDUCTIONS:
        shuffles = (min(command.columns, simt.warp) - 1).bit_length()
        elements += command.rows * min(command.columns, simt.warp) * shuffles
    return Cost(operation.name, elements, instructions, 0, read, written)


def _product(command: Matmul, config: Config) -> tuple[int, float, float]:
    """Its elements and instructions on the lanes, and its cycles on the matrix unit."""
    a, b, m, n, k = command[1:6]
    if not k or a.dtype != b.dtype or a.dtype not in MATRIX_TYPES:
        return m * n, max(k, 1), 0
    m, n, k = (side + -side % MATRIX_SIDE for side in (m, n, k))
    return 0, 0, m * n * k * ITEM_BYTES[a.dtype] / 2 / config.gpu.matrix_macs
