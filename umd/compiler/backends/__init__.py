"""The back ends. A new one is a module here with a subclass of `Backend`, and is found by that."""

import importlib
import pkgutil

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler.backends.base import Backend
from accelemu.umd.device import Device


def backend_for(device: Device) -> Backend:
    if not isinstance(device, Device):
        raise InputError(f"a kernel needs an open device first, not {type(device).__name__}")
    if device.backend is None:
        device.backend = _find(device)
    return device.backend  # type: ignore[no-any-return]


def _find(device: Device) -> Backend:
    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        for cls in vars(importlib.import_module(found.name)).values():
            is_backend = isinstance(cls, type) and issubclass(cls, Backend) and cls is not Backend
            if is_backend and cls.accepts(device):
                return cls(device)  # type: ignore[no-any-return]
    raise InputError(f"the compiler has no back end for {device.name}")
