"""The built-in workloads of `accelemu run`. Adding a module here adds one.

The first line of its docstring describes it. It defines `async def run(request, *, ...)`, whose
keyword arguments are its `-p` parameters, and may name its arrays in `INPUTS` and `OUTPUTS`.
"""

import importlib
import pkgutil
from types import ModuleType


def workload_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]


def load_workload(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
