"""One step of a scenario: its words, the names that earlier steps defined, and its result."""

import re
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import attrs

from accelemu.uapi.errors import InputError

Kind: TypeAlias = Literal["number", "descriptor", "mapping", "thread"]

CLOSED_FD = 9999
"""Never open. It stands for descriptors that were closed or never made."""
MAX_LIST = 64
U32, U64 = 2**32 - 1, 2**64 - 1
UNSET32, UNSET64 = 0x5A5A5A5A, 0x5A5A5A5A5A5A5A5A
"""What output fields hold before a call, so that "not written" shows."""

_NUMBER = re.compile(r"(-?)(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|([1-9][0-9]{0,99}))")


@attrs.define
class Name:
    kind: Kind
    value: Any
    length: int = 0


class Names:
    """All that a scenario has defined, kept even when shadowed or unnamed, to be released."""

    def __init__(self) -> None:
        self.all: list[Name] = []
        self._by_text: dict[str | None, Name] = {}

    def define(self, text: str | None, name: Name) -> None:
        self.all.append(name)
        self._by_text[text] = name

    def find(self, text: str, kind: Kind) -> Name:
        if text not in self._by_text:
            raise InputError(f"unknown name '{text}'")
        name = self._by_text[text]
        if name.kind != kind:
            raise InputError(f"'{text}' is a {name.kind}, and a {kind} is needed here")
        return name


class Step:
    """`[NAME =] OPERATION ARGUMENT... [OPTION=VALUE]...`. Numbers wrap to 64 bits, as in C."""

    def __init__(self, words: list[str], names: Names) -> None:
        self.target = words[0] if words[1:2] == ["="] else None
        if self.target is not None:
            words = words[2:]
        if not words:
            raise InputError("the operation is missing")
        self.operation, *self.words = words
        self.names = names
        self.unused = set(range(len(self.words)))
        self.result = ""

    def arg(self, index: int) -> str:
        if index >= len(self.words) or "=" in self.words[index]:
            raise InputError(f"{self.operation}: argument {index + 1} is missing")
        self.unused.discard(index)
        return self.words[index]

    def option(self, key: str) -> str | None:
        for index, word in enumerate(self.words):
            if word.startswith(f"{key}="):
                self.unused.discard(index)
                return word[len(key) + 1 :]
        return None

    def number(self, text: str) -> int:
        """A literal, or the name of a handle, a fence id or an mmap offset."""
        if text[:1] not in tuple("-0123456789"):
            return int(self.names.find(text, "number").value)
        if not (match := _NUMBER.fullmatch(text)):
            raise InputError(f"bad number '{text}'")
        sign, hexadecimal, octal, decimal = match.groups()
        value = int(hexadecimal, 16) if hexadecimal else int(octal, 8) if octal else int(decimal)
        return U64 if value > U64 else (-value if sign else value) & U64

    def number_arg(self, index: int) -> int:
        return self.number(self.arg(index))

    def number_option(self, key: str, default: int = 0) -> int:
        text = self.option(key)
        return default if text is None else self.number(text)

    def fd(self, index: int) -> int:
        text = self.arg(index)
        special = {"badfd": CLOSED_FD, "-1": -1}
        return special.get(text) or int(self.names.find(text, "descriptor").value)

    def bits(self, text: str | None, symbols: Mapping[str, int]) -> int:
        """Symbols and numbers joined by `|`."""
        value = 0
        for part in [] if text is None else text.split("|"):
            value |= symbols[part] if part in symbols else self.number(part)
        return value

    def flags(self, symbols: Mapping[str, int] | None = None) -> int:
        return self.bits(self.option("flags"), symbols or {})

    def pointer(self, key: str, pointee: object) -> object:
        """`pointee`, or null if the step says `key=null`."""
        text = self.option(key)
        if text not in (None, "null"):
            raise InputError(f"{key}= only takes 'null'")
        return 0 if text else pointee

    def handle_at_point(self, text: str) -> tuple[int, int]:
        handle, at, point = text.partition("@")
        return self.number(handle) & U32, self.number(point) if at else 0

    def list_arg(self, index: int) -> list[tuple[int, int]]:
        text = self.arg(index)
        items = [] if text == "none" else text.split(",")
        if len(items) > MAX_LIST:
            raise InputError(f"a list has at most {MAX_LIST} items")
        return [self.handle_at_point(item) for item in items]

    def say(self, key: str, *values: int) -> None:
        shown = ("unset" if value in (UNSET32, UNSET64) else str(value) for value in values)
        self.result += f" {key}={','.join(shown)}"

    def define(self, kind: Kind, value: object, length: int = 0) -> None:
        self.names.define(self.target, Name(kind, value, length))

    def define_fd(self, fd: int | None) -> None:
        """`fd` is None after a failure."""
        if fd is not None and fd < 0:
            self.result += " fd=unset"
        self.define("descriptor", CLOSED_FD if fd is None or fd < 0 else fd)

    def define_id(self, key: str, value: int | None) -> None:
        if value is not None:
            self.say(key, value)
        self.define("number", 0 if value in (None, UNSET32) else value)


def signed(value: int, bits: int) -> int:
    """`value` as C would store it in a signed integer of that width."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half
