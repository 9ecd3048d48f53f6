"""The queue firmware of every device behind the native driver: rings, slots and the MMU."""

from accelemu.firmware.queues.firmware import QueueFirmware

__all__ = ["QueueFirmware"]
