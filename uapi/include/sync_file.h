/*
 * Sync files: a descriptor for one fence, which polls readable once that has signalled.
 *
 * Layouts and numbers are Linux's. Unlike a DRM ioctl, a request must match exactly.
 */
#ifndef ACCELEMU_SYNC_FILE_H
#define ACCELEMU_SYNC_FILE_H

#include <linux/ioctl.h>
#include <linux/types.h>

struct sync_merge_data {
	char name[32];
	__s32 fd2;
	__s32 fence; /* out: a sync file for both */
	__u32 flags;
	__u32 pad;
};

struct sync_fence_info {
	char obj_name[32];
	char driver_name[32];
	__s32 status; /* 0 pending, 1 signalled, or a negative errno */
	__u32 flags;
	__u64 timestamp_ns; /* 0 while pending */
};

struct sync_file_info {
	char name[32];
	__s32 status;
	__u32 flags;
	__u32 num_fences; /* in: the room, or 0 to ask for the count; out: the count */
	__u32 pad;
	__u64 sync_fence_info; /* struct sync_fence_info[num_fences] */
};

struct sync_set_deadline {
	__u64 deadline_ns; /* absolute, on CLOCK_MONOTONIC */
	__u64 pad;
};

#define SYNC_IOC_MAGIC '>'
#define SYNC_IOC_MERGE _IOWR(SYNC_IOC_MAGIC, 3, struct sync_merge_data)
#define SYNC_IOC_FILE_INFO _IOWR(SYNC_IOC_MAGIC, 4, struct sync_file_info)
#define SYNC_IOC_SET_DEADLINE _IOW(SYNC_IOC_MAGIC, 5, struct sync_set_deadline)

#endif
