"""A graph that is ready to run on one device: all that does not change between runs is done."""

import contextlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from accelemu.uapi.clock import NS, SEC
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.arrays import Array
from accelemu.umd.compiler import reports
from accelemu.umd.errors import JobError
from accelemu.umd.graph.graph import HostNode
from accelemu.umd.graph.lowering import Lowering
from accelemu.umd.graph.runners import Runner
from accelemu.umd.graph.tensor import Integer, Kind, Tensor
from accelemu.umd.graph.tracing import HOST, Numbering, TracedRun, traced

_HOST_BYTES_PER_NS = 10
"""How fast a host node gets through its operands, unless it gives its own time. Assumed."""


class PreparedGraph:
    """Make one with `graph.prepare`, and close it when you are done, or use `async with`."""

    def __init__(
        self,
        inputs: Mapping[str, Tensor | Integer],
        outputs: Mapping[str, Tensor],
        lowering: Lowering,
        runner: Runner,
        numbering: Numbering,
        timing_only: bool,
    ) -> None:
        self.vtcm_bytes = max((batch.peak for batch in numbering.schedules), default=0)
        """How far its addresses in VTCM reach."""
        self.spill_bytes = sum(batch.spill_bytes for batch in numbering.schedules)
        """What spills and fills move in each run."""
        self.ddr_bytes = runner.memory.size
        """The size of its buffers, with those that it shares."""
        self._inputs, self._outputs = dict(inputs), dict(outputs)
        self._log, self._sites = lowering.log, lowering.sites
        self._runner, self._memory, self._numbering = runner, runner.memory, numbering
        self._process = runner.device.process
        self._timing_only = timing_only
        self._busy = self._closed = self._unfinished = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Free its memory. Constants and state stay while another graph has them."""
        self._closed = True
        await self._runner.close()
        await self._memory.free()

    async def run(
        self, inputs: Mapping[str, Any] | None = None, /, **more: Any
    ) -> dict[str, Array]:
        """Run it once, and return a copy of each output."""
        arrays, integers = self._checked({**(inputs or {}), **more})
        async with self._turn():
            await self._start(arrays, integers)
            self._unfinished = True
            with traced(self._process, self._runner.name, self._numbering) as run:
                try:
                    await self._run_batches(integers, run)
                except JobError as error:
                    with contextlib.suppress(JobError):
                        await self._runner.wait()
                    await self._report(error)
                    raise
            self._unfinished = False
            await self._report(None)
            return dict(zip(self._outputs, await self._fetch(*self._outputs.values()), strict=True))

    async def read(self, state: Tensor) -> Array:
        """A copy of some state, or of a part of it."""
        async with self._turn():
            return (await self._fetch(self._state(state)))[0]

    async def write(self, state: Tensor, values: Any) -> None:
        """Set some state, or a part of it. `values` broadcast."""
        async with self._turn():
            array = self._memory.array(self._state(state))
            await self._memory.sync([state.block], for_device=False)
            try:
                array[...] = values
            except ValueError as error:
                raise InputError(f"{state!r} cannot take these values: {error}") from None
            await self._memory.sync([state.block], for_device=True)

    @contextlib.asynccontextmanager
    async def _turn(self) -> Any:
        await self._process.clock.gate()
        if self._closed or self._busy:
            why = "has been closed" if self._closed else "is already running in another task"
            raise InputError(f"{self._runner.name} {why}")
        self._busy = True
        try:
            if self._unfinished:  # A run was cancelled, and its jobs may still be using the memory.
                with contextlib.suppress(JobError):
                    await self._runner.wait()
                self._unfinished = False
            yield
        finally:
            self._busy = False

    async def _start(self, arrays: Mapping[Tensor, Array], integers: Mapping[str, int]) -> None:
        memory = self._memory
        for tensor, array in arrays.items():
            memory.array(tensor)[...] = array
        self._runner.fill_tables(integers)
        if self._sites:
            reports.start_log(memory.array(self._log))
        written = (*arrays, *self._runner.tables.values(), *[self._log] * bool(self._sites))
        await memory.sync((tensor.block for tensor in written), for_device=True)

    async def _run_batches(self, integers: Mapping[str, int], run: TracedRun) -> None:
        for batch in self._numbering.schedules:
            if (op := batch.steps[0].op).resource == HOST:
                await self._runner.wait()
                with run.on_host(op):
                    await self._run_on_host(op.work)
            else:
                await self._runner.launch(batch, integers, run)
        await self._runner.wait()

    async def _run_on_host(self, node: HostNode) -> None:
        operands = (*node.inputs, *node.outputs)
        if not self._timing_only:
            await self._memory.sync((tensor.block for tensor in operands), for_device=False)
            results = node.function(*(np.array(self._memory.array(t)) for t in node.inputs))
            results = results if isinstance(results, tuple | list) else [results]
            shapes = [np.shape(result) for result in results]
            if node.outputs and shapes != [tensor.shape for tensor in node.outputs]:
                raise InputError(f"node '{node.name}' gave shapes {shapes} for {node.outputs}")
            for tensor, result in zip(node.outputs, results, strict=False):
                self._memory.array(tensor)[...] = result
            await self._memory.sync((tensor.block for tensor in node.outputs), for_device=True)
        usual = sum(tensor.nbytes for tensor in operands) * NS // _HOST_BYTES_PER_NS
        await self._process.clock.sleep(
            usual if node.seconds is None else round(node.seconds * SEC)
        )

    async def _report(self, failure: JobError | None) -> None:
        """Print what kernels printed, and raise a failure in the terms of its assertion."""
        if self._sites:
            reports.deliver((await self._fetch(self._log))[0].tobytes(), self._sites, failure)

    async def _fetch(self, *tensors: Tensor) -> list[Array]:
        await self._memory.sync((tensor.block for tensor in tensors), for_device=False)
        return [np.array(self._memory.array(tensor)) for tensor in tensors]

    def _state(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor) or tensor.block.kind != Kind.STATE:
            raise InputError(f"only state can be read and written between runs, not {tensor!r}")
        self._memory.array(tensor)
        return tensor

    def _checked(self, given: Mapping[str, Any]) -> tuple[dict[Tensor, Array], dict[str, int]]:
        for name in sorted(given.keys() - self._inputs.keys()):
            raise InputError(f"there is no input '{name}'; {did_you_mean(name, self._inputs)}")
        arrays, integers = {}, {}
        for name, wanted in self._inputs.items():
            if name not in given:
                if not (self._timing_only and isinstance(wanted, Tensor)):
                    raise InputError(f"input '{name}' is missing")
            elif isinstance(wanted, Tensor):
                arrays[wanted] = _as_array(name, given[name], wanted)
            else:
                integers[name] = _as_integer(given[name], wanted)
        return arrays, integers


def _as_array(name: str, value: Any, wanted: Tensor) -> Array:
    array = np.asarray(value)
    whole = wanted.dtype.kind in "iu"
    if array.shape != wanted.shape or array.dtype.kind not in ("biu" if whole else "biufV"):
        raise InputError(
            f"input '{name}' must be {wanted.dtype}{list(wanted.shape)}, not "
            f"{array.dtype}{list(array.shape)}"
        )
    if whole and not np.array_equal(array, array.astype(wanted.dtype)):
        raise InputError(f"input '{name}' has values that {wanted.dtype} cannot hold")
    return array


def _as_integer(value: Any, wanted: Integer) -> int:
    low, high = (-(2**63), 2**63 - 1) if wanted.most is None else (0, wanted.most)
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        limits = "of 64 bits" if wanted.most is None else f"from 0 to {high}"
        raise InputError(f"input '{wanted.name}' must be an integer {limits}, not {value!r}")
    return int(value)
