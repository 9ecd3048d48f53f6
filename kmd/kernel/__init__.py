"""The part of Linux that is not DRM: processes, descriptors, address spaces, poll and eventfd."""

from accelemu.kmd.kernel.file import File, Ioctl, PollTable
from accelemu.kmd.kernel.host import Host
from accelemu.kmd.kernel.idr import Idr
from accelemu.kmd.kernel.kernel import Kernel
from accelemu.kmd.kernel.kref import Kref
from accelemu.kmd.kernel.process import Process

__all__ = ["File", "Host", "Idr", "Ioctl", "Kernel", "Kref", "PollTable", "Process"]
