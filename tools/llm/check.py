"""Checks a generated text against the float32 reference, in one pass over the tokens chosen."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from accelemu.tools.llm.reference import Reference, Weights
from accelemu.umd.arrays import Array
from accelemu.umd.llm.config import HEAD
from accelemu.umd.llm.decoder import OUTPUT, Decoder

_BATCH = 512
_TOLERANCE = 0.02
"""Of a step's root-mean-square error, over the standard deviation of its logits."""
_TOLERANCE_IN_8_BITS = 0.4
"""Where HVX rounds activations to Q8_0 (MM-1), and an outlier coarsens all of its block.
That alone moves SmolLM2's logits by 0.15 at some steps."""


def check_logits(
    decoder: Decoder, prompt: Sequence[int], tokens: Sequence[int], logits: Array
) -> tuple[bool, str]:
    """`logits` has a row for each of the first few `tokens`."""
    if not np.isfinite(logits).all():
        return False, "some logits are not finite: an activation may have passed fp16's 65,504"
    reference, count = (
        Reference(attrs.evolve(decoder.config, tied=False), _held(decoder)),
        len(logits),
    )
    text, last = [*prompt, *tokens[: count - 1]], (len(prompt) - 1) // _BATCH * _BATCH
    for at in range(0, last, _BATCH):
        reference.logits(text[at : at + _BATCH])
    expected = reference.logits(text[last:], count)
    errors = np.sqrt(np.mean((logits - expected) ** 2, axis=1)) / (expected.std(axis=1) + 1e-30)
    same = int((expected.argmax(axis=1) == tokens[:count]).sum())
    packings = (matrix.packing for matrix in decoder.matrices.values())
    coarse = any(each.tiled and each.format != "fp16" for each in packings)
    return (
        bool(errors.max() <= (_TOLERANCE_IN_8_BITS if coarse else _TOLERANCE)),
        f"logits within {errors.max():.2%} of numpy's, which picks {same} of {count} tokens alike",
    )


def _held(decoder: Decoder) -> Weights:
    """With the levels that the device was given, so that what is left is the device's own error."""
    formats = {
        name: matrix.packing.format
        for key, matrix in decoder.matrices.items()
        for name in ([HEAD] if key == OUTPUT else matrix.names)
    }
    stored = {**decoder.checkpoint.weights}
    stored[HEAD] = stored[decoder.matrices[OUTPUT].names[0]]

    def runs(name: str) -> Iterator[Array]:
        weight = stored[name]
        for run in weight.runs() if len(weight.shape) > 1 else [weight]:
            if formats.get(name, "fp16") == "fp16":
                yield run.values()
            else:
                levels, scales = run.blocks(formats[name])
                yield (levels * scales.astype(np.float32)).reshape(run.shape[::-1]).T

    return runs
