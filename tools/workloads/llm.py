"""A Llama or Qwen3 language model: greedy text, with prefill and decode over a KV cache."""

import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

import click
import numpy as np

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.request import Outcome, Request
from accelemu.tools.text import printable, progress
from accelemu.uapi.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from accelemu.umd.llm.checkpoint import Checkpoint
    from accelemu.umd.llm.tokenizer import Tokenizer

OUTPUTS = ("tokens", "logits")

_DEFAULT_PROMPT = "The capital of France is"
_DEFAULT_PROMPT_TOKENS = 128
_CHARACTERS_A_TOKEN = 4
_KEPT_LOGITS = 64


class _Prompt(NamedTuple):
    tokens: list[int]
    tokenizer: "Tokenizer | None" = None
    remark: str = ""


async def run(
    request: Request,
    *,
    model: str,
    prompt: str | None = None,
    prompt_tokens: int | None = None,
    chat: bool = False,
    tokens: int = 16,
    weights: str | None = None,
    batch: int = 512,
) -> Outcome:
    # `run --help` loads every workload, and these bring in the compiler.
    from accelemu.tools.llm import report
    from accelemu.tools.llm.check import check_logits
    from accelemu.tools.trace.layers import LayerProfile
    from accelemu.umd.llm.checkpoint import open_checkpoint
    from accelemu.umd.llm.decoder import Decoder
    from accelemu.umd.llm.generation import DECODE, PREFILL, load
    from accelemu.umd.ops.linear import FORMATS

    require_positive(prompt_tokens=prompt_tokens, tokens=tokens, batch=batch)
    if weights and (weights := weights.lower()) not in FORMATS:
        raise InputError(f"-p weights={weights}: no such format; {did_you_mean(weights, FORMATS)}")
    checkpoint, timing_only = open_checkpoint(model), request.timing_only
    given, tokenizer, remark = _read_prompt(request, checkpoint, prompt, prompt_tokens, chat=chat)
    _check_context(checkpoint, len(given), tokens)
    device = await request.machine.open_device()
    decoder = Decoder(checkpoint, device, weights or None, len(given) + tokens - 1)
    decoder.check_room(timing_only=timing_only)
    if not timing_only:
        _ = checkpoint.weights  # Fetched and checked before anything is compiled.
    writer = _Writer(tokenizer.stream(given) if tokenizer and not timing_only else None)
    ends = tokenizer.ends if tokenizer and not timing_only else ()
    clock = device.process.clock

    async with load(
        decoder, len(given), batch, timing_only=timing_only, progress=progress
    ) as ready:
        with LayerProfile.attached(request.machine) as profile, writer:
            start = clock.now
            kept = [await ready.prefill(given)]
            middle, chosen = clock.now, [int(kept[0].argmax())]
            writer.write(chosen[0])
            for position in writer.steps(range(len(given), decoder.positions)):
                if chosen[-1] in ends:
                    break
                logits = await ready.decode(chosen[-1], position)
                kept += [logits] * (len(kept) < _KEPT_LOGITS)
                chosen.append(int(logits.argmax()))
                writer.write(chosen[-1])
        phases = [
            report.Phase(name, count, time, profile.layers(name, by="op"))
            for name, count, time in (
                (PREFILL, len(given), middle - start),
                (DECODE, len(chosen) - 1, clock.now - middle),
            )
        ]

    details = report.as_document(decoder, phases) | {
        "prompt_ids": None if timing_only else given,
        "token_ids": None if timing_only else chosen,
        "text": writer.text,
    }
    outputs = {"tokens": np.array(chosen, np.int32), "logits": np.stack(kept)}
    verified, note = (
        (None, "") if timing_only else check_logits(decoder, given, chosen, outputs["logits"])
    )
    text = report.as_text(decoder, phases, remark)
    return Outcome(verified, outputs, details, note, lambda _: text, report.as_rows(phases))


def _read_prompt(
    request: Request, checkpoint: "Checkpoint", text: str | None, count: int | None, *, chat: bool
) -> _Prompt:
    vocabulary, remark = checkpoint.config.vocabulary, ""
    if count is not None and (text is not None or chat):
        raise InputError("-p prompt_tokens makes a random prompt, so it takes no prompt or chat")
    if count is None and (text is not None or not request.timing_only):
        text = _DEFAULT_PROMPT if text is None else text
        try:
            tokenizer = checkpoint.tokenizer()
        except InputError:
            if not request.timing_only:
                raise
            count = max(len(text) // _CHARACTERS_A_TOKEN, 1)
            remark = f"taken as {count:,} tokens, for want of a tokenizer; see -p prompt_tokens"
        else:
            if not (tokens := tokenizer.encode(text, chat=chat)):
                raise InputError("-p prompt: it is empty, and this model needs a token to start")
            if max(tokens) >= vocabulary:
                raise InputError(
                    f"{checkpoint.name}: its tokenizer gives token {max(tokens):,}, and its "
                    f"vocabulary has {vocabulary:,}"
                )
            return _Prompt(tokens, tokenizer)
    count = count or min(_DEFAULT_PROMPT_TOKENS, -(-checkpoint.config.context // 2))
    _check_context(checkpoint, count, 1)
    return _Prompt(request.random.integers(vocabulary, size=count).tolist(), None, remark)


def _check_context(checkpoint: "Checkpoint", prompt: int, tokens: int) -> None:
    if prompt + tokens - 1 > checkpoint.config.context:
        raise InputError(
            f"{checkpoint.name} takes {checkpoint.config.context:,} positions, which is too few "
            f"for a prompt of {prompt:,} tokens and -p tokens={tokens}"
        )


class _Writer:
    """Streams the text; or, where there is none to see, shows progress."""

    def __init__(self, spell: Callable[[int], str] | None) -> None:
        self.text = None if spell is None else ""
        self._spell = spell
        # With --json, printing goes to stderr, which has progress only for a terminal.
        self._shown = spell is not None and (sys.stdout is not sys.stderr or sys.stderr.isatty())

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if self._shown and self.text:
            click.echo("\n")

    def steps(self, positions: Collection[int]) -> Iterable[int]:
        return positions if self._shown or not positions else progress(positions, "decoding")

    def write(self, token: int) -> None:
        if self._spell is None:
            return
        piece = self._spell(token)
        self.text = f"{self.text}{piece}"
        if self._shown:  # A model's text must not drive the terminal.
            safe = (
                c if c in "\n\t" or unicodedata.category(c) != "Cc" else printable(c) for c in piece
            )
            click.echo("".join(safe), nl=False)
