"""Code for a target whose every command has ended when the control stream goes on."""

from typing import Any

from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.compiler.codegen import Builder, Emitter, Launch
from accelemu.umd.compiler.ir.nodes import Function, Op
from accelemu.umd.compiler.ir.scalars import Expr
from accelemu.umd.compiler.target import Target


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


def emit_blocking(function: Function, target: Target, launch: Launch) -> bytes:
    emitter = BlockingEmitter(CommandBuilder(), function, target, launch)
    emitter.run()
    emitter.cb.nop()  # A command buffer cannot be empty.
    return bytes(emitter.cb)
