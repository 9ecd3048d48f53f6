"""Everything that a pipe can wait for: events, cross-core counters and mutexes.

All three are a `Flag`, which counts the sets that no wait has consumed. Each set brings the
checker's stamps of what preceded it, so a wait orders only what its own set promised.
"""

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.probe import Stamp
from accelemu.firmware.core import Fault
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd.ascend import CROSS_IDS, CROSS_MAX, CrossMode, TaskType

if TYPE_CHECKING:
    from accelemu.firmware.ascend.launch import Launch

CUBE = 2
"""The role of a block's AIC. Those of its AIVs are 0 and 1."""

Member: TypeAlias = tuple[int, int]
"""A block and a role."""

_JITTER = 0.25
"""The share by which a cross-core set can be late, so that two can swap (ASC-34)."""


class Agent(Protocol):
    """A pipe or a scalar unit."""

    name: str
    ready: bool

    def advance(self) -> None:
        """Do all that can be done at this instant."""


class Token(NamedTuple):
    """One set."""

    at: Instruction | None
    stamps: tuple[Stamp, ...] = ()


class Flag:
    __slots__ = ("name", "tokens", "waiters")

    def __init__(self, name: str) -> None:
        self.name = name
        self.tokens: deque[Token] = deque()
        self.waiters: list[Agent] = []

    def __str__(self) -> str:
        return self.name

    def take(self, launch: "Launch", agent: Agent) -> bool:
        """Consume a set, or else have `agent` woken by the next."""
        if not self.tokens:
            if agent not in self.waiters:
                self.waiters.append(agent)
            return False
        for stamp in self.tokens.popleft().stamps:
            launch.acquire(agent.name, stamp)
        return True

    def give(self, launch: "Launch", token: Token) -> None:
        self.tokens.append(token)
        while self.waiters:
            launch.wake(self.waiters.pop())


class Event(Flag):
    """One bit (ASC-20)."""

    __slots__ = ()

    def give(self, launch: "Launch", token: Token) -> None:
        if self.tokens:
            message = f"{self} is set while it is still up, and one set is lost (ASC-23)"
            launch.context.report("repeated-signal", message, self.tokens[0].at, token.at)
        else:
            Flag.give(self, launch, token)


class Counter(Flag):
    """ASC-28."""

    __slots__ = ("landing",)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.landing: deque[Token] = deque()
        """Sets that are on their way."""

    def land(self, launch: "Launch") -> None:
        token = self.landing.popleft()
        if len(self.tokens) == CROSS_MAX:
            raise _overflow(self.name, token)
        self.give(launch, token)


class Rendezvous:
    """Counts one on each target whenever every party has set."""

    def __init__(self, name: str, parties: int, targets: Sequence[Counter]) -> None:
        self.name = name
        self.arrived: dict[Member, deque[Token]] = {}
        self.parties = parties
        self.targets = targets

    def arrive(self, member: Member, launch: "Launch", token: Token) -> None:
        line = self.arrived.setdefault(member, deque())
        if len(line) == CROSS_MAX:
            raise _overflow(self.name, token)
        line.append(token)
        if len(self.arrived) < self.parties:
            return
        stamps = tuple(stamp for line in self.arrived.values() for stamp in line.popleft().stamps)
        self.arrived = {member: line for member, line in self.arrived.items() if line}
        for counter in self.targets:
            counter.landing.append(Token(token.at, stamps))
            delay = launch.config.sync.cross_ns * NS * (1 + _JITTER * launch.chip.random())
            launch.later(round(delay), counter.land)


