"""Checks a generated text against the float32 reference, in one pass over the tokens chosen."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from accelemu.tools.run.llm_reference import Reference
from accelemu.umd.llm.config import HEAD
from accelemu.umd.llm.decoder import OUTPUT, Decoder
from accelemu.umd.matmul import Array

_BATCH = 512
_FP16_TOLERANCE, _QUANTISED_TOLERANCE = 0.02, 0.15
"""A step's root-mean-square error, over the spread of its logits. Hexagon quantises activations."""


def check_logits(
    decoder: Decoder, prompt: Sequence[int], tokens: Sequence[int], logits: Array
) -> tuple[bool, str]:
    """`logits` has a row for each of the first few `tokens`."""
    formats = {
        name: matrix.packing.format
        for key, matrix in decoder.matrices.items()
        for name in ([HEAD] if key == OUTPUT else matrix.names)
    }

    def weights(name: str) -> Iterator[Array]:
        """With the levels that the device was given, so that what is left is the device's error."""
        weight = decoder.checkpoint.weights[
            decoder.matrices[OUTPUT].names[0] if name == HEAD else name
        ]
        for run in weight.runs() if len(weight.shape) > 1 else [weight]:
            if formats.get(name, "fp16") == "fp16":
                yield run.values()
            else:
                levels, scales = run.blocks(formats[name])
                yield (levels * scales.astype(np.float32)).reshape(run.shape[::-1]).T

    reference = Reference(attrs.evolve(decoder.config, tied=False), weights)
    count = len(logits)
    text = [*prompt, *tokens[: count - 1]]
    last = (len(prompt) - 1) // _BATCH * _BATCH
    for at in range(0, last, _BATCH):
        reference.logits(text[at : at + _BATCH])
    expected = reference.logits(text[last:], count)
    errors = np.sqrt(np.mean((logits - expected) ** 2, axis=1)) / (expected.std(axis=1) + 1e-30)
    same = int((expected.argmax(axis=1) == tokens[:count]).sum())
    tolerance = _FP16_TOLERANCE if set(formats.values()) == {"fp16"} else _QUANTISED_TOLERANCE
    if not np.isfinite(logits).all():
        return False, "some logits are not finite: an activation went beyond fp16's 65,504"
    note = f"numpy in float32 picks {same} of {count} tokens alike; logits differ by {errors.max():.2%}"
    return bool(errors.max() <= tolerance), note
