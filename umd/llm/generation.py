"""Greedy generation: the prompt in batches, and then a run of the decode graph for each token.

As in llama.cpp, the host looks up each token's embedding, and picks the next from the logits.
"""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import attrs
import numpy as np

from accelemu.umd.graph import PreparedGraph
from accelemu.umd.llm.config import EMBEDDING
from accelemu.umd.llm.decoder import Decoder
from accelemu.umd.llm.forward import forward
from accelemu.umd.matmul import Array

PREFILL, DECODE = "prefill", "decode"


@attrs.frozen
class Generator:
    """Make one with `load`."""

    decoder: Decoder
    batch: int
    timing_only: bool
    _graphs: dict[tuple[str, int], PreparedGraph]

    async def prefill(self, prompt: Sequence[int]) -> Array:
        """The logits that follow a prompt of the length that it was loaded for."""
        for position in range(0, len(prompt), self.batch):
            logits = await self._run(PREFILL, prompt[position : position + self.batch], position)
        return logits

    async def decode(self, token: int, position: int) -> Array:
        return await self._run(DECODE, [token], position)

    async def _run(self, phase: str, tokens: Sequence[int], position: int) -> Array:
        inputs: dict[str, Any] = {"position": position}
        if not self.timing_only:
            table = self.decoder.checkpoint.weights[EMBEDDING]
            inputs["embeddings"] = np.vstack([table.rows(at, at + 1).values() for at in tokens])
        logits: Array = (await self._graphs[phase, len(tokens)].run(inputs))["logits"][0]
        return logits


@contextlib.asynccontextmanager
async def load(
    decoder: Decoder, prompt: int, batch: int, *, timing_only: bool, **options: Any
) -> AsyncIterator[Generator]:
    """Compile and upload what a prompt of so many tokens needs. `options` are `prepare`'s."""
    runs = [(PREFILL, min(batch, prompt)), (PREFILL, prompt % batch)]
    runs += [(DECODE, 1)] * (decoder.positions > prompt)
    async with contextlib.AsyncExitStack() as stack:
        graphs = {}
        for run in dict.fromkeys(run for run in runs if run[1]):
            graph = forward(decoder, *run)
            prepared = await graph.prepare(decoder.device, timing_only=timing_only, **options)
            graphs[run] = await stack.enter_async_context(prepared)
        yield Generator(decoder, batch, timing_only, graphs)
