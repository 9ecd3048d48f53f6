"""Opens a trace as people have it: compressed or not, in any encoding, whole or cut off.

Nothing is told from the file's name, and nothing seeks, so a pipe will do as well.
"""

import codecs
import contextlib
import gc
import io
import itertools
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from accelemu.tools.trace.builder import build
from accelemu.tools.trace.formats import Record, find_formats
from accelemu.tools.trace.model import Run, Source
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import sniff_encoding
from accelemu.uapi.trace.jsonl import FORMAT

_CHUNK = 1 << 18
_GZIP = b"\x1f\x8b"
_SEARCH_LINES = 200_000
"""How far into a file its first event may be. A log can have much else before it."""
_OTHER_FILES = {
    b"\x17\x08Dtracing": "trace-cmd's binary file; save the output of `trace-cmd report` instead",
    b"\x0a\x13\x50\x01\xe2\x03": "a Perfetto export; record with --trace NAME.jsonl instead",
    b"PK\x03\x04": "a zip archive; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"BZh9": "compressed with bzip2; unpack it first",
}


def load_run(path: Path | str) -> Run:
    """The run in a trace file of any known format. `-` is standard input."""
    source, records = open_trace(path)
    with bulk_allocation():
        return build(records, source)


def open_trace(path: Path | str) -> tuple[Source, Iterator[Record]]:
    """The file's events as native records. `Source` is final once they have all been taken."""
    source = Source(str(path))
    return source, recognise(open_lines(path, source), source)


def open_lines(path: Path | str, source: Source) -> Iterator[str]:
    return _lines(_bytes(path, source))


def recognise(lines: Iterator[str], source: Source) -> Iterator[Record]:
    path, formats, head = source.name, find_formats(), []
    for line in itertools.islice(lines, _SEARCH_LINES):
        head.append(line)
        for each in formats:
            if each.recognise(line):
                source.format = each.NAME
                return each.read(itertools.chain(head, lines), source)
    if not any(line.strip() for line in head):
        raise InputError(f"{path}: not a trace: {'; '.join(source.notes) or 'the file is empty'}")
    if any(f'"{FORMAT}"' in line for line in head[:8]):
        raise InputError(f"{path}: this trace has been reformatted; it must have one event a line")
    known = ", ".join(each.NAME for each in formats)
    raise InputError(f"{path}: not a trace: it has no events in a format that is read ({known})")


@contextlib.contextmanager
def bulk_allocation() -> Iterator[None]:
    """Pause the cycle collector, which would go over a growing run again and again for nothing."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.freeze()  # These two make everything old, without the pass that would take.
            gc.unfreeze()
            gc.enable()


def _bytes(path: Path | str, source: Source) -> Iterator[bytes]:
    try:
        with contextlib.ExitStack() as stack:
            file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(open(path, "rb"))
            first = file.read(_CHUNK)
            for magic, what in _OTHER_FILES.items():
                if first.startswith(magic):
                    raise InputError(f"{path}: this is {what}")
            chunks = itertools.chain([first], iter(lambda: file.read(_CHUNK), b""))
            yield from _gunzip(chunks, source) if first.startswith(_GZIP) else chunks
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _gunzip(chunks: Iterator[bytes], source: Source) -> Iterator[bytes]:
    """Unlike `gzip`, gives all that there is of a stream that was cut off."""
    stream = zlib.decompressobj(wbits=31)
    try:
        for data in chunks:
            while data:
                if stream.eof:
                    stream = zlib.decompressobj(wbits=31)
                if text := stream.decompress(data, _CHUNK):
                    yield text
                data = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield stream.flush()
    except zlib.error:
        source.notes.append("the compressed data is damaged")


def _lines(chunks: Iterator[bytes]) -> Iterator[str]:
    return itertools.chain.from_iterable(_line_batches(chunks))


def _line_batches(chunks: Iterator[bytes]) -> Iterator[list[str]]:
    first = next(chunks, b"")
    text = codecs.getincrementaldecoder(sniff_encoding(first))("replace")
    decoder = io.IncrementalNewlineDecoder(text, translate=True)
    rest = ""
    for chunk in itertools.chain([first], chunks):
        lines = io.StringIO(rest + decoder.decode(chunk), newline="\n").readlines()
        rest = lines.pop()[: 16 * _CHUNK] if lines and not lines[-1].endswith("\n") else ""
        yield lines
    if rest := rest + decoder.decode(b"", final=True):
        yield [rest]
