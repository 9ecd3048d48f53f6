"""Rounding to whole units, as Linux's `DIV_ROUND_UP` and `roundup` do."""

from typing import Any


def ceil_div(value: Any, unit: int) -> Any:
    """`value` may be one that only the device knows."""
    return (value + (unit - 1)) // unit


def round_up(value: int, unit: int) -> int:
    return value + -value % unit
