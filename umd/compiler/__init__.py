"""The tile compiler: one kernel, written once, for every family.

docs/compiler.md describes the names exported here. Everything else is internal.
"""

from accelemu.umd.compiler import language as tl
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.kernel import Kernel, Options
from accelemu.umd.compiler.program import Program
from accelemu.umd.compiler.reports import OverflowWarning
from accelemu.umd.compiler.schedule import Schedule

__all__ = ["CompileError", "Kernel", "Options", "OverflowWarning", "Program", "Schedule", "tl"]
