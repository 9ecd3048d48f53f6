"""The Ascend back end, after Huawei's HIVM: a function for the AIC, and one for the AIVs.

The shared passes place each tile and order each core's pipes. Those here deal with what lies
between the cores, and with the features that only some parts have.
"""

from collections.abc import Callable, Sequence

import attrs

from accelemu.uapi.cmd.ascend import TaskType
from accelemu.umd.ascend.device import AscendDevice
from accelemu.umd.cmd.ascend import AscendBuilder
from accelemu.umd.compiler.backends.ascend import target as core
from accelemu.umd.compiler.backends.ascend.cross_sync import cross_sync, meet_at_every_crossing
from accelemu.umd.compiler.backends.ascend.cv_pipeline import cv_pipeline
from accelemu.umd.compiler.backends.ascend.dynamic_cv_pipeline import dynamic_cv_pipeline
from accelemu.umd.compiler.backends.ascend.emitter import AscendEmitter
from accelemu.umd.compiler.backends.ascend.fold_fixpipe import fold_fixpipe
from accelemu.umd.compiler.backends.ascend.listing import listing
from accelemu.umd.compiler.backends.ascend.register_fusion import register_fusion
from accelemu.umd.compiler.backends.ascend.split_k import split_k
from accelemu.umd.compiler.backends.ascend.sub_tiling import SUBBLOCK, sub_tiling
from accelemu.umd.compiler.backends.ascend.swizzle import swizzle
from accelemu.umd.compiler.backends.base import Backend
from accelemu.umd.compiler.codegen import Launch
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Function, Op
from accelemu.umd.compiler.manager import Context, Pass, insert
from accelemu.umd.compiler.passes.simt import simt, uses_simt
from accelemu.umd.compiler.pipeline import STANDARD
from accelemu.umd.device import Device


class AscendBackend(Backend):
    def __init__(self, device: AscendDevice) -> None:
        self._figures = figures = device.figures
        self.target = core.describe(device.name, figures)
        self._with_simt_cache = core.describe(
            device.name, figures, ub_reserved=figures["simt.min_cache_bytes"]
        )

    @classmethod
    def accepts(cls, device: Device) -> bool:
        return isinstance(device, AscendDevice)

    def passes(self) -> Sequence[Pass]:
        figures = self._figures
        own = [Pass("split_k", split_k), Pass("sub_tiling", sub_tiling)]
        own += [Pass("simt", simt)] * bool(figures["simt.max_threads"])
        own += [Pass("register_fusion", register_fusion)] * bool(figures["vector.registers"])
        own += [Pass("cross_sync", cross_sync, off=meet_at_every_crossing)]
        own += [Pass("dynamic_cv_pipeline", dynamic_cv_pipeline)] * figures["sync.pipe_waits"]
        own += [Pass("cv_pipeline", cv_pipeline)]
        preludes = {"pad": _keep_fillers, "plan_memory": self._room}
        passes = [_after(preludes[p.name], p) if p.name in preludes else p for p in STANDARD]
        passes = insert(passes, Pass("fold_fixpipe", fold_fixpipe), after="check_overflow")
        passes = insert(passes, Pass("swizzle", swizzle), after="bufferize")
        return insert(passes, *own, after="infer_scopes")

    def emit(self, function: Function, launch: Launch) -> bytes:
        cores = core.cores_of(function.body) or {core.VECTOR}
        task = TaskType.MIX if len(cores) == 2 else _TASKS[min(cores)]
        ub_bytes = max(
            (
                (buffer.address or 0) + self.target.size(buffer) * (buffer.copies or 1)
                for buffer in function.buffers.values()
                if buffer.scope == "ub" and uses_simt(function)
            ),
            default=0,
        )
        cb = AscendBuilder(task, simt_ub_bytes=ub_bytes, vector_barriers=False)

        def emit(name: str, *, idle: bool = False) -> None:
            with cb.scope():
                AscendEmitter(cb, function, self.target, launch, name, idle=idle).run()

        if task != TaskType.MIX:
            emit(min(cores))
            return bytes(cb)
        with cb.on_cube():
            emit(core.CUBE)
        with cb.otherwise():
            if any(op.name == SUBBLOCK for op in walk.ops(function.body)):
                emit(core.VECTOR)
            else:
                with cb.when(cb.subblock):
                    emit(core.VECTOR, idle=True)
                with cb.otherwise():
                    emit(core.VECTOR)
        return bytes(cb)

    def listing(self, function: Function) -> str:
        return listing(function, self.target)

    def _room(self, function: Function, context: Context) -> Context:
        """SIMT's cache comes out of UB (ASC-38)."""
        if uses_simt(function):
            return attrs.evolve(context, target=self._with_simt_cache)
        return context


_TASKS = {core.CUBE: TaskType.AIC, core.VECTOR: TaskType.AIV}


def _keep_fillers(function: Function, context: Context) -> Context:
    """A load writes whole blocks, so the transfer itself needs the padding's value (ASC-10)."""

    def keep(op: Op) -> list[Op]:
        filler = {"filler": op.attributes["pad"]} if op.attributes.get("pad") else {}
        return [attrs.evolve(op, attributes={**op.attributes, **filler})]

    function.body = walk.rewrite_ops(function.body, keep)
    return context


def _after(prelude: Callable[[Function, Context], Context], shared: Pass) -> Pass:
    """A shared pass, in the context that `prelude` prepares."""
    return Pass(
        shared.name,
        lambda function, context: shared.run(function, prelude(function, context)),
        lambda function, context: shared.off(function, prelude(function, context)),
    )
