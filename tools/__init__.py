"""Machines, the command line, and the workloads, trace analysis and conformance suite behind it.

docs/runtime.md describes the names exported here. Everything else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from accelemu.firmware.sim import DeadlockError, LivelockError, VirtualClock
    from accelemu.tools.blocking import BlockingMachine
    from accelemu.tools.check.findings import Finding
    from accelemu.tools.machine import Machine, open_machine

__all__ = [
    "BlockingMachine",
    "DeadlockError",
    "Finding",
    "LivelockError",
    "Machine",
    "VirtualClock",
    "open_machine",
]

# Imported at first use, because `accelemu --help` and pytest's start-up pass through here.
_HOMES = {
    "BlockingMachine": "accelemu.tools.blocking",
    "DeadlockError": "accelemu.firmware.sim",
    "Finding": "accelemu.tools.check.findings",
    "LivelockError": "accelemu.firmware.sim",
    "Machine": "accelemu.tools.machine",
    "VirtualClock": "accelemu.firmware.sim",
    "open_machine": "accelemu.tools.machine",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
