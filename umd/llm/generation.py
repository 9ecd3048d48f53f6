"""A decoder that is ready on its device. The prompt goes in batches, and later tokens singly."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import attrs

from accelemu.umd.arrays import Array
from accelemu.umd.graph import PreparedGraph
from accelemu.umd.llm.decoder import Decoder
from accelemu.umd.llm.forward import Forward

PREFILL, DECODE = "prefill", "decode"


@attrs.frozen
class Generator:
    """Make one with `load`."""

    _batch: int
    _timing_only: bool
    _graphs: dict[tuple[str, int], tuple[Forward, PreparedGraph]]

    async def prefill(self, prompt: Sequence[int]) -> Array:
        """The logits that follow a prompt of the length that it was loaded for."""
        for position in range(0, len(prompt), self._batch):
            logits = await self._run(PREFILL, prompt[position : position + self._batch], position)
        return logits

    async def decode(self, token: int, position: int) -> Array:
        return await self._run(DECODE, [token], position)

    async def _run(self, phase: str, tokens: Sequence[int], position: int) -> Array:
        forward, prepared = self._graphs[phase, len(tokens)]
        arrays = {} if self._timing_only else forward.arrays(tokens, position)
        logits: Array = (await prepared.run(arrays, position=position))["logits"][0]
        return logits


@contextlib.asynccontextmanager
async def load(
    decoder: Decoder, prompt: int, batch: int, *, timing_only: bool, **options: Any
) -> AsyncIterator[Generator]:
    """Compile and upload what a prompt of so many tokens needs. `options` are `prepare`'s."""
    rest = prompt % batch
    keys = {(PREFILL, batch): prompt - rest} if prompt >= batch else {}
    keys |= {(PREFILL, rest): prompt} if rest else {}
    keys |= {(DECODE, 1): decoder.positions} if decoder.positions > prompt else {}
    async with contextlib.AsyncExitStack() as stack:
        graphs = {}
        for run, most in keys.items():
            forward = Forward(decoder, *run, most)
            prepared = forward.graph.prepare(decoder.device, timing_only=timing_only, **options)
            graphs[run] = forward, await stack.enter_async_context(await prepared)
        yield Generator(batch, timing_only, graphs)
