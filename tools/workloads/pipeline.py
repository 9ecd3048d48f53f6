"""Frames through the camera, ISP, GPU, NPU and encoder of `soc`, as dma-bufs."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from accelemu.tools.pipeline import report
from accelemu.tools.pipeline.bottleneck import Loads
from accelemu.tools.pipeline.chain import Chain
from accelemu.tools.pipeline.scene import Scene
from accelemu.tools.pipeline.stages import Stage, make_stages
from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import compare
from accelemu.tools.run.request import Outcome, Request, check_size
from accelemu.uapi.clock import SEC
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.arrays import Array

INPUTS = ("frames",)
OUTPUTS = ("encoded",)

_FENCES = ("implicit", "explicit")
_DEFAULT_FRAMES, _DEFAULT_HEIGHT, _DEFAULT_WIDTH = 60, 360, 640
_MAX_DEPTH = 64
_MAX_SAMPLES = 1 << 26


async def run(
    request: Request,
    *,
    frames: int | None = None,
    fps: float = 30.0,
    depth: int = 4,
    fences: str = "implicit",
    width: int | None = None,
    height: int | None = None,
) -> Outcome:
    require_positive(frames=frames, depth=depth, width=width, height=height)
    if not 0.01 <= fps <= 1e6:
        raise InputError(f"-p fps={fps:g}: must be from 0.01 to 1,000,000")
    if depth > _MAX_DEPTH:
        raise InputError(f"-p depth={depth}: must be at most {_MAX_DEPTH}")
    if fences not in _FENCES:
        raise InputError(f"-p fences={fences}: {did_you_mean(fences, _FENCES)}")
    machine = request.machine
    soc = next((each for each in machine.profiles if each.family == "soc"), None)
    if soc is None:
        raise InputError(f"workload 'pipeline' needs --device soc, not {machine.profiles[0].name}")
    scene = _scene(request, height, width)
    frames = frames or (len(scene.pixels) if request.inputs else _DEFAULT_FRAMES)
    check_size((depth, *scene.shape), np.uint16)
    stages, process = make_stages(scene), machine.process("pipeline")
    names = [f"{soc.name}-{stage.name}" for stage in stages]
    devices = [await machine.open_device(name, process=process) for name in names]
    chain = await Chain.open(stages, devices, depth, explicit=fences == "explicit")
    nodes = [machine.kernel.devices[machine.index_of(name)].name for name in names]
    loads = Loads(
        {node: stage.name for node, stage in zip(nodes, stages, strict=True)},
        float(soc.figures["ddr.gbps"].value),
    )
    sink = _Sink(
        scene,
        stages,
        request.timing_only,
        {} if "encoded" in request.wanted else None,
    )
    machine.sim.trace.attach(loads)
    await chain.run(frames, round(SEC / fps), scene.offset, sink)
    setup = {"frames": frames, "camera_fps": fps, "depth": depth, "fences": fences}
    details = setup | {"height": scene.shape[0], "width": scene.width}
    details |= report.as_document(chain.tally, loads, fps)
    return Outcome(
        sink.verified,
        sink.outputs(),
        details,
        sink.note or "every frame that was delivered is exact",
        lambda _: report.as_text(details),
        report.stage_rows(details),
    )


def _scene(request: Request, height: int | None, width: int | None) -> Scene:
    scene = Scene.of(request.inputs["frames"]) if request.inputs else None
    shape = scene.shape if scene else (height or _DEFAULT_HEIGHT, width or _DEFAULT_WIDTH, 3)
    for key, size, actual in (("height", height, shape[0]), ("width", width, shape[1])):
        if size not in (None, actual):
            raise InputError(f"-p {key}={size} does not match --in frames, which has {actual}")
    if shape[0] * shape[1] * shape[2] > _MAX_SAMPLES:
        raise InputError(f"a frame of {shape[1]} x {shape[0]} is over {_MAX_SAMPLES:,} samples")
    return scene or Scene.generate(*shape[:2], request.random)


@attrs.define
class _Sink:
    """Checks each frame as it is delivered, so that none need be kept."""

    scene: Scene
    stages: Sequence[Stage]
    timing_only: bool
    kept: dict[int, Array] | None
    verified: bool | None = None
    note: str = ""

    def __call__(self, index: int, data: Array) -> None:
        if self.timing_only:
            return
        height, width, _ = self.scene.shape
        encoded = data[: height * width].view(np.int8).reshape(height, width)
        if self.kept is not None:
            self.kept[index] = np.array(encoded)
        if self.verified is not False:
            frame = self.scene.frame(index)
            expected = functools.reduce(lambda x, stage: stage.reference(x), self.stages, frame)
            self.verified = np.array_equal(encoded, expected)
            if not self.verified:
                self.note = f"frame {index}: {compare(encoded, expected.astype(np.int16))[1]}"

    def outputs(self) -> dict[str, Any]:
        if self.kept is None:
            return {}
        frames = np.array([self.kept[index] for index in sorted(self.kept)], np.int8)
        return {"encoded": frames.reshape(-1, *self.scene.shape[:2])}
