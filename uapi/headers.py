"""Loads the C headers in `include/`, the one definition of every structure and number.

cffi parses declarations but has no preprocessor, and installing accelemu must not need a compiler.
So the headers keep to a subset that this module can evaluate itself: include guards, and `#define`s
of integer expressions, which may use `_IO*()`, `sizeof` and earlier function-like macros. A test
compiles the same files with `cc` and compares every size, offset and value.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cffi

INCLUDE_DIR = Path(__file__).parent / "include"

IOC_NONE, IOC_WRITE, IOC_READ = 0, 1, 2

_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_DIRECTIVE = re.compile(r"^#.*$", re.MULTILINE)
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
_DEFINE = re.compile(r"^#define (\w+)(\(.*?\))?[ \t]+(\S.*)$", re.MULTILINE)
_LINUX_TYPE = re.compile(r"\b__(?:(u)|s)(8|16|32|64)\b")
_TYPE_NAME = re.compile(r"\b(struct \w+|u?int\d+_t)\b")
_SUFFIX = re.compile(r"\b(0x[0-9a-fA-F]+|\d+)[uUlL]+\b")
_CHARACTER = re.compile(r"'.'")


class Request(int):
    """An ioctl number that remembers its name and the C type of its argument."""

    name = ""
    ctype: str | None = None

    def __repr__(self) -> str:
        return self.name


class RequestFields(NamedTuple):
    """The parts of an ioctl number, in Linux's generic encoding."""

    direction: int
    size: int
    type: int
    nr: int

    @classmethod
    def of(cls, request: int) -> "RequestFields":
        return cls(request >> 30 & 3, request >> 16 & 0x3FFF, request >> 8 & 0xFF, request & 0xFF)

    def encode(self) -> int:
        return self.direction << 30 | self.size << 16 | self.type << 8 | self.nr


class Headers:
    """Every declaration of the headers: types in `ffi`, macros and enumerators in `constants`."""

    def __init__(self) -> None:
        self.ffi = cffi.FFI()
        self.constants: dict[str, int] = {}
        self._macros: dict[str, Any] = {
            "__builtins__": {},
            "sizeof": self.ffi.sizeof,
            "_IO": self._ioctl_macro(IOC_NONE),
            "_IOW": self._ioctl_macro(IOC_WRITE),
            "_IOR": self._ioctl_macro(IOC_READ),
            "_IOWR": self._ioctl_macro(IOC_READ | IOC_WRITE),
        }
        texts: dict[str, str] = {}
        for path in sorted(INCLUDE_DIR.glob("*.h")):
            _read_after_its_includes(path.name, texts)
        text = standard_types("\n".join(texts.values()))
        self.ffi.cdef(_DIRECTIVE.sub("", text))
        enumerators = self.ffi.dlopen(None)
        for name in dir(enumerators):
            self._macros[name] = self.constants[name] = getattr(enumerators, name)
        for name, parameters, body in _DEFINE.findall(text):
            self._define(name, parameters, body)

    def _ioctl_macro(self, direction: int) -> Callable[..., Request]:
        def macro(type_: int, nr: int, ctype: str | None = None) -> Request:
            size = self.ffi.sizeof(ctype) if ctype else 0
            request = Request(RequestFields(direction, size, type_, nr).encode())
            request.ctype = ctype
            return request

        return macro

    def _define(self, name: str, parameters: str, body: str) -> None:
        # With types quoted and suffixes dropped, these C expressions read the same in Python.
        body = _CHARACTER.sub(lambda match: str(ord(match[0][1])), body)
        body = _TYPE_NAME.sub(r'"\1"', _SUFFIX.sub(r"\1", body))
        if parameters:
            self._macros[name] = eval(f"lambda {parameters[1:-1]}: {body}", self._macros)
            return
        value = self._macros[name] = self.constants[name] = eval(body, self._macros)
        if isinstance(value, Request):
            value.name = name


def standard_types(text: str) -> str:
    """With `uint32_t` for `__u32`, and so on: cffi would parse typedefs again at every look-up."""
    return _LINUX_TYPE.sub(r"\1int\2_t", text)


def _read_after_its_includes(name: str, texts: dict[str, str]) -> None:
    if name not in texts:
        text = (INCLUDE_DIR / name).read_text(encoding="utf-8")
        text = _COMMENT.sub("", text).replace("\\\n", " ")
        for included in _INCLUDE.findall(text):
            _read_after_its_includes(included, texts)
        texts[name] = text
