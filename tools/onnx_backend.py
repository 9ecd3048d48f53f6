"""ONNX's backend interface, for its test runner and for tools that are written against it.

A device is a profile's name or file. `CPU`, which the interface asks for by default, stands for the
default profile. Each prepared model has a machine of its own.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from accelemu.tools.blocking import BlockingMachine
from accelemu.tools.machine import Machine, load_profiles
from accelemu.uapi.errors import InputError
from accelemu.umd.onnx import Model, Session, load
from accelemu.umd.onnx.importer import check_supported

# isort: split
# Only now, since the imports above name the extra if `onnx` is missing.
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

__all__ = ["Backend", "PreparedModel"]

_DEFAULT_DEVICE = "hexagon-v79"


class PreparedModel(base.BackendRep):
    def __init__(self, model: Model, device: str, *, check: bool = False, **options: Any) -> None:
        self.machine = BlockingMachine(_profile(device), check=check)
        self._model, self._options = model, options
        self._session: Session | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.machine.close()

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, or a dict. Results go by position or by name."""
        if not isinstance(inputs, Mapping):
            arrays = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
            if len(arrays) != len(self._model.inputs):
                names = ", ".join(self._model.inputs) or "nothing"
                raise InputError(f"{self._model.name} takes {names}: not {len(arrays)} inputs")
            inputs = dict(zip(self._model.inputs, arrays, strict=True))
        outputs, order = self.machine.run(self._run, inputs), self._model.outputs
        return base.namedtupledict("Outputs", order)(*(outputs[name] for name in order))

    async def _run(self, machine: Machine, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if self._session is None:
            self._session = Session(self._model, await machine.open_device(), **self._options)
        return await self._session.run(inputs)


class Backend(base.Backend):
    """Options are `precision`, which here is `fp32` unless it is given, `host_fallback`, and
    `check` for the checker."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            load_profiles([_profile(device)], {})
        except InputError:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            _loaded(model, options)
        except InputError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        known: dict[str, Any] = {"precision": "fp32", "host_fallback": False, "check": False}
        known |= {key: value for key, value in options.items() if key in known}
        return PreparedModel(_loaded(model, options), device, **known)

    @classmethod
    def run_model(
        cls, model: ModelProto, inputs: Any, device: str = "CPU", **options: Any
    ) -> tuple[Any, ...]:
        with cls.prepare(model, device, **options) as prepared:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        names = filter(None, node.input)
        arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", options.get("opset_version", defs.onnx_opset_version()))
        graph = helper.make_graph([node], node.op_type, declared, results)
        return cls.run_model(
            helper.make_model(graph, opset_imports=[opset]), arrays, device, **options
        )


def _profile(device: str) -> str:
    return _DEFAULT_DEVICE if device.partition(":")[0] == "CPU" else device


def _loaded(proto: ModelProto, options: Mapping[str, Any]) -> Model:
    model = load(proto)
    if not options.get("host_fallback"):
        check_supported(model)
    return model
