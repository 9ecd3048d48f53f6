"""Code for a target whose every command has ended when the control stream goes on."""

from typing import Any

from accelemu.umd.compiler.codegen import Builder, Emitter
from accelemu.umd.compiler.ir.nodes import Op
from accelemu.umd.compiler.ir.scalars import Expr


class BlockingEmitter(Emitter[Builder]):
    """With nothing in flight, flags and barriers have nothing to wait for."""

    def issue(self, op: Op, command: Any) -> None:
        self.cb.run(command)

    def set_flag(self, source: str, target: str, flag: Expr) -> None:
        pass

    def wait_flag(self, source: str, target: str, flag: Expr) -> None:
        pass

    def barrier(self, pipe: str) -> None:
        pass
