"""Launches a Triton kernel on a device, in place of Triton's own launcher and autotuner."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Any

import attrs
import numpy as np

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.compiler.backends import backend_for
from accelemu.umd.compiler.cost import estimate
from accelemu.umd.compiler.errors import CompileError, DoesNotFitError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Function, Module, Tensor
from accelemu.umd.compiler.kernel import BaseKernel, Call, extents_of, options_in
from accelemu.umd.compiler.program import Program
from accelemu.umd.device import Device
from accelemu.umd.triton import package
from accelemu.umd.triton.arguments import Arrays, type_of
from accelemu.umd.triton.lowering import Pointer, lower


@attrs.frozen
class _Variant:
    """All that decides a program, for one of the autotuner's configurations."""

    types: tuple[tuple[str, str], ...]
    values: tuple[Any, ...]
    spelling: str
    """Keeps apart what Python holds equal, as 1, 1.0 and True."""
    grid: tuple[int, ...]
    chosen: tuple[tuple[str, Any], ...]
    """The constants that the configuration and the heuristics gave."""


@attrs.frozen
class _Launch(Call):
    """Its signature is its tensors and its variants."""

    arrays: Arrays
    hooks: dict[_Variant, Callable[[], None]]
    """Each configuration's `pre_hook`."""


class TritonKernel(BaseKernel):
    """`await TritonKernel(kernel)[grid](device, ...)` stands for Triton's `kernel[grid](...)`.

    `run`, `compile` and `tune` take the grid as `grid=`.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._function = kernel, package.innermost(kernel)
        self._declared = inspect.signature(self._function.fn)
        self._texts: dict[Hashable, str] = {}
        super().__init__(self._function.__name__)

    def __getitem__(self, grid: Any) -> Callable[..., Awaitable[None]]:
        return functools.partial(self.run, grid=grid)

    def _call(self, device: Device, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        backend, options = backend_for(device), options_in(keywords)
        if (grid := keywords.pop("grid", None)) is None:
            raise InputError(f"{self.name} needs a grid: a tuple, or a function that gives one")
        if options.dynamic or options.tiles:
            raise InputError("a Triton kernel has its own tiles, and is compiled for each shape")
        if len(args) > len(names := self._declared.parameters):
            raise InputError(f"{self.name} takes {', '.join(names)}: not {len(args)} arguments")
        named = dict(zip(names, args, strict=False))
        arrays, variants = Arrays.among(named | keywords), dict[_Variant, None]()
        hooks: dict[_Variant, Callable[[], None]] = {}
        for choice in package.choices(self._kernel, named, keywords):
            given = self._bind(args, {**keywords, **choice.constants})
            chosen = tuple((n, given[n]) for n in choice.constants if n in given)
            variants[variant := self._variant(given, arrays, grid, chosen)] = None
            if choice.pre_hook:
                hooks[variant] = functools.partial(choice.pre_hook, {**choice.constants, **given})
        if not variants:
            raise InputError(f"{self.name}'s early_config_prune left no configuration")
        signature = tuple(arrays.tensors), tuple(variants)
        return _Launch(backend, signature, options, arrays.held, arrays, hooks)

    def _bind(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        names = self._declared.parameters
        for name in keywords.keys() - {*names, *package.GPU_OPTIONS, "ir_override"}:
            raise InputError(f"{self.name} has no parameter '{name}'; {did_you_mean(name, names)}")
        try:
            bound = self._declared.bind(*args, **{n: v for n, v in keywords.items() if n in names})
        except TypeError as error:
            raise InputError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        return {n: v.item() if isinstance(v, np.generic) else v for n, v in bound.arguments.items()}

    def _variant(self, given: dict[str, Any], arrays: Arrays, grid: Any, chosen: Any) -> _Variant:
        extents = extents_of(grid(given) if callable(grid) else grid)
        if len(extents) > 3:
            raise InputError(f"a grid has at most three axes, not {len(extents)}")
        types, values = {}, []
        for parameter, (name, value) in zip(self._function.params, given.items(), strict=True):
            kind = "constexpr" if parameter.is_constexpr else type_of(name, value)
            if kind[0] in "if" and (declared := parameter.annotation_type):
                kind, value = declared, value if declared[0] in "iu" else float(value)
            values.append(value := arrays.pointers.get(name, value))
            if kind == "constexpr" and isinstance(value, Pointer):
                raise InputError(f"{name} is a tl.constexpr, so it cannot be an array")
            if not isinstance(value, Hashable):
                raise InputError(
                    f"{name} must be an array or a constant, not a {type(value).__name__}"
                )
            types[name] = kind
        return _Variant(tuple(types.items()), tuple(values), repr(values), extents, chosen)

    async def _run(self, device: Device, call: Call) -> None:
        assert isinstance(call, _Launch)
        program = self._program(call)
        hooks = (hook for each, hook in call.hooks.items() if dict(each.chosen) == program.tiles)
        if hook := next(hooks, None):
            hook()
        (body,) = (step.function.body for step in program.steps)
        with call.arrays.narrowed(walk.read(body), walk.written(body)):
            await program.run(device, *call.args)

    def _compile(self, call: Call, rank: int = 0) -> Program:
        programs = self._programs_that_fit(call)
        program = next(programs)
        for _ in range(rank):
            program = next(programs, program)
        return program

    def _programs_that_fit(self, call: Call) -> Iterator[Program]:
        """The cheapest first, by the compiler's estimate. MultiBuffer is off if none fits else."""
        context, lowered, errors, found = call.context({}, 0), [], [], False
        tensors, variants = call.signature
        for variant in variants:
            try:
                lowered.append(self._lower(variant, tensors))
            except CompileError as error:
                errors.append(error)
        lowered.sort(key=lambda each: estimate(each[0], context.target, {}))
        for disabled in dict.fromkeys(
            call.options.disable | more for more in (set(), {"multibuffer"})
        ):
            for function, text in [] if found else lowered:
                try:
                    program = Program(
                        Module((function,)), call.backend, attrs.evolve(context, disabled=disabled)
                    )
                except DoesNotFitError as error:
                    errors.append(error)
                    continue
                program.sources["ttir"], found = text, True
                yield program
        if not found:
            raise errors[-1]

    def _lower(self, variant: _Variant, tensors: tuple[Tensor, ...]) -> tuple[Function, str]:
        pairs = [*zip(variant.types, variant.values, strict=True)]
        constants = {name: value for (name, kind), value in pairs if kind == "constexpr"}
        if (key := (variant.types, *constants.values(), repr(constants))) not in self._texts:
            self._texts[key] = package.to_ttir(self._function, dict(variant.types), constants)
        arguments = [value for (_, kind), value in pairs if kind != "constexpr"]
        function = lower(package.parsed(self._texts[key]), tensors, arguments, variant.grid)
        function.tiles = dict(variant.chosen)
        return function, self._texts[key]
