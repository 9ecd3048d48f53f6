"""What a workload is given, and what it gives back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from accelemu.tools.machine import Machine
from accelemu.tools.run.activity import Activity
from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import Array
from accelemu.umd.hexagon.device import HexagonDevice

_MAX_ARRAY_BYTES = 4 << 30


def check_size(shape: tuple[int, ...], dtype: type[np.generic]) -> None:
    """Refuse an array that a workload would make, before it exhausts this computer's memory."""
    size = np.dtype(dtype).itemsize * np.prod(shape, dtype=object)
    if size > _MAX_ARRAY_BYTES:
        raise InputError(
            f"an array of {' x '.join(map(str, shape))} takes {size / 2**30:,.1f} GiB, and "
            f"a workload's own are limited to {_MAX_ARRAY_BYTES >> 30} GiB"
        )


@attrs.frozen
class Outcome:
    verified: bool | None = None
    """Whether the results equal numpy's. None if there was nothing to compare."""
    outputs: Mapping[str, Array] = attrs.Factory(dict)
    details: Mapping[str, Any] = attrs.Factory(dict)
    """Added to the `--json` document."""
    note: str = ""
    """A few words on the comparison with numpy."""
    show: Callable[[int], str] | None = None
    """Given the terminal's width, the text to print in place of the usual times and timeline."""
    table: tuple[Sequence[str], Sequence[Sequence[object]]] | None = None
    """Headings and rows, for `--csv`."""


@attrs.frozen
class Request:
    machine: Machine
    activity: Activity
    inputs: Mapping[str, Array]
    """The `--in` arrays."""
    random: np.random.Generator
    wanted: Collection[str] = ()
    """The names given to `--out`, so that a large output is kept only if it is asked for."""

    @property
    def timing_only(self) -> bool:
        return self.machine.timing_only

    def generate(self, shape: tuple[int, ...], dtype: type[np.generic] = np.float32) -> Array:
        """Seeded input: standard normal, or the whole range of an integer type."""
        check_size(shape, dtype)
        if self.timing_only:
            return np.zeros(shape, dtype)
        if issubclass(dtype, np.integer):
            limits = np.iinfo(dtype)
            return self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return self.random.standard_normal(shape, np.float32).astype(dtype, copy=False)

    def input(
        self,
        name: str,
        sizes: Mapping[str, int | None],
        defaults: Mapping[str, int],
        **options: Any,
    ) -> Array:
        """The `--in` array of that name, or a generated one.

        `sizes` has each axis's parameter and its `-p` value, with which a given array must agree.
        """
        if name not in self.inputs:
            shape = tuple(size or defaults[key] for key, size in sizes.items())
            return self.generate(shape, **options)
        array = self.inputs[name]
        if array.ndim != len(sizes):
            raise InputError(f"--in {name} must be {' x '.join(sizes)}, not of shape {array.shape}")
        for (key, size), actual in zip(sizes.items(), array.shape, strict=True):
            if size not in (None, actual):
                raise InputError(
                    f"-p {key}={size} does not match --in {name}, of shape {array.shape}"
                )
        return array

    async def hexagon(self, workload: str) -> HexagonDevice:
        device = await self.machine.open_device()
        if not isinstance(device, HexagonDevice):
            raise InputError(f"workload '{workload}' needs a Hexagon device, not {device.name}")
        return device
