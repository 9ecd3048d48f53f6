/*
 * The DRM core: versions, capabilities, buffer handles, PRIME and sync objects.
 *
 * Layouts and numbers are those of 64-bit Linux. Pointers travel as __u64. A DRM ioctl is chosen by
 * its number alone: a short structure is zero-extended, and a long one keeps its tail.
 */
#ifndef ACCELEMU_DRM_CORE_H
#define ACCELEMU_DRM_CORE_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define DRM_IOCTL_BASE 'd'
#define DRM_IO(nr) _IO(DRM_IOCTL_BASE, nr)
#define DRM_IOR(nr, type) _IOR(DRM_IOCTL_BASE, nr, type)
#define DRM_IOW(nr, type) _IOW(DRM_IOCTL_BASE, nr, type)
#define DRM_IOWR(nr, type) _IOWR(DRM_IOCTL_BASE, nr, type)

/* The numbers that belong to each driver. */
#define DRM_COMMAND_BASE 0x40
#define DRM_COMMAND_END 0xa0

/* Each length gives the room on entry and the whole length on return. No NUL is written. */
struct drm_version {
	__s32 version_major;
	__s32 version_minor;
	__s32 version_patchlevel;
	__u64 name_len;
	__u64 name; /* char[name_len] */
	__u64 date_len;
	__u64 date; /* char[date_len] */
	__u64 desc_len;
	__u64 desc; /* char[desc_len] */
};

#define DRM_CAP_PRIME 0x5
#define DRM_CAP_TIMESTAMP_MONOTONIC 0x6
#define DRM_CAP_SYNCOBJ 0x13
#define DRM_CAP_SYNCOBJ_TIMELINE 0x14

#define DRM_PRIME_CAP_IMPORT 0x1
#define DRM_PRIME_CAP_EXPORT 0x2

struct drm_get_cap {
	__u64 capability; /* DRM_CAP_* */
	__u64 value; /* out */
};

#define DRM_CLIENT_NAME_MAX_LEN 64

/* Names this open file in fdinfo. Printable ASCII without spaces; a length of 0 clears it. */
struct drm_set_client_name {
	__u64 name_len;
	__u64 name; /* char[name_len] */
};

struct drm_gem_close {
	__u32 handle;
	__u32 pad;
};

/* Linux's O_RDWR and O_CLOEXEC. */
#define DRM_RDWR 0x2
#define DRM_CLOEXEC 0x80000

struct drm_prime_handle {
	__u32 handle;
	__u32 flags; /* for export only */
	__s32 fd;
};

/* A plain buffer of `height` rows. Only primary nodes make these. */
struct drm_mode_create_dumb {
	__u32 height;
	__u32 width;
	__u32 bpp;
	__u32 flags;
	__u32 handle; /* out */
	__u32 pitch;  /* out */
	__u64 size;   /* out */
};

struct drm_mode_map_dumb {
	__u32 handle;
	__u32 pad;
	__u64 offset; /* out: for mmap on the device */
};

struct drm_mode_destroy_dumb {
	__u32 handle;
};

#define DRM_SYNCOBJ_CREATE_SIGNALED (1 << 0)

struct drm_syncobj_create {
	__u32 handle; /* out */
	__u32 flags; /* DRM_SYNCOBJ_CREATE_* */
};

struct drm_syncobj_destroy {
	__u32 handle;
	__u32 pad;
};

/* With these the descriptor is a sync file of the object's fence, not the object itself. */
#define DRM_SYNCOBJ_FD_TO_HANDLE_FLAGS_IMPORT_SYNC_FILE (1 << 0)
#define DRM_SYNCOBJ_HANDLE_TO_FD_FLAGS_EXPORT_SYNC_FILE (1 << 0)

struct drm_syncobj_handle {
	__u32 handle;
	__u32 flags;
	__s32 fd;
	__u32 pad;
};

/* Point 0 means the object as a whole. The only flag is WAIT_FOR_SUBMIT. */
struct drm_syncobj_transfer {
	__u32 src_handle;
	__u32 dst_handle;
	__u64 src_point;
	__u64 dst_point;
	__u32 flags; /* DRM_SYNCOBJ_WAIT_FLAGS_* */
	__u32 pad;
};

#define DRM_SYNCOBJ_WAIT_FLAGS_WAIT_ALL (1 << 0)
/* A point with no fence yet is waited for, instead of being EINVAL. */
#define DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT (1 << 1)
/* Wait only until the point has a fence. */
#define DRM_SYNCOBJ_WAIT_FLAGS_WAIT_AVAILABLE (1 << 2)
/* Give the fences `deadline_nsec` as a hint. */
#define DRM_SYNCOBJ_WAIT_FLAGS_WAIT_DEADLINE (1 << 3)

