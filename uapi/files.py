"""Users' files: text however an editor saved it, and output that appears whole or not at all."""

import codecs
import contextlib
import os
import secrets
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from accelemu.uapi.errors import InputError


def sniff_encoding(start: bytes) -> str:
    """The encoding of text that begins with `start`: UTF-8 or UTF-16, with or without a BOM."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(start) > 1 and (start[0] == 0) != (start[1] == 0):
        return "utf-16-le" if start[0] else "utf-16-be"
    return "utf-8-sig"


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """The text of a file, with `\\n` for line ends."""
    data = read_bytes(path)
    try:
        text = data.decode(sniff_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # What Windows editors call ANSI.
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, version: int) -> dict[str, Any]:
    """A document of one of our formats, less its `format`, which if given must be `version`."""
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    found = document.pop("format", version)
    if type(found) is not int:
        raise InputError(f"{path}: 'format' must be a whole number, not {found!r}")
    if found != version:
        raise InputError(f"{path}: 'format' is {found}, and this accelemu reads format {version}")
    return document


@contextlib.contextmanager
def replace_file(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its name only if the block ends without an error."""
    if path.is_dir():
        raise InputError(f"{path}: cannot write: it is a folder")
    target = path.resolve()
    special = target.exists() and not target.is_file()  # /dev/null or a pipe must not be replaced.
    partial = path if special else target.with_name(f".accelemu-{secrets.token_hex(4)}.partial")
    try:
        file = partial.open("wb")
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None
    try:
        with file:
            yield file
        if not special:
            os.replace(partial, target)
    finally:
        if not special:
            partial.unlink(missing_ok=True)


def cache_folder() -> Path:
    """For what can be made again. It may not exist yet."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "accelemu")
