"""What the firmware keeps for one context: the core's state, its time, and how it ended."""

from typing import TYPE_CHECKING

from accelemu.firmware.core import Context, Fault
from accelemu.firmware.queues.mmu import Mmu
from accelemu.firmware.sim import Simulator

if TYPE_CHECKING:
    from accelemu.firmware.queues.ring import Ring


class QueueContext:
    def __init__(self, sim: Simulator, index: int, name: str, mmu: Mmu, core: Context) -> None:
        self.index = index
        self.name = name
        self.mmu = mmu
        self.core = core
        self.dead = False
        self.fault: Fault | None = None
        self.job_id = 0
        self.ring: Ring | None = None
        """The ring whose current job is this context's."""
        self.own_ring: Ring | None = None
        self._sim = sim
        self._busy = 0
        self._since: int | None = None
        self._progress = 0
        self._busy_at_progress = 0

    @property
    def busy(self) -> int:
        """Picoseconds that its jobs have spent on a slot."""
        return self._busy + (0 if self._since is None else self._sim.now - self._since)

    def begin_job(self, ring: "Ring", job_id: int) -> None:
        self.ring, self.job_id = ring, job_id
        self._progress, self._busy_at_progress = self.core.progress, self._busy
        self._since = self._sim.now

    def end_job(self) -> None:
        if self._since is not None:
            self._busy += self._sim.now - self._since
        self.ring = self._since = None

    def pause(self) -> None:
        self._busy, self._since = self.busy, None

    def resume(self) -> None:
        self._since = self._sim.now

    def stalled(self) -> int:
        """Time on a slot since the job began, or since a call of this last noticed progress.

        Time off the slot does not count, so a job that is only starved never looks hung (INC-6).
        """
        if self.ring is None:
            return 0
        if (progress := self.core.progress) != self._progress:
            self._progress, self._busy_at_progress = progress, self.busy
        return self.busy - self._busy_at_progress

    def explain(self) -> str:
        if self.fault is not None:
            return str(self.fault)
        if self.ring is None:
            return "\n".join(self.own_ring.explain() if self.own_ring else ())
        return "\n".join(self.core.explain() or self.ring.explain())

    def kill(self) -> None:
        """Stop its job, if it has one, and refuse all later ones."""
        if not self.dead:
            self.dead = True
            if self.ring is not None:
                self.ring.abort_job()
            if self.own_ring is not None:
                self.own_ring.drain()
            self.core.close()
