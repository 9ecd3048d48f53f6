"""A compiled kernel as a subroutine of a batch, with its tiles wherever the schedule puts them."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from accelemu.uapi.cmd.packets import Command, Engine
from accelemu.uapi.cmd.tiles import VTCM, Word
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.cmd.values import Register
from accelemu.umd.compiler.backends.hexagon import HexagonBackend
from accelemu.umd.compiler.backends.hexagon.emitter import HexagonEmitter
from accelemu.umd.compiler.program import Step


class BatchBuilder(HexagonBuilder):
    """Inside `subroutine`, arguments are the caller's, and labels stay those of the graph's op."""

    def __init__(self) -> None:
        super().__init__()
        self._parameters: Sequence[Register] | None = None

    @contextlib.contextmanager
    def subroutine(self, parameters: Sequence[Register]) -> Iterator[None]:
        self._parameters = parameters
        with self.scope():
            yield
        self._parameters = None

    def arg(self, index: int) -> Register:
        return super().arg(index) if self._parameters is None else self._parameters[index]

    def label(self, text: str) -> None:
        if self._parameters is None:
            super().label(text)


class _Survey(BatchBuilder):
    """Notes what a kernel asks for as it is recorded."""

    def __init__(self) -> None:
        super().__init__()
        self.scratch = 0
        self.queues: dict[str, None] = {}
        self._forked = False

    def require(self, address: Word, size: Word) -> None:
        self.scratch = max(self.scratch, address - VTCM + size)

    def issue(self, engine: Engine, command: Command, result: Register | None = None) -> None:
        if engine == Engine.HMX:
            self.queues["hmx"] = None
        elif engine != Engine.SELF and self._forked:  # The main thread's ring is the kernels' own.
            self.queues["dma"] = None

    @contextlib.contextmanager
    def fork(self, count: Word, result: Register | None = None) -> Iterator[Register]:
        self._forked = True
        with super().fork(count, result) as index:
            yield index
        self._forked = False


class KernelRoutine:
    """Its parameters are the address of its tiles, its blocks, and then its launch arguments."""

    def __init__(self, backend: HexagonBackend, step: Step) -> None:
        self._backend, self._function = backend, step.function
        self._launch = attrs.evolve(step.launch, slots=len(step.launch.arguments))
        survey = _Survey()
        with survey.subroutine([survey.variable() for _ in self._launch.arguments]):
            launch = attrs.evolve(self._launch, sites=[])
            HexagonEmitter(backend, self._function, launch, survey).run()
        self.scratch = survey.scratch
        """The bytes of VTCM that its tiles take."""
        self.queues = tuple(survey.queues)
        """Those that it cannot share with ops in the background."""

    def __call__(self, cb: BatchBuilder, base: Register, *parameters: Register) -> None:
        cb.assign(cb.blocks, parameters[0])
        with cb.loop(cb.blocks) as block, cb.subroutine(parameters[1:]):
            cb.assign(cb.block, block)
            HexagonEmitter(_moved(self._backend, base), self._function, self._launch, cb).run()


def _moved(backend: HexagonBackend, base: Any) -> HexagonBackend:
    """As if VTCM began at `base`."""
    moved = copy.copy(backend)
    scopes = {
        name: attrs.evolve(scope, memory=attrs.evolve(scope.memory, base=base))
        for name, scope in backend.target.scopes.items()
    }
    moved.target = attrs.evolve(backend.target, scopes=scopes)
    if backend.library:
        moved.library = attrs.evolve(backend.library, vtcm_base=base)
    return moved