class CrossCore:
    """The counters of one launch, and who has to set each (ASC-29 to ASC-32)."""

    def __init__(self, launch: "Launch") -> None:
        self._launch = launch
        self._counters: dict[tuple[Member, bool, int], Counter] = {}
        self._rendezvous: dict[tuple[object, ...], Rendezvous] = {}

    def counter(self, member: Member, mode: int, number: int) -> Counter:
        """The one that `member` waits on."""
        self._check(member, mode)
        pair = mode == CrossMode.PAIR
        number %= 2 * CROSS_IDS if pair and member[1] == CUBE else CROSS_IDS
        if (member, pair, number) not in self._counters:
            name = f"{'pair' if pair else 'cross-core'} flag {number} of {_describe(member)}"
            self._counters[member, pair, number] = Counter(name)
        return self._counters[member, pair, number]

    def rendezvous(self, member: Member, mode: int, number: int) -> Rendezvous:
        """The one that a set by `member` goes to."""
        self._check(member, mode)
        (block, role), mixed = member, self._launch.task == TaskType.MIX
        far, number = divmod(number % (2 * CROSS_IDS), CROSS_IDS)
        if mode == CrossMode.PAIR:
            key: tuple[object, ...] = (member, far and role == CUBE)
        elif mode == CrossMode.ALL:
            key = (role == CUBE,)
        else:
            key = (block if mixed else block // 2, role == CUBE)
        key += (mode, number)
        if key not in self._rendezvous:
            parties, members = self._members(member, mode, far)
            offset = CROSS_IDS * role if mode == CrossMode.PAIR and role != CUBE else 0
            targets = [self.counter(each, mode, number + offset) for each in members]
            name = f"cross-core flag {number} in mode {mode}"
            self._rendezvous[key] = Rendezvous(name, parties, targets)
        return self._rendezvous[key]

    def unconsumed(self) -> list[tuple[str, Token]]:
        left = [(each.name, each.tokens) for each in self._counters.values()]
        for rendezvous in self._rendezvous.values():
            left += [(rendezvous.name, line) for line in rendezvous.arrived.values()]
        return [(name, tokens[0]) for name, tokens in left if tokens]

    def missing(self, counter: Flag) -> str:
        """For a hang: who has set `counter` in vain, since the others have not."""
        for rendezvous in self._rendezvous.values():
            if rendezvous.arrived and counter in rendezvous.targets:
                return f"; only {len(rendezvous.arrived)} of {rendezvous.parties} cores have set it"
        return ""

    def _members(self, member: Member, mode: int, far: int) -> tuple[int, list[Member]]:
        """How many must set, and who is then released."""
        (block, role), launch = member, self._launch
        mixed = launch.task == TaskType.MIX
        aivs = [(block, 0), (block, 1)] if mixed else [(block & ~1, 0), (block | 1, 0)]
        if mode == CrossMode.ALL:
            roles = (0, 1) if mixed and role != CUBE else (role,)
            resident = min(launch.blocks, launch.chip.capacity(launch.task))
            members = [(block, role) for block in range(resident) for role in roles]
            return launch.blocks * len(roles), members
        if mode == CrossMode.AIVS:
            return 2, aivs
        if role == CUBE:
            return 1, aivs if mode == CrossMode.CORE else [aivs[far]]
        return 2 if mode == CrossMode.CORE else 1, [(block, CUBE)]

    def _check(self, member: Member, mode: int) -> None:
        launch = self._launch
        if mode not in _MODES or (mode == CrossMode.PAIR and not launch.config.sync.pair_mode):
            raise Fault(f"this device has no cross-core mode {mode} (ASC-30 to ASC-32)")
        if mode == CrossMode.AIVS and member[1] == CUBE:
            raise Fault("cross-core mode 1 is for AIVs (ASC-30)")
        if mode >= CrossMode.CORE and launch.task != TaskType.MIX:
            raise Fault(f"cross-core mode {mode} needs a mixed kernel (ASC-31)")


_MODES = frozenset(CrossMode)


def _describe(member: Member) -> str:
    block, role = member
    return f"block {block}'s {'AIC' if role == CUBE else f'AIV {role}'}"


def _overflow(name: str, token: Token) -> Fault:
    fault = Fault(
        f"too many unconsumed sets: {name} would count past {CROSS_MAX}; "
        "nothing holds its setter back (ASC-28)"
    )
    fault.locate(token.at)
    return fault
