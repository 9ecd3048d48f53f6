"""What the checker reports."""

from collections.abc import Callable, Hashable

import attrs


@attrs.frozen
class Access:
    """One of the parties to a finding."""

    action: str
    """`read` or `write`; or `call`, for a command that is at fault without touching memory."""
    agent: str
    """An engine or a thread, such as `hmx` or `dma0`, or `host`."""
    command: str
    label: str
    job: int | None
    """Its id in traces. None on the host."""
    file: str | None
    line: int | None
    """Of the Python that built the command or made the access, where that is known."""
    text: str = attrs.field(repr=False)

    def __str__(self) -> str:
        return self.text


@attrs.frozen
class Finding:
    """A bug in the program under check. docs/checking.md lists the kinds."""

    kind: str
    message: str
    memory: str = ""
    start: int = 0
    end: int = 0
    """The bytes concerned lie from `start` up to here, as offsets into `memory`."""
    accesses: tuple[Access, ...] = ()
    """In the order in which they were issued."""
    missing: str = ""
    """The ordering, or the cache maintenance, that would mend it."""
    job: int | None = None
    """The id of the last job among them."""
    time: int = 0
    """When it was first seen, in picoseconds."""
    count: int = 1
    """How often the same commands did the same. The other fields describe the first time."""

    def __str__(self) -> str:
        repeats = f" ({self.count:,} times)" if self.count > 1 else ""
        lines = [f"{self.kind}: {self.message}{repeats}", *map(str, self.accesses)]
        if self.missing:
            lines.append(f"missing: {self.missing}")
        return "\n  ".join(lines)


class Findings:
    """Folds repeats. A finding is put into words only the first time."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Finding] = {}
        self._counts: dict[Hashable, int] = {}

    def add(self, key: Hashable, describe: Callable[[], Finding]) -> None:
        if key not in self._first:
            self._first[key] = describe()
        self._counts[key] = self._counts.get(key, 0) + 1

    def withdraw(self, key: Hashable) -> None:
        """Take one occurrence back, since another finding explains it."""
        self._counts[key] -= 1
        if not self._counts[key]:
            del self._first[key], self._counts[key]

    def all(self) -> list[Finding]:
        return [attrs.evolve(each, count=self._counts[key]) for key, each in self._first.items()]
