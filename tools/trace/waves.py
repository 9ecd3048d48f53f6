"""What a GPU's hardware did with each job: its workgroups, their occupancy, and their lanes."""

from collections.abc import Iterable

from accelemu.tools.text import format_bytes
from accelemu.tools.trace.documents import Document, short_table
from accelemu.tools.trace.model import Dispatch, Job, Workgroup
from accelemu.tools.trace.selection import Selection


def by_unit(jobs: Iterable[Job]) -> dict[str, list[tuple[Job, Workgroup]]]:
    found: dict[str, list[tuple[Job, Workgroup]]] = {}
    for job in jobs:
        for dispatch in job.dispatches:
            for workgroup in dispatch.workgroups:
                found.setdefault(workgroup.unit, []).append((job, workgroup))
    return dict(sorted(found.items(), key=lambda item: (len(item[0]), item[0])))


def kernels(selection: Selection) -> list[Document]:
    """Dispatches of one name and shape are added up."""
    alike: dict[tuple[object, ...], list[Dispatch]] = {}
    for job in selection.jobs:
        for dispatch in job.dispatches:
            alike.setdefault((job.name, *dispatch.shape.values()), []).append(dispatch)
    return [_kernel(str(key[0]), dispatches) for key, dispatches in alike.items()]


def _kernel(name: str, dispatches: list[Dispatch]) -> Document:
    workgroups = [each for dispatch in dispatches for each in dispatch.workgroups]
    offered = sum(each.offered for each in workgroups)
    return {
        "name": name,
        "dispatches": len(dispatches),
        "workgroups": len(workgroups),
        "waves": sum(each.waves for each in workgroups),
        **dispatches[0].shape,
        "instructions": sum(each.instructions for each in workgroups),
        "active_fraction": sum(each.active for each in workgroups) / offered if offered else None,
    }


def table(found: list[Document], limit: int | None) -> str:
    headings = ("kernel", "workgroups", "waves", "registers", "shared", "lanes on", "occupancy")
    rows = [
        (
            each["name"] or "(unnamed)",
            f"{each['workgroups']:,}",
            f"{each['waves']:,}",
            each["registers"],
            format_bytes(each["shared_bytes"]),
            "" if each["active_fraction"] is None else f"{each['active_fraction']:.0%}",
            f"{each['resident']} of {each['wave_slots']} waves, by {each['limit']}",
        )
        for each in found
    ]
    return short_table(headings, rows, "<>>>>>", limit)
