"""The error for bad input, shared by every layer so the command line can tell it from a bug."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, parameter or argument that the user can correct. The message says which and how."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The tail of a message about an unknown `word`: the nearest choice, or else all of them."""
    known = sorted(choices)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"did you mean '{close[0]}'?"
    return f"choose from {', '.join(known)}" if known else "there are none"
