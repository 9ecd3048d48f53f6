"""amdxdna: Linux's driver for AMD's XDNA NPUs, byte for byte as userspace sees it.

docs/xdna.md describes it, and docs/rules/xdna.md states the rules that the comments cite.
"""

from accelemu.kmd.drivers.amdxdna.chips import AmdxdnaConfig
from accelemu.kmd.drivers.amdxdna.device import AmdxdnaDevice

__all__ = ["AmdxdnaConfig", "AmdxdnaDevice"]
