"""Finds a kernel's arguments by running the script that launches it, as far as that launch.

A program depends on its arguments' shapes and types, and a script already has them. So one file
serves both `accelemu run` and `accelemu compile`, and so does a built-in workload.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any
from unittest import mock

import attrs
import numpy as np

from accelemu.tools.run.request import Request
from accelemu.tools.run.target import Body, only_error
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.compiler import Options, Program
from accelemu.umd.compiler.frontend.signature import array_of
from accelemu.umd.compiler.kernel import BaseKernel
from accelemu.umd.device import Device


@attrs.frozen(eq=False)
class KernelLaunch:
    """With its arrays, and copies of its buffers, so that it can be repeated on another machine."""

    kernel: BaseKernel
    device: Device
    args: tuple[Any, ...]
    keywords: Mapping[str, Any]

    def compile(self, disable: Collection[str] = ()) -> Program:
        """With these passes off, besides those that the script has switched off."""
        options = self.keywords.get("options") or Options()
        options = attrs.evolve(options, disable={*options.disable, *disable})
        return self.kernel.compile(self.device, *self.args, **{**self.keywords, "options": options})

    def program_arguments(self) -> list[Any]:
        """For one run, which may write them."""
        return _copied(self.kernel._call(self.device, self.args, dict(self.keywords)).args)


class _Found(BaseException):
    """Ends the script, past any `except Exception` of its own."""


async def find_launch(body: Body, request: Request, target: str, name: str | None) -> KernelLaunch:
    """The first launch of the kernel of that name, or of any kernel."""
    seen: list[str] = []

    def notice(kernel: BaseKernel, device: Device, /, *args: Any, **keywords: Any) -> None:
        seen.append(kernel.name)
        if name in (None, kernel.name):
            # The script ends here, and frees its buffers. An array keeps its strides.
            copies = _copied([*args, *keywords.values()], but=np.ndarray)
            named = dict(zip(keywords, copies[len(args) :], strict=True))
            raise _Found(KernelLaunch(kernel, device, tuple(copies[: len(args)]), named))

    try:
        with _before("run", notice), _before("compile", notice):
            await body(request)
    except (_Found, BaseExceptionGroup) as error:
        if not isinstance(found := only_error(error), _Found):
            raise
        launch: KernelLaunch = found.args[0]
        return launch
    if name is None or not seen:
        raise InputError(f"{target} launches no tile kernel on this device; workload `add` does")
    raise InputError(f"--kernel {name}: {target} does not launch it; {did_you_mean(name, seen)}")


@contextlib.contextmanager
def _before(method: str, hook: Callable[..., None]) -> Iterator[None]:
    original = getattr(BaseKernel, method)

    @functools.wraps(original)
    def hooked(*args: Any, **keywords: Any) -> Any:
        hook(*args, **keywords)
        return original(*args, **keywords)

    with mock.patch.object(BaseKernel, method, hooked):
        yield


def _copied(values: list[Any], but: type | tuple[()] = ()) -> list[Any]:
    """Arrays and buffers become new arrays. One that is given twice stays one."""
    arrays = {id(each): array_of(each) for each in values if not isinstance(each, but)}
    copies = {key: np.array(array) for key, array in arrays.items() if array is not None}
    return [copies.get(id(value), value) for value in values]
