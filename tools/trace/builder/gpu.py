"""Takes the events of a GPU's hardware. The waves of a workgroup are kept as one record."""

from accelemu.tools.trace.builder.device import DeviceEvents
from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import Dispatch, Workgroup

_SHAPE = ("threads", "registers", "shared_bytes", "resident", "wave_slots", "limit")


class GpuEvents(DeviceEvents):
    def on_gpu_dispatch(self, time: int, record: Record) -> None:
        if job := self.device_job(record):
            job.dispatches.append(Dispatch(time, {key: record[key] for key in _SHAPE}))

    def on_gpu_wave(self, time: int, record: Record) -> None:
        job = self.device_job(record)
        if job is None or not job.dispatches:
            return
        workgroups, index = job.dispatches[-1].workgroups, record["workgroup"]
        if not workgroups or workgroups[-1].index != index:
            workgroups.append(Workgroup(record["unit"], index, min(record["start"], time), time))
        workgroup, instructions = workgroups[-1], record["instructions"]
        workgroup.waves += 1
        workgroup.instructions += instructions
        workgroup.active += record["active"]
        workgroup.offered += instructions * record["width"]
