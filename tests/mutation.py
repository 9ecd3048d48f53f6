"""Breaks one function of the driver for the length of a test, to show that a case notices.

The edit is made to the source text, so a mutation reads as the bug that it stands for, and fails
loudly when the code it aims at has changed.
"""

import contextlib
import inspect
import types
from pathlib import Path

import attrs

from accelemu.firmware.profile import load_profile
from accelemu.tools.conform.case import select_cases
from accelemu.tools.conform.runner import run_emulated


@attrs.frozen
class Mutation:
    """In `function` (or property), `old` becomes `new`; `case` must then fail on `device`."""

    name: str
    function: object
    old: str
    new: str
    case: str
    device: str = "gpu"

    def __str__(self):
        return self.name

    def check(self):
        [case] = select_cases([self.case])
        profile = load_profile(self.device)
        healthy = run_emulated(case, profile)
        assert healthy.outcome == "pass", healthy.message
        with self.applied():
            assert run_emulated(case, profile).outcome == "fail", f"{self.case} missed: {self.name}"

    @contextlib.contextmanager
    def applied(self):
        function = inspect.unwrap(getattr(self.function, "fget", self.function))
        original = function.__code__
        source = inspect.getsource(function)
        assert source.count(self.old) == 1, (
            f"{self.old!r} must occur once in {original.co_qualname}"
        )
        text = Path(original.co_filename).read_text(encoding="utf-8")
        text = text.replace(source, source.replace(self.old, self.new))
        module = compile(text, original.co_filename, "exec")
        # Swapping the code, not the function, also reaches the tables that hold it.
        function.__code__ = next(_codes_named(module, original.co_qualname))
        try:
            yield
        finally:
            function.__code__ = original


def _codes_named(code, qualname):
    for child in code.co_consts:
        if isinstance(child, types.CodeType):
            if child.co_qualname == qualname:
                yield child
            yield from _codes_named(child, qualname)
