"""The DRM core: device nodes, open files with their handles, and the ioctls that all drivers share.

A driver subclasses `Device`, for its name and its table of ioctls, and `DrmFile`, for what it keeps
per client. `kmd/drivers/vgem.py` is a whole one in a page.
"""

from accelemu.kmd.drm.device import Device
from accelemu.kmd.drm.file import DrmFile

__all__ = ["Device", "DrmFile"]
