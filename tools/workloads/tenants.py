"""Clients that share one device, compared under spatial, temporal and mixed sharing."""

from pathlib import Path

import attrs
import numpy as np

from accelemu.tools.run.request import Outcome, Request
from accelemu.tools.tenants.clients import Task, family_for
from accelemu.tools.tenants.figures import Trial
from accelemu.tools.tenants.mix import DEFAULT_MIX, Tenant, checked, load_mix
from accelemu.tools.tenants.report import Comparison
from accelemu.tools.tenants.sharing import WAYS, CannotShare
from accelemu.tools.tenants.trial import Checker, run_trial
from accelemu.tools.text import progress
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd import Device
from accelemu.umd.matmul import specify


async def run(
    request: Request,
    *,
    mix: str | None = None,
    sharing: str = ",".join(WAYS),
    duration_ms: float | None = None,
) -> Outcome:
    chosen = DEFAULT_MIX if mix is None else load_mix(Path(mix).expanduser())
    if duration_ms is not None:
        chosen = attrs.evolve(chosen, duration_ms=checked("duration_ms", duration_ms, "-p"))
    ways = dict.fromkeys(way.strip() for way in sharing.split(","))
    for way in ways:
        if way not in WAYS:
            raise InputError(f"-p sharing: no way is called '{way}'; {did_you_mean(way, WAYS)}")

    machine = request.machine
    async with await machine.open_device() as device:
        family = family_for(machine, device)
        tasks = [_task(request, device, tenant, chosen.origin) for tenant in chosen.tenants]
    results: dict[str, Trial | str] = {}
    for way in progress(ways, "sharing"):
        try:
            results[way] = await run_trial(machine, family, chosen, way, tasks)
        except CannotShare as reason:
            results[way] = str(reason)
    if all(isinstance(result, str) for result in results.values()):
        reasons = "; ".join(f"{way}: {reason}" for way, reason in results.items())
        raise InputError(f"{machine.profiles[0].name} cannot run {chosen.origin}: {reasons}")

    comparison = Comparison(chosen, family, results)
    checkers = [task.deliver for task in tasks if isinstance(task.deliver, Checker)]
    problems = "; ".join(checker.problem for checker in checkers if checker.problem)
    return Outcome(
        verified=not problems if checkers else None,
        note=problems or f"all {sum(each.count for each in checkers):,} results match numpy's",
        details=comparison.as_document(),
        show=comparison.as_text,
    )


def _task(request: Request, device: Device, tenant: Tenant, origin: str) -> Task:
    try:
        dtype = device.matmul_type(tenant.dtype)
    except InputError as error:
        raise InputError(f"{origin}: tenant {tenant.name!r}: {error}") from None
    kind = np.int8 if dtype == "int8" else np.float32
    a, b = (
        request.generate((tenant.m, tenant.k), kind),
        request.generate((tenant.k, tenant.n), kind),
    )
    deliver = (lambda _: None) if request.timing_only else Checker(tenant, a, b)
    return Task(tenant, specify(a, b, dtype, None, None, None), a, b, deliver)
