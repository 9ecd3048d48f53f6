/*
 * /dev/sw_sync: fences that a test signals by hand. Each open file is a timeline that starts at 0.
 *
 * Layouts and numbers are Linux's, which keeps them out of its own public headers.
 */
#ifndef ACCELEMU_SW_SYNC_H
#define ACCELEMU_SW_SYNC_H

#include <linux/ioctl.h>
#include <linux/types.h>

struct sw_sync_create_fence_data {
	__u32 value; /* the fence signals when the timeline reaches this */
	char name[32];
	__s32 fence; /* out: a sync file */
};

struct sw_sync_get_deadline {
	__u64 deadline_ns; /* out: the soonest hint that the fence was given */
	__u32 pad;
	__s32 fence_fd;
};

#define SW_SYNC_IOC_MAGIC 'W'
#define SW_SYNC_IOC_CREATE_FENCE _IOWR(SW_SYNC_IOC_MAGIC, 0, struct sw_sync_create_fence_data)
#define SW_SYNC_IOC_INC _IOW(SW_SYNC_IOC_MAGIC, 1, __u32)
#define SW_SYNC_GET_DEADLINE _IOWR(SW_SYNC_IOC_MAGIC, 2, struct sw_sync_get_deadline)

#endif
