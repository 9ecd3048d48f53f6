"""Makes up scenarios to put to a real kernel: `python -m accelemu.tools.conform.questions 0 200`.

Each scenario favours a few kinds of step, and so digs deep into timelines or into reservations. Odd
seeds are also careless with handles, flags and request numbers, which shows the order of the
kernel's checks. No step blocks.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Iterator

_WAIT_FLAGS = ("ALL", "FOR_SUBMIT", "AVAILABLE", "DEADLINE")
_POINTS = (0, 0, 1, 2, 3, 4, 5, 6, 8, 2**32 + 1, 2**63, 2**64 - 1)

# A step's form, and how often to use it. `NAME =` defines a name of that kind, and `{kind}` uses
# one: d device, v vgem, h syncobj, o its descriptor, s sync file, e eventfd, b buffer, x dma-buf,
# f vgem fence, k mmap offset, m mapping. `{?a b}` is any of those flags; `{!text}` is a mistake.
_FORMS = {
    "h = create {d} flags={?SIGNALED}": 3,
    "destroy {d} {h}{!pad=1}": 1,
    "o = handle_to_fd {d} {h}{!pad=1}": 1,
    "s = handle_to_fd {d} {h} flags=SYNC_FILE{!pad=1}": 5,
    "h = fd_to_handle {d} {o}{!pad=1}": 1,
    "fd_to_handle {d} {s} flags=SYNC_FILE handle={h}{!pad=1}": 8,
    "wait {d} {list} flags={?ALL FOR_SUBMIT DEADLINE}{!handles=null}{!abs=-5}": 3,
    "timeline_wait {d} {list} flags={?" + " ".join(_WAIT_FLAGS) + "}{!points=null}{!pad=1}": 8,
    "reset {d} {list}{!pad=1}{!handles=null}": 0.5,
    "signal {d} {list}{!pad=1}{!handles=null}": 0.5,
    "timeline_signal {d} {list}{!flags=1}{!points=null}{!handles=null}": 4,
    "query {d} {list} flags={?LAST_SUBMITTED}{!points=null}{!handles=null}": 8,
    "transfer {d} {h} {h}@{point}{!flags=ALL}{!pad=1}": 12,
    "transfer {d} {h}@{point} {h}@{point}{!flags=AVAILABLE}": 5,
    "transfer {d} {h}@{point} {h}": 4,
    "syncobj_eventfd {d} {h}@{point} {e} flags={?AVAILABLE}{!pad=1}": 3,
    "eventfd_read {e}": 3,
    "s = merge {s} {s}{!flags=1}{!pad=1}": 3,
    "info {s} room={room}{!flags=1}{!pad=1}{!fences=null}": 8,
    "set_deadline {s} {point}{!pad=1}": 0.5,
    "poll {any} {?IN OUT PRI RDNORM WRNORM}": 3,
    "poll {x} {?IN OUT}": 3,
    "b = create_dumb {v} {width} 1 32{!flags=1}": 2,
    "gem_close {v} {b}{!pad=1}": 1,
    "k = map_dumb {v} {b} compare={k}": 2,
    "x = prime_export {v} {b} flags={?RDWR CLOEXEC}": 2,
    "b = prime_import {v} {x}": 2,
    "m = mmap {v} {k} {length} flags={?READONLY}{!skip=4096}": 2,
    "m = mmap {x} {offset} {length} flags={?READONLY READONLY PRIVATE}": 2,
    "munmap {m}": 0.5,
    "store {m} 0 {byte}": 1,
    "load {m} 0 1": 2,
    "f = fence_attach {v} {b} flags={?WRITE}{!pad=1}": 4,
    "fence_signal {v} {f}{!flags=1}": 3,
    "s = buf_export {x} flags={?READ WRITE WRITE}": 5,
    "buf_import {x} {s} flags={?READ READ WRITE}": 4,
    "buf_sync {x} flags=END|{?READ WRITE}": 0.5,
    "lseek {any} {offset} {whence}": 0.5,
    "cloexec {any}": 0.5,
    "close {closable}": 1,
}
_CHOICES = {
    "room": (0, 0, 1, 2, 16),
    "width": (1, 1024, 2048, 3000),
    "length": (1, 4096, 4096, 8192, 8193),
    "offset": (0, 0, 0, 4096, 1),
    "whence": ("SET", "CUR", "END", 3, 4, 5),
}
_FILES = "osxe"
_NOT_IOCTLS = (
    "poll",
    "mmap",
    "munmap",
    "store",
    "load",
    "lseek",
    "cloexec",
    "close",
    "eventfd_read",
)


class _Scenario:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._carelessness = 0.12 * (seed % 2)
        self._names: dict[str, list[str]] = defaultdict(list, k=["0"])
        self._top = 0

    def steps(self) -> Iterator[str]:
        opening = ["d = open sync", "v = open vgem", "e = eventfd", "e = eventfd"]
        if self._carelessness:
            opening += ["d = open sync", "v = open vgem"]
        yield from map(self._expand, [*opening, *["h = create d0"] * 3, "o = handle_to_fd d0 h0"])
        for n in range(4):
            yield self._expand("b = create_dumb v0 2048 1 32")
            yield self._expand(f"x = prime_export v0 b{n} flags=RDWR")
            yield self._expand(f"f = fence_attach v0 b{n} flags=WRITE")
            yield self._expand(f"s = buf_export x{n} flags=READ")
        yield self._expand("m = mmap x0 0 4096")
        weights = [weight * self._random.choice((0.2, 1, 1, 8)) for weight in _FORMS.values()]
        for form in self._random.choices(list(_FORMS), weights, k=200):
            step = self._expand(form)
            if not set(form.split()) & set(_NOT_IOCTLS) and self._slips():
                step += self._random.choice(
                    (" iocarg=null", " iocdir=W", " iocdir=NONE", " iocsize=8", " iocsize=64")
                )
            yield step

    def _slips(self) -> bool:
        return self._random.random() < self._carelessness

    def _expand(self, form: str) -> str:
        first, *rest = form.split("{")
        text = first + "".join(
            self._fill(field) + tail for field, _, tail in (part.partition("}") for part in rest)
        )
        if form[1:4] != " = ":
            return text
        names = self._names[form[0]]
        names.append(f"{form[0]}{len(names)}")
        return names[-1] + text[1:]

    def _fill(self, field: str) -> str:
        pick = self._random.choice
        if field[0] == "!":
            return f" {field[1:]}" if self._slips() else ""
        if field[0] == "?":
            flags = [flag for flag in field[1:].split() if self._random.random() < 0.45]
            return "|".join(flags + ["0x40"] * self._slips()) or "0"
        if field == "list":
            count = 0 if self._slips() else pick((1, 1, 2, 3))
            items = [f"{self._fill('h')}@{self._fill('point')}" for _ in range(count)]
            return ",".join(items) or "none"
        if field == "point":
            self._top += self._random.random() < 0.3
            near = max(0, self._top - pick((0, 0, 0, 1, 2, 5)))
            return str(pick(_POINTS) if self._random.random() < 0.15 else near)
        if field == "byte":
            return self._random.randbytes(1).hex()
        if field in _CHOICES:
            return str(pick(_CHOICES[field]))
        if field in ("any", "closable") or (field in _FILES and self._slips()):
            field = pick(_FILES + "dv" * (field == "any"))
        elif field in "hbf" and self._slips():
            return pick(("0", "99"))
        return pick(self._names[field])


def scenarios(seeds: range) -> Iterator[str]:
    """The lines of a scenario file."""
    for seed in seeds:
        yield f"scenario generated-{seed}"
        yield from _Scenario(seed).steps()
        yield ""


if __name__ == "__main__":
    print(*scenarios(range(*map(int, sys.argv[1:]))), sep="\n")
