/*
 * accelemu's own program format for XDNA's tile array. Vendor machine code is never run.
 *
 * An overlay configures the tiles and holds the cores' programs. Control code feeds host
 * buffers to it, once for each command. Both hold packets of accelemu_cmd.h, with the
 * additions below and under the same rules: numbers only append, and zero keeps the old
 * behaviour.
 */
#ifndef ACCELEMU_AIE_H
#define ACCELEMU_AIE_H

#include "accelemu_cmd.h"

#define ACCELEMU_AIE_VERSION 1
#define ACCELEMU_AIE_OVERLAY_MAGIC 0x594C564F554D4541ULL /* "AEMUOVLY" */
#define ACCELEMU_AIE_CONTROL_MAGIC 0x4C525443554D4541ULL /* "AEMUCTRL" */

/* A core, or a tile's DMA, reaches that tile's memory only. A shim's DMA reaches space 0. */
#define ACCELEMU_SPACE_AIE_CORE		2
#define ACCELEMU_SPACE_AIE_MEMORY	3

/* Columns count from the partition's start. Row 0 is the shim, 1 the memory tile, 2-5 cores. */
#define ACCELEMU_AIE_ROW_SHIFT		8	/* a tile is column | row << 8 */
#define ACCELEMU_AIE_NUMBER_SHIFT	16	/* a channel is tile | number << 16 | ... */
#define ACCELEMU_AIE_MM2S		0x1000000 /* ... this, if it reads memory and sends */

#define ACCELEMU_AIE_LOCK_MAX		63
#define ACCELEMU_AIE_QUEUE_DEPTH	4

/* Sections follow it. */
struct accelemu_aie_overlay {
	__u64 magic;
	__u32 version;
	__u32 size;		/* of the sections */
	__u32 columns;		/* the least that the partition must have */
	__u32 pad;
};

/* The section that sets up locks, descriptors and routes, at the start of every command. */
#define ACCELEMU_AIE_SETUP 0xFFFFFFFFU

/* `size` bytes of packets follow it. The cores are blocks, in the order of their sections. */
struct accelemu_aie_section {
	__u32 tile;		/* the core that runs them, or ACCELEMU_AIE_SETUP */
	__u32 size;
};

/*
 * Packets follow it, and then the report: room where a command that faults or deadlocks says
 * why, in UTF-8 padded with zeros. Buffer addresses arrive as the launch arguments.
 */
struct accelemu_aie_control {
	__u64 magic;
	__u32 version;
	__u32 size;		/* of the packets */
	__u32 buffers;		/* the least that the command must have */
	__u32 report_size;
};

enum accelemu_aie_opcode {
	/* For cores. */
	ACCELEMU_OP_AIE_ACQUIRE = 0xa0,
	ACCELEMU_OP_AIE_RELEASE,

	/* For the setup section and for control code. */
	ACCELEMU_OP_AIE_SET_LOCK,
	ACCELEMU_OP_AIE_DESCRIPTOR,
	ACCELEMU_OP_AIE_ROUTE,
	ACCELEMU_OP_AIE_DMA_START,
	ACCELEMU_OP_AIE_DMA_WAIT,

	/* For cores that move their own tiles. */
	ACCELEMU_OP_AIE_DMA_LOCK,
};

/* A lock is a counter. To acquire is to wait until it is positive, and take one. */
struct accelemu_cmd_aie_acquire { __s64 lock; };
struct accelemu_cmd_aie_release { __s64 lock; };

/* `name` completes "waits for ..." in traces and reports. */
struct accelemu_cmd_aie_set_lock { __s64 tile, lock, value; char name[32]; };

/*
 * Runs of `length` bytes, in three nested loops of which the first is the innermost. A count
 * of 0 means 1. A channel acquires a lock before it moves them, releases one after, and goes
 * on to the next descriptor. Those three hold a number plus one, or 0 for none.
 */
struct accelemu_cmd_aie_descriptor {
	__s64 tile, number, acquire, release, next;
	__s64 address, length;
	__s64 count1, stride1, count2, stride2, count3, stride3;
};

/* Streams an MM2S channel to an S2MM one. Several routes from one source are a broadcast. */
struct accelemu_cmd_aie_route { __s64 source, target; };

/* Queues a task: a chain of descriptors. It faults if the channel's queue is full. */
struct accelemu_cmd_aie_dma_start { __s64 channel, descriptor; };
/* Waits until the channel has at most `pending` unfinished tasks. */
struct accelemu_cmd_aie_dma_wait { __s64 channel, pending; };

/*
 * A core can drive its own channels 0, and a shim channel of its column, with a COPY to or from
 * host memory on ACCELEMU_ENGINE_DMA. This queues a descriptor of no length among those copies,
 * on the channel that sends or the one that receives. Locks are a number plus one, or 0.
 */
struct accelemu_cmd_aie_dma_lock { __s64 sends, acquire, release; };

#endif
