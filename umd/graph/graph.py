"""A graph as its author builds it: nodes in an order that would be right to run them in.

Nothing here knows of a device. A node depends on the earlier ones whose bytes it reads or
overwrites, so state can be updated in place, and several nodes can each fill a part of one tensor.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import numpy.typing as npt

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import Kernel
from accelemu.umd.device import Device
from accelemu.umd.graph.tensor import Integer, Kind, Shape, Source, Storage, Tensor, new_tensor
from accelemu.umd.ops import Call

if TYPE_CHECKING:
    from accelemu.umd.graph.prepared import PreparedGraph


@attrs.frozen(eq=False)
class KernelNode:
    name: str
    op: str
    kernel: Kernel
    args: tuple[Any, ...]
    keywords: Mapping[str, Any]


@attrs.frozen(eq=False)
class HostNode:
    name: str
    op: str
    function: Callable[..., Any]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    seconds: float | None


class Graph:
    """Build it once, `prepare` it for a device, and run that as often as you like.

    Constants and state may be used in other graphs too. On one device they then share memory.
    """

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.nodes: list[KernelNode | HostNode] = []
        self.inputs: dict[str, Tensor | Integer] = {}
        self.outputs: dict[str, Tensor] = {}
        self._blocks: set[Storage] = set()

    def input(self, name: str, shape: Shape, dtype: npt.DTypeLike) -> Tensor:
        """An array that each run gives."""
        self._check_new("input", name, self.inputs)
        self.inputs[name] = tensor = self._own(new_tensor(name, Kind.INPUT, shape, dtype))
        return tensor

    def integer(self, name: str, most: int | None = None) -> Integer:
        """A number that each run gives, for a kernel's integer parameter. With `most`, a run is
        refused unless it is from 0 to that."""
        self._check_new("input", name, self.inputs)
        self.inputs[name] = integer = Integer(name, most)
        return integer

    def constant(
        self,
        values: Source = None,
        shape: Shape | None = None,
        dtype: npt.DTypeLike | None = None,
        *,
        name: str = "constant",
    ) -> Tensor:
        """An array, which is not copied until it is uploaded, and then converted to `dtype`.

        With a shape and a type, `values` may be a function that is called at that moment, or None
        in a graph that is only to be timed.
        """
        if values is not None and not callable(values):
            values = np.asarray(values)
            shape = values.shape if shape is None else shape
            dtype = values.dtype if dtype is None else dtype
        if shape is None or dtype is None:
            raise InputError(f"'{name}' is not an array, so it needs a shape and a type")
        tensor = new_tensor(name, Kind.CONSTANT, shape, dtype, values)
        if isinstance(values, np.ndarray) and values.size != tensor.size:
            raise InputError(f"'{name}' has shape {values.shape}, which does not fill {shape}")
        return tensor

    def state(self, name: str, shape: Shape, dtype: npt.DTypeLike) -> Tensor:
        """Memory that starts as zeros, and keeps from one run to the next what nodes write."""
        return new_tensor(name, Kind.STATE, shape, dtype)

    def empty(self, shape: Shape, dtype: npt.DTypeLike, *, name: str = "") -> Tensor:
        """An intermediate for later nodes to write. Until they do, it holds garbage."""
        name = name or f"tensor_{len(self._blocks)}"
        return self._own(new_tensor(name, Kind.INTERMEDIATE, shape, dtype))

    def add(
        self, call: Call, *, name: str = "", op: str = "", out: Tensor | None = None, **options: Any
    ) -> Tensor:
        """A node for an op of the library. Returns its result: `out`, or a new intermediate.

        `op` is what profiles call its kind, and `options` are as for `Call.run`.
        """
        if not isinstance(call, Call):
            raise InputError(f"add takes what a function of ops returns, not {type(call).__name__}")
        name = name or self._name(op or _kind_of(call.kernel))
        if out is None:
            out = self.empty(call.shape, call.dtype, name=name)
        elif (out.shape, out.dtype) != (call.shape, call.dtype):
            raise InputError(f"out must be {call.dtype} of shape {call.shape}, not {out!r}")
        if 0 not in call.shape:
            keywords = {**call.constants, **options}
            self.launch(call.kernel, out, *call.inputs, name=name, op=op, **keywords)
        return out

    def launch(
        self, kernel: Kernel, /, *args: Any, name: str = "", op: str = "", **keywords: Any
    ) -> None:
        """A node for any kernel, with the arguments of `Kernel.run`. It may write several."""
        if not isinstance(kernel, Kernel):
            raise InputError(f"launch takes a kernel, not {type(kernel).__name__}")
        op = op or _kind_of(kernel)
        name = name or self._name(op)
        args = tuple(self._operand(name, each) for each in args)
        keywords = {key: self._operand(name, each) for key, each in keywords.items()}
        self.nodes.append(KernelNode(name, op, kernel, args, keywords))

    def host(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        *,
        name: str = "",
        op: str = "host",
        seconds: float | None = None,
    ) -> None:
        """A node for the CPU: `function(*arrays)` returns an array for each of `outputs`.

        It takes `seconds` of virtual time, or by default a time that follows from its bytes.
        """
        name = name or self._name(op)
        reads, writes = (tuple(self._operand(name, t) for t in ts) for ts in (inputs, outputs))
        self.nodes.append(HostNode(name, op, function, reads, writes, seconds))

    def output(self, name: str, tensor: Tensor) -> None:
        """Have each run return it. Any tensor may be one, so this also taps an intermediate."""
        self._check_new("output", name, self.outputs)
        if not isinstance(tensor := self._operand(name, tensor), Tensor):
            raise InputError(f"output '{name}' must be a tensor, not {type(tensor).__name__}")
        self.outputs[name] = tensor

    async def prepare(self, device: Device, **options: Any) -> "PreparedGraph":
        """Compile, schedule and upload it. docs/graphs.md lists the options."""
        from accelemu.umd.graph.preparation import prepare  # It imports this module.

        return await prepare(self, device, **options)

    def _operand(self, user: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.constant(value, name=f"a constant of {user}")
        foreign = (
            not (value.block.lasting or value.block in self._blocks)
            if isinstance(value, Tensor)
            else isinstance(value, Integer) and self.inputs.get(value.name) is not value
        )
        if foreign:
            raise InputError(f"'{user}' takes {value!r}, which belongs to another graph")
        return value

    def _own(self, tensor: Tensor) -> Tensor:
        self._blocks.add(tensor.block)
        return tensor

    def _name(self, op: str) -> str:
        return f"{op}_{len(self.nodes)}"

    def _check_new(self, what: str, name: str, taken: Mapping[str, Any]) -> None:
        if name in taken:
            raise InputError(f"{self.name} already has an {what} named '{name}'")


def _kind_of(kernel: Kernel) -> str:
    return kernel.name.removesuffix("_kernel")
