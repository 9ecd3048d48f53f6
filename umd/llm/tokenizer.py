"""Text to tokens and back, by the `tokenizers` package.

A GGUF file holds a vocabulary, and only names the rules that go with it. Those are spelt out here,
as the tokenizer.json from which the file was converted had them.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

import attrs

from accelemu.uapi.errors import InputError
from accelemu.uapi.extras import require

_NORMAL, _CONTROL, _USER_DEFINED = 1, 3, 4
_SPACE = "\u2581"
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def _words(digits: str) -> list[dict[str, Any]]:
    pattern = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return [split | {"invert": False}, _BYTES | {"use_regex": False}]


_SPLITTERS: dict[str, list[dict[str, Any]]] = {
    "default": [_BYTES],
    "gpt-2": [_BYTES],
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTES],
    "llama-bpe": _words(r"\p{N}{1,3}"),
    "qwen2": _words(r"\p{N}"),
}


@attrs.frozen
class Tokenizer:
    _compiled: Any
    _where: str
    ends: frozenset[int]
    """The tokens that end a text."""
    _settings: Mapping[str, Any]
    """As in tokenizer_config.json."""
    _start: tuple[int, ...] = ()
    """What a plain text opens with, besides whatever the rules add."""

    @classmethod
    def from_json(cls, path: Path, settings: Mapping[str, Any], ends: Iterable[Any]) -> Self:
        """Each of `ends` is a token, a list of them, or None."""
        compiled = _compile(lambda: path.read_text("utf-8-sig"), str(path))
        ends = [*ends, compiled.token_to_id(_spelling(settings.get("eos_token")))]
        return cls(compiled, str(path), _tokens(ends), settings)

    @classmethod
    def from_gguf(cls, fields: Mapping[str, Any], where: str) -> Self:
        own = {key.removeprefix("tokenizer.ggml."): value for key, value in fields.items()}
        compiled = _compile(lambda: json.dumps(_rules(own)), where)
        settings = {"chat_template": fields.get("tokenizer.chat_template")}
        for name in ("bos", "eos"):
            for token in _tokens([own.get(f"{name}_token_id")]):
                settings[f"{name}_token"] = compiled.id_to_token(token)
        opens = own.get("add_bos_token", own["model"] == "llama" or own.get("pre") == "llama-bpe")
        ends = _tokens(own.get(f"{name}_token_id") for name in ("eos", "eot", "eom"))
        start = _tokens([own.get("bos_token_id")] if opens else [])
        return cls(compiled, where, ends, settings, tuple(start))

    def encode(self, text: str, *, chat: bool = False) -> list[int]:
        """With `chat`, the text is a user's message, and the tokens lead up to the reply."""
        try:
            text.encode()
        except UnicodeError:
            raise InputError("the prompt is not valid UTF-8") from None
        whole = self._conversation(text) if chat else text
        options = {"add_special_tokens": not chat, "padding": None, "truncation": None}
        return [*(() if chat else self._start), *self._compiled.encode(whole, **options).ids]

    def stream(self, prompt: list[int]) -> Callable[[int], str]:
        """A function that gives the text of each later token, in whole characters."""
        stream = self._compiled.decode_stream(ids=prompt, skip_special_tokens=True)
        return lambda token: stream.step(token) or ""

    def _conversation(self, text: str) -> str:
        template = self._settings.get("chat_template")
        if not isinstance(template, str):
            raise InputError(f"{self._where} comes with no chat template")
        sandbox = require("jinja2.sandbox", "llm").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            conversation: str = sandbox.from_string(template).render(
                messages=[{"role": "user", "content": text}],
                add_generation_prompt=True,
                raise_exception=_refuse,
                **{key: _spelling(self._settings.get(key)) for key in ("bos_token", "eos_token")},
            )
        except Exception as error:  # A template is a program, and may fail in any way.
            raise InputError(f"the chat template of {self._where} failed: {error}") from None
        return conversation


def _compile(rules: Callable[[], str], where: str) -> Any:
    tokenizers = require("tokenizers", "llm")
    try:
        return tokenizers.Tokenizer.from_str(rules()).compile()
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{where} has no usable tokenizer: {error}") from None


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _spelling(token: Any) -> str:
    return str(token.get("content", "") if isinstance(token, dict) else token or "")


def _tokens(values: Iterable[Any]) -> frozenset[int]:
    listed = (each for value in values for each in (value if isinstance(value, list) else [value]))
    return frozenset(each for each in listed if isinstance(each, int) and 0 <= each < 1 << 31)


def _rules(own: Mapping[str, Any]) -> dict[str, Any]:
    kind, tokens = own.get("model"), _strings(own, "tokens")
    if kind not in ("gpt2", "llama"):
        raise ValueError(f"tokenizer.ggml.model is {kind!r:.60}; expected 'gpt2' or 'llama'")
    types = own.get("token_type") or [_NORMAL] * len(tokens)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": at, "content": token, "special": role == _CONTROL, **flags}
        for at, (token, role) in enumerate(zip(tokens, types, strict=True))
        if role in (_CONTROL, _USER_DEFINED)
    ]
    vocabulary = {token: at for at, token in enumerate(tokens)}
    rules = _byte_pairs(own) if kind == "gpt2" else _sentence_pieces(own, vocabulary)
    model = {"type": "BPE", "vocab": vocabulary, **rules["model"]}
    return {"version": "1.0", "added_tokens": added, **rules, "model": model}


def _byte_pairs(own: Mapping[str, Any]) -> dict[str, Any]:
    name = str(own.get("pre", "default"))
    if name not in _SPLITTERS:
        raise ValueError(f"tokenizer.ggml.pre is {name!r:.60}; expected {', '.join(_SPLITTERS)}")
    merges = [merge.split(" ", 1) for merge in _strings(own, "merges")]
    return {
        "model": {"merges": merges, "ignore_merges": name == "llama-bpe"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": _SPLITTERS[name]},
        "decoder": _BYTES,
    }


def _sentence_pieces(own: Mapping[str, Any], vocabulary: Mapping[str, int]) -> dict[str, Any]:
    """Any two pieces that spell a third merge into it, those with the best score first."""
    scores = dict(zip(own["tokens"], own.get("scores", ()), strict=True))
    merges = [
        [token[:at], token[at:]]
        for token in sorted(scores, key=scores.__getitem__, reverse=True)
        for at in range(1, len(token))
        if token[:at] in vocabulary and token[at:] in vocabulary
    ]
    opening = [{"type": "Prepend", "prepend": _SPACE}] if own.get("add_space_prefix", True) else []
    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
    back = {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}
    return {
        "model": {"merges": merges, "byte_fallback": True},
        "normalizer": {"type": "Sequence", "normalizers": [*opening, spaces]},
        "decoder": {"type": "Sequence", "decoders": [back, {"type": "ByteFallback"}]},
    }


def _strings(own: Mapping[str, Any], key: str) -> list[str]:
    values = own.get(key)
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise ValueError(f"tokenizer.ggml.{key} must be a list of strings")
    return values
