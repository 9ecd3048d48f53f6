/*
 * qaic: the driver of Qualcomm's Cloud AI 100.
 *
 * Names, layouts and numbers are Linux's. The ids in comments are those of docs/rules/qaic.md.
 * There is no call that runs anything: MANAGE starts a workload on the card, and buffers that
 * move through its DMA bridge channel (DBC) then drive it.
 */
#ifndef ACCELEMU_QAIC_ACCEL_H
#define ACCELEMU_QAIC_ACCEL_H

#include "drm.h"

#define QAIC_MANAGE_MAX_MSG_LENGTH 4096

/* Transaction types. Only those that end in FROM_USR may be given to MANAGE. */
#define QAIC_TRANS_UNDEFINED			0
#define QAIC_TRANS_PASSTHROUGH_FROM_USR		1
#define QAIC_TRANS_PASSTHROUGH_TO_USR		2
#define QAIC_TRANS_PASSTHROUGH_FROM_DEV		3
#define QAIC_TRANS_PASSTHROUGH_TO_DEV		4
#define QAIC_TRANS_DMA_XFER_FROM_USR		5
#define QAIC_TRANS_DMA_XFER_TO_DEV		6
#define QAIC_TRANS_ACTIVATE_FROM_USR		7
#define QAIC_TRANS_ACTIVATE_FROM_DEV		8
#define QAIC_TRANS_ACTIVATE_TO_DEV		9
#define QAIC_TRANS_DEACTIVATE_FROM_USR		10
#define QAIC_TRANS_DEACTIVATE_FROM_DEV		11
#define QAIC_TRANS_STATUS_FROM_USR		12
#define QAIC_TRANS_STATUS_TO_USR		13
#define QAIC_TRANS_STATUS_FROM_DEV		14
#define QAIC_TRANS_STATUS_TO_DEV		15
#define QAIC_TRANS_TERMINATE_FROM_DEV		16
#define QAIC_TRANS_TERMINATE_TO_DEV		17
#define QAIC_TRANS_DMA_XFER_CONT		18
#define QAIC_TRANS_VALIDATE_PARTITION_FROM_DEV	19
#define QAIC_TRANS_VALIDATE_PARTITION_TO_DEV	20

struct qaic_manage_trans_hdr {
	__u32 type;
	__u32 len;		/* with this header */
};

/* Bytes for the card that the driver does not read. The length is a multiple of 8. */
struct qaic_manage_trans_passthrough {
	struct qaic_manage_trans_hdr hdr;
	__u8 data[];
};

/* Lets the card read user memory until it answers. A passthrough command refers to it by tag. */
struct qaic_manage_trans_dma_xfer {
	struct qaic_manage_trans_hdr hdr;
	__u32 tag;
	__u32 pad;
	__u64 addr;
	__u64 size;
};

struct qaic_manage_trans_activate_to_dev {
	struct qaic_manage_trans_hdr hdr;
	__u32 queue_size;	/* elements in each of the DBC's two FIFOs */
	__u32 eventfd;		/* unused */
	__u32 options;
	__u32 pad;
};

struct qaic_manage_trans_activate_from_dev {
	struct qaic_manage_trans_hdr hdr;
	__u32 status;
	__u32 dbc_id;
	__u64 options;
};

/* Only blocks the DBC on the host. A passthrough command must tell the card (QAIC-10). */
struct qaic_manage_trans_deactivate {
	struct qaic_manage_trans_hdr hdr;
	__u32 dbc_id;
	__u32 pad;
};

struct qaic_manage_trans_status_to_dev {
	struct qaic_manage_trans_hdr hdr;
};

struct qaic_manage_trans_status_from_dev {
	struct qaic_manage_trans_hdr hdr;
	__u16 major;		/* of the control protocol */
	__u16 minor;
	__u32 status;
	__u64 status_flags;	/* bit 0: messages carry CRCs */
};

/* The reply replaces the request and may be longer, so give `data` room for the maximum. */
struct qaic_manage_msg {
	__u32 len;
	__u32 count;
	__u64 data;		/* transactions, back to back */
};

struct qaic_create_bo {
	__u64 size;
	__u32 handle;		/* out */
	__u32 pad;
};

struct qaic_mmap_bo {
	__u32 handle;
	__u32 pad;
	__u64 offset;		/* out */
};

#define QAIC_SEM_NOP		0
#define QAIC_SEM_INIT		1
#define QAIC_SEM_INC		2
#define QAIC_SEM_DEC		3
#define QAIC_SEM_WAIT_EQUAL	4
#define QAIC_SEM_WAIT_GT_EQ	5
#define QAIC_SEM_WAIT_GT_0	6	/* and then decrement */

#define QAIC_SEM_INSYNCFENCE	2
#define QAIC_SEM_OUTSYNCFENCE	1

