"""What a case is, how cases are found, and the checks that they make.

The checks are functions, not `assert`, so that `python -O` cannot make the suite pass.
"""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import importlib
import inspect
import pkgutil
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs

from accelemu.firmware.profile import Value
from accelemu.tools.conform import cases
from accelemu.uapi.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from accelemu.tools.conform.target import Target

Body: TypeAlias = Callable[["Target"], Awaitable[None]]


class Failure(Exception):
    """The driver did not do what the rule says."""


class Skip(Exception):
    """The device lacks the feature that the case is about."""


@attrs.frozen
class Case:
    name: str
    """`subject/function`, with `-` for `_`."""
    rules: tuple[str, ...]
    body: Body
    overrides: Mapping[str, Value]

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.body) or "").partition("\n\n")[0].split())


def case(*rules: str, overrides: Mapping[str, Value] | None = None) -> Callable[[Body], Case]:
    """Make a function a case that tests `rules`.

    A case with `overrides` needs those figures in the profile. It is skipped on a profile that has
    no such keys, and on real hardware.
    """

    def make(body: Body) -> Case:
        name = f"{body.__module__.rpartition('.')[2]}/{body.__name__}".replace("_", "-")
        return Case(name, rules, body, overrides or {})

    return make


def all_cases() -> list[Case]:
    found: dict[str, Case] = {}
    for module in pkgutil.iter_modules(cases.__path__):
        for value in vars(importlib.import_module(f"{cases.__name__}.{module.name}")).values():
            if isinstance(value, Case):
                found[value.name] = value
    return list(found.values())


def select_cases(patterns: Sequence[str]) -> list[Case]:
    """The cases that any pattern matches, by name, subject or rule id. No pattern selects all."""
    keys = [(each, (each.name, *each.name.split("/"), *each.rules)) for each in all_cases()]
    chosen = set()
    for pattern in patterns:
        matches = {each.name for each, words in keys if fnmatch.filter(words, pattern)}
        if not matches:
            hint = did_you_mean(pattern, {word for _, words in keys for word in words})
            hint = hint if hint.startswith("did") else "--list shows them all"
            raise InputError(f"no case matches '{pattern}'; {hint}")
        chosen |= matches
    return [each for each, _ in keys if each.name in chosen or not patterns]


def expect(condition: object, what: str) -> None:
    """`what` completes "expected ..."."""
    if not condition:
        raise Failure(f"expected {what}")


def expect_equal(got: object, wanted: object, what: str = "the result") -> None:
    if got != wanted:
        raise Failure(f"{what} is {got!r}, expected {wanted!r}")


@contextlib.contextmanager
def expect_errno(wanted: int) -> Iterator[None]:
    """The block must fail with this errno."""
    try:
        yield
    except OSError as error:
        if error.errno != wanted:
            got = errno_name(error.errno)
            raise Failure(f"got {got} ({error.strerror}), expected {errno_name(wanted)}") from error
    else:
        raise Failure(f"the call succeeded, expected {errno_name(wanted)}")


def errno_name(code: int | None) -> str:
    if code == errno.EOPNOTSUPP:
        return "EOPNOTSUPP"  # Python prefers its alias, ENOTSUP.
    return errno.errorcode.get(code or 0, f"errno{code}")
