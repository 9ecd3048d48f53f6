"""A kernel: a Python function, and the programs that have been compiled from it."""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import attrs
import numpy as np

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.compiler.backends import backend_for
from accelemu.umd.compiler.backends.base import Backend
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend import interpreter
from accelemu.umd.compiler.frontend.builder import Builder
from accelemu.umd.compiler.frontend.signature import Dynamic, Signature, array_of
from accelemu.umd.compiler.frontend.source import Source
from accelemu.umd.compiler.ir.nodes import Function, Module
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.program import Program, bind, integers
from accelemu.umd.compiler.schedule import Schedule
from accelemu.umd.compiler.search import search
from accelemu.umd.device import Device

_CACHED_PROGRAMS = 256


def _names(names: str | Collection[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


@attrs.frozen(kw_only=True)
class Options:
    """How to compile."""

    disable: frozenset[str] = attrs.field(default=frozenset(), converter=_names)
    """Passes to switch off. The program is then slower or larger, and still right."""
    schedule: Schedule | None = None
    dynamic: Dynamic = attrs.field(default=False, hash=False)
    """Whether one program is to serve all shapes; or, by parameter, the axes that may vary."""
    check_overflow: bool = False
    """Whether to warn of results that fp16 cannot hold."""
    tiles: Mapping[str, int] = attrs.field(factory=dict, hash=False)
    """For a kernel on whole tensors: any of the sizes `m`, `n` and `k`, instead of searching."""

    def __attrs_post_init__(self) -> None:
        for axis, size in self.tiles.items():
            if axis not in ("m", "n", "k") or not isinstance(size, int) or size < 1:
                raise InputError(f"tiles has positive sizes for m, n and k, not {axis}={size!r}")


@attrs.frozen
class Call:
    backend: Backend
    signature: Any
    """Calls that have equal ones, and equal options, share a program."""
    options: Options
    args: list[Any]
    """Those of its program."""

    @property
    def key(self) -> Hashable:
        return self.backend.key, self.signature, self.options

    def context(self, sizes: Mapping[str, int], rank: int) -> Context:
        backend, options = self.backend, self.options
        context = Context(
            backend.target,
            backend.passes(),
            options.disable,
            options.schedule,
            options.check_overflow,
            sizes,
            options.tiles,
            rank,
        )
        for name in options.disable:
            context.position(name)
        return context


class BaseKernel:
    """What kernels share, whichever language they are in: how they are run, kept and tuned."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()

    def compile(self, device: Device, /, *args: Any, **keywords: Any) -> Program:
        """The program for such arguments, compiled at first use and then kept."""
        return self._program(self._call(device, args, keywords))

    async def run(self, device: Device, /, *args: Any, **keywords: Any) -> None:
        """Compile if need be, run, and wait. Arrays that it stores to are filled in."""
        await self._run(device, self._call(device, args, keywords))

    async def tune(
        self, device: Device, /, *args: Any, candidates: int = 4, **keywords: Any
    ) -> Program:
        """Time the search's best tilings on copies of the arrays, and keep the fastest.

        It is quickest on a timing-only machine, and the choice holds on any like device.
        """
        call, clock = self._call(device, args, keywords), device.process.clock
        times: dict[Program, int] = {}
        for rank in range(max(candidates, 1)):
            program = self._compile(call, rank)
            if all(program.ir() != other.ir() for other in times):
                copies = [
                    a if (array := array_of(a)) is None else np.array(array) for a in call.args
                ]
                await program.run(device, *copies)  # The first run also loads the code.
                start = clock.now
                await program.run(device, *copies)
                times[program] = clock.now - start
        self._programs[call.key] = best = min(times, key=times.__getitem__)
        return best

    def _call(self, device: Device, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        raise NotImplementedError

    def _compile(self, call: Call, rank: int = 0) -> Program:
        """The best program, or the next best for each further `rank`."""
        raise NotImplementedError

    async def _run(self, device: Device, call: Call) -> None:
        await self._program(call).run(device, *call.args)

    def _program(self, call: Call) -> Program:
        if (program := self._programs.pop(call.key, None)) is None:
            program = self._compile(call)
        self._programs[call.key] = program
        if len(self._programs) > _CACHED_PROGRAMS:
            self._programs.popitem(last=False)
        return program


def options_in(keywords: dict[str, Any]) -> Options:
    """Takes `options=` out of a call's keywords."""
    options = keywords.pop("options", None) or Options()
    if not isinstance(options, Options):
        raise InputError(f"options must be an Options, not {type(options).__name__}")
    return options


def extents_of(grid: Any) -> tuple[int, ...]:
    extents = tuple(np.atleast_1d(grid).tolist())
    if not extents or not all(isinstance(extent, int) and extent >= 0 for extent in extents):
        raise InputError(f"grid must be integers that are not negative, not {extents}")
    return extents


class Kernel(BaseKernel):
    """Make one with `@tl.kernel`. Its methods take a device, and then the function's arguments.

    Besides those, `grid=` is the extents for `tl.program_id`, and `options=` is an `Options`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise InputError(f"tl.kernel takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function)
        super().__init__(function.__name__)
        self._function = function
        self._declared = inspect.signature(function)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """From inside another kernel."""
        return interpreter.call(self._source, self._bind(args, keywords))

    @functools.cached_property
    def _source(self) -> Source:
        return Source(self._function)

    def _bind(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        for name in keywords.keys() - self._declared.parameters.keys():
            hint = did_you_mean(name, self._declared.parameters)
            raise CompileError(f"{self.name} has no parameter '{name}'; {hint}")
        try:
            bound = self._declared.bind(*args, **keywords)
        except TypeError as error:
            raise CompileError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def _call(self, device: Device, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        backend, grid = backend_for(device), keywords.pop("grid", None)
        options, grid = options_in(keywords), None if grid is None else extents_of(grid)
        arguments = self._bind(args, keywords)
        signature = Signature.of(self._declared, arguments, grid, options.dynamic)
        return Call(backend, signature, options, signature.launch_arguments(arguments, grid))

    def _compile(self, call: Call, rank: int = 0) -> Program:
        call.signature.declare(declared := Function(self.name))
        context = call.context(integers(bind(declared, call.args)), rank)
        record = functools.partial(self._record, call.signature)
        function = search(record, dict.fromkeys(call.signature.searched), context)
        return Program(Module((function,)), call.backend, context)

    def _record(self, signature: Signature, sizes: dict[str, int]) -> Function:
        function = Function(self.name)
        arguments, grid = signature.declare(function)
        builder = Builder(function, grid)
        with builder.recording():
            interpreter.call(self._source, arguments | sizes)
        if grid is not None and [extent for _, extent in builder.grid] != list(grid):
            raise CompileError(f"{self.name} was given a grid, and does not use tl.program_id")
        if builder.level == "tensor" and sizes:
            raise CompileError(f"{self.name} works on whole tensors, so it has no use for tl.auto")
        return builder.finish()