struct qaic_sem {
	__u16 val;		/* below 4096 */
	__u8 index;		/* below 32 */
	__u8 presync;		/* 1: before the transfer, which one of a slice's four may be */
	__u8 cmd;
	__u8 flags;
	__u16 pad;
};

/* A range of a buffer, the card address that it pairs with, and what goes with its transfer. */
struct qaic_attach_slice_entry {
	__u64 size;		/* 0 moves nothing */
	struct qaic_sem sem0;
	struct qaic_sem sem1;
	struct qaic_sem sem2;
	struct qaic_sem sem3;
	__u64 dev_addr;
	__u64 db_addr;		/* the doorbell, which is written last */
	__u32 db_data;
	__u32 db_len;		/* in bits: 8, 16, 32, or 0 for no doorbell */
	__u64 offset;
};

struct qaic_attach_slice_hdr {
	__u32 count;
	__u32 dbc_id;
	__u32 handle;
	__u32 dir;		/* 1 to the card, 2 from it */
	__u64 size;		/* ignored */
};

struct qaic_attach_slice {
	struct qaic_attach_slice_hdr hdr;
	__u64 data;		/* struct qaic_attach_slice_entry[hdr.count] */
};

struct qaic_execute_entry {
	__u32 handle;
	__u32 dir;		/* ignored */
};

struct qaic_partial_execute_entry {
	__u32 handle;
	__u32 dir;		/* ignored */
	__u64 resize;		/* move only this much of the buffer */
};

struct qaic_execute_hdr {
	__u32 count;
	__u32 dbc_id;
};

struct qaic_execute {
	struct qaic_execute_hdr hdr;
	__u64 data;		/* the entries, of the kind that the ioctl names */
};

struct qaic_wait {
	__u32 handle;
	__u32 timeout;		/* milliseconds; 0 means 5000 */
	__u32 dbc_id;
	__u32 pad;
};

struct qaic_perf_stats_hdr {
	__u16 count;
	__u16 pad;
	__u32 dbc_id;
};

struct qaic_perf_stats {
	struct qaic_perf_stats_hdr hdr;
	__u64 data;		/* struct qaic_perf_stats_entry[hdr.count] */
};

/* Given the handle, the rest describes the buffer's latest run. */
struct qaic_perf_stats_entry {
	__u32 handle;
	__u32 queue_level_before;
	__u32 num_queue_element;
	__u32 submit_latency_us;
	__u32 device_latency_us;
	__u32 pad;
};

struct qaic_detach_slice {
	__u32 handle;
	__u32 pad;
};

#define DRM_QAIC_MANAGE			0x00
#define DRM_QAIC_CREATE_BO		0x01
#define DRM_QAIC_MMAP_BO		0x02
#define DRM_QAIC_ATTACH_SLICE_BO	0x03
#define DRM_QAIC_EXECUTE_BO		0x04
#define DRM_QAIC_PARTIAL_EXECUTE_BO	0x05
#define DRM_QAIC_WAIT_BO		0x06
#define DRM_QAIC_PERF_STATS_BO		0x07
#define DRM_QAIC_DETACH_SLICE_BO	0x08

#define DRM_IOCTL_QAIC_MANAGE \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_QAIC_MANAGE, struct qaic_manage_msg)
#define DRM_IOCTL_QAIC_CREATE_BO \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_QAIC_CREATE_BO, struct qaic_create_bo)
#define DRM_IOCTL_QAIC_MMAP_BO \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_QAIC_MMAP_BO, struct qaic_mmap_bo)
#define DRM_IOCTL_QAIC_ATTACH_SLICE_BO \
	DRM_IOW(DRM_COMMAND_BASE + DRM_QAIC_ATTACH_SLICE_BO, struct qaic_attach_slice)
#define DRM_IOCTL_QAIC_EXECUTE_BO \
	DRM_IOW(DRM_COMMAND_BASE + DRM_QAIC_EXECUTE_BO, struct qaic_execute)
#define DRM_IOCTL_QAIC_PARTIAL_EXECUTE_BO \
	DRM_IOW(DRM_COMMAND_BASE + DRM_QAIC_PARTIAL_EXECUTE_BO, struct qaic_execute)
#define DRM_IOCTL_QAIC_WAIT_BO \
	DRM_IOW(DRM_COMMAND_BASE + DRM_QAIC_WAIT_BO, struct qaic_wait)
#define DRM_IOCTL_QAIC_PERF_STATS_BO \
	DRM_IOWR(DRM_COMMAND_BASE + DRM_QAIC_PERF_STATS_BO, struct qaic_perf_stats)
#define DRM_IOCTL_QAIC_DETACH_SLICE_BO \
	DRM_IOW(DRM_COMMAND_BASE + DRM_QAIC_DETACH_SLICE_BO, struct qaic_detach_slice)

#endif
