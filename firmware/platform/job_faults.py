"""The injected faults that strike a job or an engine, written once for every family."""

from accelemu.firmware.core import PageFault
from accelemu.firmware.sim import Simulator, WaitQueue

_ACTIONS = ("firmware-crash", "unplug")


async def disturb_job(sim: Simulator, dev: str, context: str, address: int) -> None:
    """Call it when faults are armed, as a job starts. `address` is that of its commands."""
    faults = sim.faults
    for kind in _ACTIONS:
        if fault := faults.strike(kind, dev, context=context):
            sim.call_later(fault.delay, faults.actions[kind, dev])
    late, hang, mmu_fault = (
        faults.strike(kind, dev, context=context) for kind in ("late-job", "hang", "mmu-fault")
    )
    if late:
        await sim.sleep(late.delay)
    if hang:
        await WaitQueue(sim).wait("its core, which has hung (injected)")
    if mmu_fault:
        raise PageFault(address, "execute", "injected")


def engine_factor(sim: Simulator, dev: str, engine: str) -> float | None:
    """Call it when faults are armed, as a command starts: what its time is multiplied by.

    None if the engine hangs.
    """
    slow = sim.faults.strike("slow-engine", dev, engine=engine)
    if sim.faults.strike("hung-engine", dev, engine=engine):
        return None
    return slow.factor if slow else 1.0


async def disturb_engine(sim: Simulator, dev: str, engine: str, job: int) -> float:
    """`engine_factor`, for an engine that is a task. A hung one never returns."""
    while (factor := engine_factor(sim, dev, engine)) is None:
        sim.faults.frozen.add((dev, job))
        try:
            await WaitQueue(sim).wait(f"engine {engine}, which has hung (injected)")
        finally:
            sim.faults.frozen.discard((dev, job))
    return factor
