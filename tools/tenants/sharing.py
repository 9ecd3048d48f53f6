"""The ways to share a device, and how wide each makes the partitions of a mix."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from accelemu.tools.tenants.mix import Tenant

WAYS = {
    "spatial": "each tenant has {units} of its own",
    "temporal": "all take turns on all the {units}",
    "mixed": "periodic tenants have {units} of their own, and batch ones take turns on the rest",
}


class CannotShare(Exception):
    """This device, or this mix, does not allow that way. The message says why."""


class Group(NamedTuple):
    """Tenants that are to take turns on `width` columns, which no other tenant uses."""

    tenants: tuple[Tenant, ...]
    width: int


def arrange(
    way: str, tenants: Sequence[Tenant], columns: int, check: Callable[[list[Group]], None]
) -> list[Group]:
    """The groups, in the order in which to create them.

    A periodic tenant gets up to a quarter of the columns, and batch tenants divide the rest. While
    `check` refuses that, the widest partition whose width the mix leaves open gives up a column.
    """
    members = _members(way, tenants)
    if len(members) > columns:
        raise CannotShare(f"it needs {len(members)} partitions, and there is room for {columns}")
    fixed = {
        group: group[0].columns
        for group in members
        if way != "temporal" and len(group) == 1 and group[0].columns
    }
    flexible = [group for group in members if group not in fixed]
    left = columns - sum(fixed.values())
    if left < len(flexible):
        wanted = sum(fixed.values()) + len(flexible)
        raise CannotShare(f"the mix's 'columns' need {wanted}, and there are {columns}")
    widths = fixed | _divide(flexible, left, columns)
    while True:
        groups = sorted((Group(each, widths[each]) for each in members), key=lambda g: -g.width)
        try:
            check(groups)
        except CannotShare:
            widest = max(reversed(flexible), key=widths.__getitem__, default=None)
            if widest is None or widths[widest] == 1:
                raise
            widths[widest] -= 1
        else:
            return groups


def _members(way: str, tenants: Sequence[Tenant]) -> list[tuple[Tenant, ...]]:
    if way == "spatial":
        return [(tenant,) for tenant in tenants]
    if way == "temporal":
        return [tuple(tenants)]
    batch = tuple(tenant for tenant in tenants if not tenant.periodic)
    if len(batch) < 2 or len(batch) == len(tenants):
        raise CannotShare(
            "it differs from the others only with a periodic tenant and two batch ones"
        )
    return [batch, *((tenant,) for tenant in tenants if tenant.periodic)]


def _divide(
    groups: list[tuple[Tenant, ...]], left: int, columns: int
) -> dict[tuple[Tenant, ...], int]:
    hungry = [group for group in groups if not all(each.periodic for each in group)] or groups
    modest = {
        group: max(1, min(columns // 4, left // len(groups)))
        for group in groups
        if group not in hungry
    }
    left -= sum(modest.values())
    return modest | {
        group: left // len(hungry) + (at < left % len(hungry)) for at, group in enumerate(hungry)
    }
