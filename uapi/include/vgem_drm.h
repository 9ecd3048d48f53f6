/*
 * vgem: buffers with no device behind them, and implicit fences that userspace attaches and signals.
 *
 * Layouts and numbers are Linux's.
 */
#ifndef ACCELEMU_VGEM_DRM_H
#define ACCELEMU_VGEM_DRM_H

#include "drm.h"

#define VGEM_FENCE_WRITE 0x1

/* The fence signals by itself after 10 s, or when the file closes. */
struct drm_vgem_fence_attach {
	__u32 handle;
	__u32 flags;
	__u32 out_fence;
	__u32 pad;
};

struct drm_vgem_fence_signal {
	__u32 fence;
	__u32 flags;
};

#define DRM_IOCTL_VGEM_FENCE_ATTACH DRM_IOWR(DRM_COMMAND_BASE + 0x1, struct drm_vgem_fence_attach)
#define DRM_IOCTL_VGEM_FENCE_SIGNAL DRM_IOW(DRM_COMMAND_BASE + 0x2, struct drm_vgem_fence_signal)

#endif
