"""The argument of GROUP_SUBMIT for one stream.

Building its three nested structures costs a tenth of a small job, and most of their fields never
change. So a stream keeps one, as a C runtime would, and fills it in again for each job.
"""

from collections.abc import Sequence

from accelemu.uapi.structs import Struct, abi
from accelemu.umd.native.timeline import Timeline


class Submission:
    """Each job signals a point of `timeline`, besides whatever else it is given."""

    def __init__(self, group: int, timeline: Timeline) -> None:
        self._timeline = timeline
        self._submit = abi.drm_accelemu_queue_submit()
        self.request = abi.drm_accelemu_group_submit(
            group_handle=group, queue_submits=[self._submit]
        )
        self.fields = self._submit.fields
        """Those of the job, which has its `job_id` after the call."""
        self._plain = False
        """Whether the arrays hold nothing but that point."""

    def fill(
        self,
        point: int,
        address: int,
        size: int,
        blocks: int,
        args: Sequence[int],
        syncs: Sequence[Struct],
        accesses: Sequence[Struct],
    ) -> None:
        if syncs or accesses or not self._plain:
            signal = self._timeline.at(point).sync_op(abi.DRM_ACCELEMU_SYNC_OP_SIGNAL)
            self._submit.syncs, self._submit.bos = [signal, *syncs], list(accesses)
            self._signal, self._plain = signal.fields, not (syncs or accesses)
        self._signal.timeline_value = point
        fields = self.fields
        fields.stream_addr, fields.stream_size, fields.blocks = address, size, blocks
        fields.arg_count = len(args)
        if args:
            fields.args = args
