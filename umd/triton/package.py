"""What is asked of the triton package: a kernel's TTIR, and the constants that its wrappers give.

These are its internal interfaces, which is why the extra pins one version. No driver is touched:
the CUDA target only supplies options.
"""

import functools
import os
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from accelemu.uapi.errors import InputError
from accelemu.uapi.extras import require
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.triton import ttir

GPU_OPTIONS = (
    *("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion", "debug"),
    *("waves_per_eu", "matrix_instr_nonkdim", "kpack", "multibuffer"),
)
"""A launch may give them, and they mean nothing here."""


@attrs.frozen
class Choice:
    """One of `@triton.autotune`'s configurations, with what `@triton.heuristics` makes of it."""

    constants: Mapping[str, Any] = attrs.Factory(dict)
    pre_hook: Any = None


def _triton(module: str) -> Any:
    return require(f"triton.{module}", "triton")


def innermost(kernel: Any) -> Any:
    """The `JITFunction` under any wrappers."""
    runtime = _triton("runtime")
    while isinstance(kernel, runtime.Autotuner | runtime.Heuristics):
        kernel = kernel.fn
    if not isinstance(kernel, runtime.JITFunction):
        hint = "; unset TRITON_INTERPRET" if "Interpreted" in type(kernel).__name__ else ""
        raise InputError(f"expected a @triton.jit kernel, not a {type(kernel).__name__}{hint}")
    return kernel


def choices(kernel: Any, named: Mapping[str, Any], keywords: Mapping[str, Any]) -> Iterator[Choice]:
    """`named` has the launch's positional arguments, by name."""
    runtime, own = _triton("runtime"), [Choice()]
    if isinstance(kernel, runtime.Heuristics):
        constants: dict[str, Any] = {}
        for name, rule in kernel.values.items():
            constants[name] = rule({**named, **keywords, **constants})
        own = [Choice(constants)]
    elif isinstance(kernel, runtime.Autotuner):
        configs = kernel.configs
        if kernel.early_config_prune and len(configs) > 1:
            configs = kernel.early_config_prune(configs, dict(named), **keywords)
        own = [Choice(config.all_kwargs(), config.pre_hook) for config in configs]
        if clash := {*named, *keywords} & {name for each in configs for name in each.kwargs}:
            raise InputError(f"@triton.autotune chooses {min(clash)}, so a launch cannot give it")
    else:
        yield Choice()
        return
    for outer in own:
        for inner in choices(kernel.fn, named, {**keywords, **outer.constants}):
            yield Choice({**outer.constants, **inner.constants}, outer.pre_hook or inner.pre_hook)


def to_ttir(function: Any, types: Mapping[str, str], constants: Mapping[str, Any]) -> str:
    """`types` has each parameter's, in order: such as `*fp32`, `i32` or `constexpr`."""
    from accelemu.umd.triton.block_pointers import language  # It imports triton.

    native, compiler = _triton("_C.libtriton"), _triton("compiler.compiler")
    target = _triton("backends.compiler").GPUTarget("cuda", 80, 32)
    backend, context = compiler.make_backend(target), native.ir.context()
    settings = {"enable_fp_fusion": False, "debug": True, "sanitize_overflow": False}
    options = backend.parse_options(settings)
    native.ir.load_dialects(context)
    backend.load_dialects(context)
    hooks = backend.get_codegen_implementation(options) | {"min_dot_size": lambda *_: (1, 1, 1)}
    modules = backend.get_module_map() | {language.__name__: language}
    source = compiler.ASTSource(function, dict(types), dict(constants))
    try:
        module = source.make_ir(target, options, hooks, modules, context)
    except _triton("compiler.errors").CompilationError as error:
        raise _explained(error) from None
    manager, common = native.ir.pass_manager(context), native.passes.common
    common.add_inliner(manager)
    native.passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    for add in (common.add_canonicalizer, common.add_cse, common.add_symbol_dce):
        add(manager)
    manager.run(module, "ttir")
    return str(module.str())


@functools.lru_cache(64)
def parsed(text: str) -> dict[str, ttir.Operation]:
    return ttir.parse(text, _library())


def _library() -> str:
    return os.path.dirname(str(_triton("language").__path__[0])) + os.sep


def _explained(error: Any) -> CompileError:
    """Triton wraps an error once for each call. This has the innermost reason and user's line."""
    where = reason = ""
    while error is not None:
        reason = getattr(error, "error_message", None) or str(error) or reason
        frames = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
        for generator in frames if hasattr(getattr(error, "node", None), "lineno") else ():
            own = getattr(getattr(generator, "jit_fn", None), "src", None) == error.src
            if own and not generator.file_name.startswith(_library()):  # type: ignore[union-attr]
                where = f"{generator.file_name}:{generator.begin_line + error.node.lineno}"  # type: ignore[union-attr]
        error = error.__cause__
    return CompileError(f"Triton: {reason}", where)