struct drm_syncobj_wait {
	__u64 handles;      /* __u32[count_handles] */
	__s64 timeout_nsec; /* absolute, on CLOCK_MONOTONIC; 0 polls */
	__u32 count_handles;
	__u32 flags; /* DRM_SYNCOBJ_WAIT_FLAGS_* */
	__u32 first_signaled; /* out, unless WAIT_ALL */
	__u32 pad;
	__u64 deadline_nsec;
};

struct drm_syncobj_timeline_wait {
	__u64 handles; /* __u32[count_handles] */
	__u64 points;  /* __u64[count_handles] */
	__s64 timeout_nsec;
	__u32 count_handles;
	__u32 flags; /* DRM_SYNCOBJ_WAIT_FLAGS_* */
	__u32 first_signaled;
	__u32 pad;
	__u64 deadline_nsec;
};

/* Adds 1 to an eventfd when the point signals or, with WAIT_AVAILABLE, has a fence. */
struct drm_syncobj_eventfd {
	__u32 handle;
	__u32 flags; /* DRM_SYNCOBJ_WAIT_FLAGS_* */
	__u64 point;
	__s32 fd;
	__u32 pad;
};

struct drm_syncobj_array {
	__u64 handles; /* __u32[count_handles] */
	__u32 count_handles;
	__u32 pad;
};

#define DRM_SYNCOBJ_QUERY_FLAGS_LAST_SUBMITTED (1 << 0)

struct drm_syncobj_timeline_array {
	__u64 handles; /* __u32[count_handles] */
	__u64 points; /* __u64[count_handles] */
	__u32 count_handles;
	__u32 flags; /* DRM_SYNCOBJ_QUERY_FLAGS_* */
};

#define DRM_IOCTL_VERSION DRM_IOWR(0x00, struct drm_version)
#define DRM_IOCTL_GEM_CLOSE DRM_IOW(0x09, struct drm_gem_close)
#define DRM_IOCTL_GET_CAP DRM_IOWR(0x0c, struct drm_get_cap)
#define DRM_IOCTL_PRIME_HANDLE_TO_FD DRM_IOWR(0x2d, struct drm_prime_handle)
#define DRM_IOCTL_PRIME_FD_TO_HANDLE DRM_IOWR(0x2e, struct drm_prime_handle)
#define DRM_IOCTL_MODE_CREATE_DUMB DRM_IOWR(0xb2, struct drm_mode_create_dumb)
#define DRM_IOCTL_MODE_MAP_DUMB DRM_IOWR(0xb3, struct drm_mode_map_dumb)
#define DRM_IOCTL_MODE_DESTROY_DUMB DRM_IOWR(0xb4, struct drm_mode_destroy_dumb)
#define DRM_IOCTL_SYNCOBJ_CREATE DRM_IOWR(0xbf, struct drm_syncobj_create)
#define DRM_IOCTL_SYNCOBJ_DESTROY DRM_IOWR(0xc0, struct drm_syncobj_destroy)
#define DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD DRM_IOWR(0xc1, struct drm_syncobj_handle)
#define DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE DRM_IOWR(0xc2, struct drm_syncobj_handle)
#define DRM_IOCTL_SYNCOBJ_WAIT DRM_IOWR(0xc3, struct drm_syncobj_wait)
#define DRM_IOCTL_SYNCOBJ_RESET DRM_IOWR(0xc4, struct drm_syncobj_array)
#define DRM_IOCTL_SYNCOBJ_SIGNAL DRM_IOWR(0xc5, struct drm_syncobj_array)
#define DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT DRM_IOWR(0xca, struct drm_syncobj_timeline_wait)
#define DRM_IOCTL_SYNCOBJ_QUERY DRM_IOWR(0xcb, struct drm_syncobj_timeline_array)
#define DRM_IOCTL_SYNCOBJ_TRANSFER DRM_IOWR(0xcc, struct drm_syncobj_transfer)
#define DRM_IOCTL_SYNCOBJ_TIMELINE_SIGNAL DRM_IOWR(0xcd, struct drm_syncobj_timeline_array)
#define DRM_IOCTL_SYNCOBJ_EVENTFD DRM_IOWR(0xcf, struct drm_syncobj_eventfd)
#define DRM_IOCTL_SET_CLIENT_NAME DRM_IOWR(0xd1, struct drm_set_client_name)

#endif
