"""Optional packages: imported when used, and named with their install command if absent."""

import importlib
from types import ModuleType

from accelemu.uapi.errors import InputError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, which accelemu's `extra` installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"this needs {error.name}: {how_to_install(extra)}") from None


def how_to_install(extra: str) -> str:
    return f"run pip install '.[{extra}]' in accelemu's folder"
