"""A language model's rates and where its time goes, for a person and as JSON."""

from collections.abc import Sequence
from typing import Any

import attrs

from accelemu.tools.text import format_bytes, table
from accelemu.tools.trace.layers import Layer, layer_documents, layer_rows, layer_table
from accelemu.uapi.clock import SEC, US, format_time
from accelemu.umd.llm.decoder import OUTPUT, Decoder


@attrs.frozen
class Phase:
    """Prefill, or all the decode steps."""

    name: str
    tokens: int
    time: int
    """From the first submit to the last wait."""
    ops: Sequence[Layer]

    @property
    def device_time(self) -> int:
        return sum(op.time for op in self.ops)

    @property
    def ddr_bytes(self) -> int:
        return sum(op.ddr_bytes for op in self.ops)

    @property
    def rate(self) -> float | None:
        return self.tokens * SEC / self.time if self.tokens else None


def as_document(decoder: Decoder, phases: Sequence[Phase]) -> dict[str, Any]:
    return {
        "model": decoder.checkpoint.name,
        "architecture": decoder.config.architecture,
        "parameters": decoder.config.parameters,
        "weights": decoder.formats,
        "weight_bytes": decoder.weight_bytes,
        "kv_cache_bytes": decoder.cache_bytes,
    } | {
        phase.name: {
            "tokens": phase.tokens,
            "tokens_per_second": phase.rate,
            "time_us": phase.time / US,
            "device_time_us": phase.device_time / US,
            "ddr_bytes": phase.ddr_bytes,
            "ops": layer_documents(phase.ops),
        }
        for phase in phases
    }


def as_rows(phases: Sequence[Phase]) -> tuple[list[str], list[list[object]]]:
    named = [attrs.evolve(op, name=phase.name) for phase in phases for op in phase.ops]
    return layer_rows(named)


def as_text(decoder: Decoder, phases: Sequence[Phase], remark: str) -> str:
    config, head = decoder.config, decoder.matrices[OUTPUT].packing.format
    formats = decoder.formats + f", with a {head} head" * (head != decoder.formats)
    size = f"{config.layers} layers, {config.parameters / 1e6:,.4g} million parameters"
    rows = [
        ("model", f"{decoder.checkpoint.name}: {config.architecture}, {size}"),
        ("weights", f"{format_bytes(decoder.weight_bytes)} in {formats}"),
        ("KV cache", f"{format_bytes(decoder.cache_bytes)} for {decoder.positions:,} positions"),
        *[("prompt", remark)] * bool(remark),
    ]
    ran = [phase for phase in phases if phase.tokens]
    rates = [
        (
            phase.name,
            f"{phase.tokens:,}",
            f"{phase.rate:,.1f}",
            format_time(phase.time),
            format_time(phase.device_time),
            format_bytes(phase.ddr_bytes / phase.tokens),
        )
        for phase in ran
    ]
    headings = ("", "tokens", "tokens/s", "time", "on the device", "DDR a token")
    tables = (f"{phase.name}\n{layer_table(phase.ops)}" for phase in ran)
    return "\n\n".join([table((), rows), table(headings, rates, "<>>>>>"), *tables])
