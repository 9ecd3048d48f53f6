"""An ioctl's argument as text, with no code for any one ioctl: the headers say it all.

cffi gives each structure's fields. What C's types cannot say is in the comment after a field, if
that starts with one of these:

    __u32[count]  struct name[1]  char[length]    it points to so many of those
    Of name.                                      the same, for a {stride, count, array} field
    enum name  PREFIX_*                           the names of its values, or of its bits
"""

import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from accelemu.uapi.headers import INCLUDE_DIR, Request, standard_types
from accelemu.uapi.structs import constants, ffi, pointer_type

Reader: TypeAlias = Callable[[int, int], bytes | bytearray]
"""`copy_from_user`."""
Fields: TypeAlias = dict[str, str]

_MAX_ITEMS, _MAX_TEXT = 16, 64
_STRUCT = re.compile(r"^(struct \w+) \{(.*?)^\};", re.DOTALL | re.MULTILINE)
_COMMENTED_FIELD = re.compile(r"(\w+);[ \t]*/\* (.*)")
_POINTER = re.compile(r"(char|__[us]\d+|struct \w+)\[([\w.]+)\]")
_ARRAY = re.compile(r"Of (\w+)\.")
_NAMES = re.compile(r"(enum \w+)|(\w+_)\*")
_RESERVED = re.compile(r"pad\w*|reserved\w*|ext|ext_flags")
_ADDRESS = re.compile(r"\w*(addr|offset|flags)|va")


def decode(ctype: str, data: bytes | bytearray, read: Reader) -> Fields:
    """Each field of a structure as text. A plain integer is one field, with no name."""
    value = ffi.from_buffer(pointer_type(ctype), bytearray(data).ljust(ffi.sizeof(ctype), b"\0"))
    return _fields(value[0], read) if ctype.startswith("struct") else {"": str(value[0])}


def join(fields: Fields) -> str:
    if "" in fields:
        return f"[{fields['']}]"
    return "{" + ", ".join(f"{name}={text}" for name, text in fields.items()) + "}"


def _fields(struct: Any, read: Reader) -> Fields:
    ctype, fields = ffi.typeof(struct), {}
    for name, _ in ctype.fields:
        value, note = getattr(struct, name), _notes().get((ctype.cname, name), "")
        if pointer := _POINTER.match(note):
            count = 1 if pointer[2] == "1" else operator.attrgetter(pointer[2])(struct)
            item = standard_types(pointer[1])
            text = _pointee(item, value, count, ffi.sizeof(item), read)
        elif array := _ARRAY.match(note):
            text = _pointee(f"struct {array[1]}", value.array, value.count, value.stride, read)
        elif names := _NAMES.match(note):
            text = _named(value, _names(names[1] or names[2]), bits=name == "flags")
        elif isinstance(value, int) and value and _ADDRESS.fullmatch(name):
            text = hex(value)
        else:
            text = _plain(value, read)
        if not (_RESERVED.fullmatch(name) and text in ("0", "[]")):
            fields[name] = text
    return fields


def _plain(value: Any, read: Reader) -> str:
    if isinstance(value, int | float):
        return hex(value) if isinstance(value, int) and value >= 1 << 44 else str(value)
    ctype = ffi.typeof(value)
    if ctype.kind != "array":
        return join(_fields(value, read))
    if ctype.item.cname == "char":
        return _quoted(ffi.string(value))
    items = list(value)
    while items and items[-1] == 0:
        items.pop()
    return _listed([_plain(item, read) for item in items[:_MAX_ITEMS]], len(items))


def _pointee(ctype: str, address: int, count: int, stride: int, read: Reader) -> str:
    if not address:
        return "NULL"
    try:
        if ctype == "char":
            return _quoted(bytes(read(address, min(count, _MAX_TEXT))).partition(b"\0")[0])
        size = min(stride, ffi.sizeof(ctype))
        items = [
            decode(ctype, read(address + index * stride, size), read)
            for index in range(min(count, _MAX_ITEMS))
        ]
    except OSError:
        return hex(address)
    return _listed([item.get("") or join(item) for item in items], count)


def _named(value: int, names: Mapping[int, str], *, bits: bool) -> str:
    if not bits:
        return names.get(value, str(value))
    known = {bit: names[bit] for bit in sorted(names) if bit.bit_count() == 1 and value & bit}
    rest = value & ~sum(known)
    return "|".join([*known.values(), *[hex(rest)] * bool(rest)]) or "0"


def _listed(items: list[str], count: int) -> str:
    return f"[{', '.join(items + ['...'] * (count > len(items)))}]"


def _quoted(text: bytes) -> str:
    return '"' + text.decode("latin-1").encode("unicode_escape").decode().replace('"', '\\"') + '"'


@functools.cache
def _names(family: str) -> dict[int, str]:
    """Of two names for one value, an enum's later one is taken, and a prefix's earlier one."""
    if family.startswith("enum"):
        return {value: name for name, value in reversed(ffi.typeof(family).relements.items())}
    return {
        value: name
        for name, value in reversed(constants.items())
        if name.startswith(family) and not isinstance(value, Request)
    }


@functools.cache
def _notes() -> dict[tuple[str, str], str]:
    """The comment after each field that has one, by structure and field."""
    return {
        (struct, field): note
        for header in INCLUDE_DIR.glob("*.h")
        for struct, body in _STRUCT.findall(header.read_text(encoding="utf-8"))
        for field, note in _COMMENTED_FIELD.findall(body)
    }
