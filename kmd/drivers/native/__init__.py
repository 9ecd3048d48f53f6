"""The driver behind `accelemu_drm.h`, for every device that has no vendor ABI of its own.

    client   an open file: its handles, and the ioctls that make and destroy things
    submit   GROUP_SUBMIT and the user-queue calls      bind   VM_BIND
    group    queues, as entities and firmware contexts  vm     mappings and page tables
    ring     a scheduler's backend, hardware fences     userq  rings that userspace writes
    recovery timeouts, resets and wedging               mailbox  commands to the firmware

It knows nothing of the engines: a family differs only in the core behind the firmware.
"""

from accelemu.kmd.drivers.native.device import NativeDevice

__all__ = ["NativeDevice"]
