"""Reference counts, as Linux's `kref`.

When an object dies is part of the ABI (a fence signals, memory becomes free), so it is never left
to Python's collector. The kernel lists every live object, which is how a leak is found.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from accelemu.kmd.kernel.kernel import Kernel


class Kref:
    """Starts with one reference, its creator's. Call `__init__` once nothing more can fail."""

    __slots__ = ("kernel", "refs")

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.refs = 1
        kernel.objects[self] = None

    def __str__(self) -> str:
        return type(self).__name__

    def get(self) -> Self:
        assert self.refs > 0, f"{self} used after its release"
        self.refs += 1
        return self

    def put(self) -> None:
        assert self.refs > 0, f"{self} released twice"
        self.refs -= 1
        if not self.refs:
            del self.kernel.objects[self]
            self.release()

    def release(self) -> None:
        """The last reference has gone. This cannot block: spawn a task for what must."""
