"""Fences and their containers, and the sync objects and sync files that carry them to userspace."""

from accelemu.kmd.fence.containers import FenceArray, FenceChain, merge, unwrap
from accelemu.kmd.fence.dma_fence import Fence, FenceDomain, Sleeper, Timeline, wait_any

__all__ = [
    "Fence",
    "FenceArray",
    "FenceChain",
    "FenceDomain",
    "Sleeper",
    "Timeline",
    "merge",
    "unwrap",
    "wait_any",
]
