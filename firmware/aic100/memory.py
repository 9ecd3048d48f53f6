"""Card memory as one workload sees it: its image, its constants and its data, and nothing else."""

from accelemu.firmware.core import PageFault
from accelemu.uapi.structs import Bytes, abi

LIMITS: dict[str, int] = {
    "image": abi.ACCELEMU_QAIC_CONSTANTS_BASE - abi.ACCELEMU_QAIC_IMAGE_BASE,
    "constants": abi.ACCELEMU_QAIC_DATA_BASE - abi.ACCELEMU_QAIC_CONSTANTS_BASE,
}


class WorkloadMemory:
    """A `firmware.core.AddressSpace`, which NSPs and the DMA bridge channel share."""

    def __init__(self, image: Bytes, constants: Bytes, data: Bytes) -> None:
        self._ranges = (
            (abi.ACCELEMU_QAIC_DATA_BASE, "data", data),
            (abi.ACCELEMU_QAIC_CONSTANTS_BASE, "constants", constants),
            (abi.ACCELEMU_QAIC_IMAGE_BASE, "image", image),
        )

    def require(self, address: int, size: int, access: str) -> Bytes:
        """The bytes themselves, or a `PageFault`."""
        for base, name, memory in self._ranges:
            if address < base:
                continue
            if address + size > base + len(memory):
                first_bad = max(address, base + len(memory))
                raise PageFault(first_bad, access, f"past the {len(memory):,} bytes of its {name}")
            if access == "write" and name != "data":
                raise PageFault(address, access, f"a workload cannot change its {name}")
            return memory[address - base : address - base + size]
        raise PageFault(address, access, "not in the workload's image, constants or data")

    def view(self, address: int, size: int, access: str) -> Bytes | None:
        try:
            return self.require(address, size, access)
        except PageFault:
            return None

    def check(self, address: int, size: int, access: str) -> None:
        self.require(address, size, access)

    def read(self, address: int, size: int, access: str = "read") -> bytes:
        return self.require(address, size, access).tobytes()

    def write(self, address: int, data: bytes) -> None:
        self.require(address, len(data), "write").data[:] = data
