"""qaic, the driver of the Cloud AI 100, with Linux's ABI.

It has no scheduler, no fences and no hang detection, because it never runs anything. It relays
control messages to the card (`manage`, over `channel`), and moves slices of buffers (`buffer`)
through DMA bridge channels (`dbc`). What the card does with them is between it and userspace.
"""

from accelemu.kmd.drivers.qaic.config import QaicConfig
from accelemu.kmd.drivers.qaic.device import QaicDevice

__all__ = ["QaicConfig", "QaicDevice"]
