/*
 * The emulated Cloud AI 100's passthrough commands and workload images.
 *
 * The driver carries both without reading them. The command numbers and two of the statuses are
 * those of Qualcomm's open runtime; the bodies and the image format are ours, so a vendor's
 * compiled workload is refused. Numbers only append, and a short body reads as ending in zeros.
 */
#ifndef ACCELEMU_QAIC_H
#define ACCELEMU_QAIC_H

#include "qaic_accel.h"

/* A reply's number is its command's plus 1. */
enum accelemu_qaic_command {
	ACCELEMU_QAIC_LOAD_CONSTANTS = 1,	/* argument: the tag of a DMA in this message */
	ACCELEMU_QAIC_LOAD_IMAGE = 3,		/* the same */
	ACCELEMU_QAIC_UNLOAD_CONSTANTS = 5,	/* argument: the id that loading gave */
	ACCELEMU_QAIC_UNLOAD_IMAGE = 7,		/* the same */
	ACCELEMU_QAIC_ACTIVATE = 9,		/* argument: an image; needs an activate transaction */
	ACCELEMU_QAIC_DEACTIVATE = 11,		/* argument: a DBC */
	ACCELEMU_QAIC_STATUS = 13,		/* the reply's text is why a workload last crashed */
	ACCELEMU_QAIC_TERMINATE = 17,		/* deactivate and unload all that this file has */
	ACCELEMU_QAIC_RESOURCES = 32,
};

enum accelemu_qaic_status {
	ACCELEMU_QAIC_OK = 0,
	ACCELEMU_QAIC_INVALID = -1,
	ACCELEMU_QAIC_BUSY = -2,
	ACCELEMU_QAIC_NO_MEMORY = -4,
	ACCELEMU_QAIC_NO_NSP = -13,
};

/* For DEACTIVATE: answer BUSY, rather than drop requests that are still in the FIFO. */
#define ACCELEMU_QAIC_IF_IDLE 1

struct accelemu_qaic_request {
	__u32 command;
	__u32 argument;
	__u32 constants;	/* ACTIVATE: their id, or 0 for none */
	__u32 flags;
};

/* Text follows, padded with zeros: after a refusal, the reason. */
struct accelemu_qaic_reply {
	__u32 command;
	__s32 status;
	__u32 id;		/* of what was loaded, or the DBC that was activated */
	__u32 pad;
};

/* Follows the reply to RESOURCES. */
struct accelemu_qaic_resources {
	__u32 nsps;
	__u32 free_nsps;
	__u32 dbcs;
	__u32 free_dbcs;
	__u64 ddr_bytes;
	__u64 free_ddr_bytes;
	/* Of each NSP, for planning kernels. */
	__u64 vtcm_bytes;
	__u32 hvx_threads;
	__u32 dma_field_bits;
};

/*
 * A workload sees only these three ranges of card memory, from its programs and through its DBC.
 * The data is zeroed at each activation, and the other two are read-only and must end before the
 * next begins. An NSP's DMA engines reach only the first 4 GiB.
 */
#define ACCELEMU_QAIC_IMAGE_BASE	0x00100000
#define ACCELEMU_QAIC_CONSTANTS_BASE	0x10000000
#define ACCELEMU_QAIC_DATA_BASE		0x80000000

#define ACCELEMU_QAIC_IMAGE_MAGIC	0x4c575141	/* "AQWL" */
#define ACCELEMU_QAIC_IMAGE_VERSION	1

/*
 * An active workload repeats, for ever: do the `before` operations on its DBC's semaphores; wait
 * for the doorbell word to be other than 0, and clear it; run each NSP's program, and wait for
 * all; do the `after` operations. It must have a doorbell, or a WAIT_GT_0 in `before`.
 *
 * One struct accelemu_qaic_program for each NSP follows this header.
 */
struct accelemu_qaic_image {
	__u32 magic;
	__u32 version;
	__u32 nsps;
	__u32 pad;
	__u64 data_bytes;
	__u64 doorbell;		/* the address of a 32-bit word of the data, or 0 for none */
	struct qaic_sem before[4];
	struct qaic_sem after[4];
};

/* A command buffer (accelemu_cmd.h), and how to launch it. */
struct accelemu_qaic_program {
	__u64 offset;		/* in the image */
	__u64 size;
	__u32 blocks;
	__u32 arg_count;
	__u64 args[16];
};

#endif
