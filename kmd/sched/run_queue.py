"""The entities of one ring that have a job queued, in their policy's order (POL-3).

Linux keeps them all in one tree and walks past those that wait for a fence. Here those leave the
heap and come back with the rank they had: the same choice, at a cost that ignores how many wait.
"""

import heapq
from typing import TYPE_CHECKING, Any, TypeAlias

from accelemu.kmd.sched.policy import Policy

if TYPE_CHECKING:
    from accelemu.kmd.sched.entity import Entity

_Entry: TypeAlias = tuple[Any, int, "Entity"]


class RunQueue:
    __slots__ = ("_blocked", "_ready", "_tickets", "policy")

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._ready: list[_Entry] = []
        self._blocked: dict[Entity, _Entry] = {}
        self._tickets = 0

    def add(self, entity: "Entity") -> None:
        """Rank an entity that has a new first job."""
        self._tickets += 1
        heapq.heappush(self._ready, (self.policy.key(entity.queue[0]), self._tickets, entity))

    def first(self) -> "Entity | None":
        """The ready entity with the smallest key."""
        ready = self._ready
        while ready:
            entity = ready[0][2]
            if not entity.stopped:
                return entity
            heapq.heappop(ready)
        return None

    def pop_first(self) -> _Entry:
        return heapq.heappop(self._ready)

    def block(self, entry: _Entry) -> None:
        """Keep the rank of a popped entity that turns out to wait for a fence."""
        self._blocked[entry[2]] = entry

    def unblock(self, entity: "Entity") -> None:
        heapq.heappush(self._ready, self._blocked.pop(entity))

    def remove(self, entity: "Entity") -> None:
        """Drop an entity that is idle or stopped. `first` discards a stopped one's heap entry."""
        self._blocked.pop(entity, None)
        self.policy.forget(entity)

    def set_policy(self, policy: Policy) -> None:
        """Rank everyone afresh."""
        entries = sorted([*self._ready, *self._blocked.values()], key=lambda entry: entry[1])
        ranked = [(policy.key(e.queue[0]), ticket, e) for _, ticket, e in entries if not e.stopped]
        self.policy = policy
        self._ready = sorted(entry for entry in ranked if entry[2] not in self._blocked)
        self._blocked = {entry[2]: entry for entry in ranked if entry[2] in self._blocked}
