"""What a language model costs to emulate, beside running it in numpy."""

import time
from collections.abc import Iterator

import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.bench.harness import Result, Skipped, benchmark, cpu_seconds, peak_mib
from accelemu.tools.llm.reference import Reference
from accelemu.tools.machine import open_machine
from accelemu.uapi.errors import InputError
from accelemu.umd.llm.checkpoint import Checkpoint, open_checkpoint
from accelemu.umd.llm.decoder import Decoder
from accelemu.umd.llm.generation import load

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT = "The capital of France is"
_STEPS = 5


async def _emulate(checkpoint: Checkpoint, prompt: list[int]) -> tuple[float, int]:
    """The CPU time of the quickest decode step, and the bytes of the weights."""
    async with open_machine("hexagon-v79") as machine:
        device, times = await machine.open_device(), []
        decoder = Decoder(checkpoint, device, "fp16", len(prompt) + _STEPS)
        async with load(decoder, len(prompt), len(prompt), timing_only=False) as generator:
            logits = await generator.prefill(prompt)
            for position in range(len(prompt), decoder.positions):
                start = time.process_time()
                logits = await generator.decode(int(logits.argmax()), position)
                times.append(time.process_time() - start)
    return min(times), decoder.weight_bytes


@benchmark
def llm_decode() -> Iterator[Result]:
    """A decode step of SmolLM2-135M in fp16 on hexagon-v79. It fetches the model, 270 MB."""
    try:
        checkpoint = open_checkpoint(_MODEL)
        prompt, weights = checkpoint.tokenizer().encode(_PROMPT), checkpoint.weights
    except InputError as error:
        raise Skipped(str(error)) from None
    ours, size = trio.run(_emulate, checkpoint, prompt, clock=VirtualClock())
    memory = peak_mib()
    held = {name: [weight.values()] for name, weight in weights.items()}
    reference = Reference(checkpoint.config, held.__getitem__)
    reference.logits(prompt)
    theirs = cpu_seconds(lambda: reference.logits(prompt[-1:]), _STEPS)
    detail = f"{ours * 1e3:.0f} ms / {theirs * 1e3:.1f} ms"
    yield Result("SmolLM2 decode step, beside numpy's in float32", ours / theirs, 15, "x", detail)
    detail = f"{size / 2**20:.0f} MiB of weights"
    yield Result("its peak memory", memory, round(3 * size / 2**20 + 500), "MiB", detail)
