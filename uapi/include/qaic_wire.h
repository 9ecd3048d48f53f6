/*
 * What passes between the qaic driver and the card. Userspace sees none of it.
 *
 * Control messages, FIFO elements and DBC registers are laid out as on the real card. There,
 * messages and restart events travel over the MHI bus; two registers of ours stand in for it.
 */
#ifndef ACCELEMU_QAIC_WIRE_H
#define ACCELEMU_QAIC_WIRE_H

#include "qaic_accel.h"

/*
 * To send a message, write the address of a page-aligned buffer to SEND. Its first
 * QAIC_MANAGE_MAX_MSG_LENGTH bytes are for the reply, and the message follows them.
 */
#define QAIC_REG_SEND		0x0
/*
 * Each read takes the oldest event, or gives 0. A reply is its buffer's address with
 * QAIC_EVENT_REPLY in the low byte. A restart step has the DBC's new state there, and the
 * DBC's number in the next.
 */
#define QAIC_REG_EVENT		0x8
#define QAIC_EVENT_REPLY	1

/* Vector 0 announces events, and vector 1 + n responses of DBC n. */
#define QAIC_IRQ_CONTROL	0
#define QAIC_IRQ_DBC		1

#define QAIC_WIRE_MAGIC		0x43494151
#define QAIC_WIRE_MAX_LENGTH	65536
#define QAIC_WIRE_MAJOR		5
#define QAIC_WIRE_MINOR		0
#define QAIC_WIRE_FLAG_CRC	1
#define QAIC_WIRE_NO_PARTITION	0xffffffff

/* Transactions follow. Passthrough, status and activate replies are laid out as for users. */
struct qaic_wire_msg_hdr {
	__u32 crc32;		/* of the whole message, with this field as 0 */
	__u32 magic_number;
	__u32 sequence_number;	/* the reply repeats it */
	__u32 len;		/* with this header */
	__u32 count;
	__u32 handle;		/* the user that the card bills resources to */
	__u32 partition_id;
	__u32 padding;
};

/* `count` address and size pairs follow. */
struct qaic_wire_dma_xfer {
	struct qaic_manage_trans_hdr hdr;
	__u32 tag;
	__u32 count;
	__u32 dma_chunk_id;
	__u32 padding;
};

struct qaic_wire_addr_size_pair {
	__u64 addr;
	__u64 size;
};

struct qaic_wire_activate {
	struct qaic_manage_trans_hdr hdr;
	__u64 req_q_addr;
	__u64 rsp_q_addr;
	__u32 req_q_size;
	__u32 rsp_q_size;
	__u32 buf_len;
	__u32 options;
};

struct qaic_wire_deactivate_reply {
	struct qaic_manage_trans_hdr hdr;
	__u32 status;
	__u32 dbc_id;
};

struct qaic_wire_terminate {
	struct qaic_manage_trans_hdr hdr;
	__u32 handle;
	__u32 padding;
};

struct qaic_wire_terminate_reply {
	struct qaic_manage_trans_hdr hdr;
	__u32 status;
	__u32 padding;
};

/* Each DBC has a page of registers, which hold element indices. */
#define QAIC_DBC_COUNT		16
#define QAIC_DBC_BASE		0x20000
#define QAIC_DBC_STRIDE		0x1000
#define QAIC_DBC_REQ_HEAD	0x0	/* moved by the card */
#define QAIC_DBC_REQ_TAIL	0x4	/* by the host */
#define QAIC_DBC_RSP_HEAD	0x8	/* by the host */
#define QAIC_DBC_RSP_TAIL	0xc	/* by the card */
/* The least room between the two FIFOs, which share one allocation. */
#define QAIC_DBC_FIFO_GAP	256

enum qaic_dbc_state {
	QAIC_DBC_STATE_IDLE,
	QAIC_DBC_STATE_ASSIGNED,
	QAIC_DBC_STATE_BEFORE_SHUTDOWN,
	QAIC_DBC_STATE_AFTER_SHUTDOWN,
	QAIC_DBC_STATE_BEFORE_POWER_UP,
	QAIC_DBC_STATE_AFTER_POWER_UP,
};

/* Bits of a request's `cmd`. With neither direction it moves nothing. */
#define QAIC_DBC_INBOUND	0x01
#define QAIC_DBC_OUTBOUND	0x02
#define QAIC_DBC_BULK		0x08
#define QAIC_DBC_RESPOND	0x10
#define QAIC_DBC_FORCE_IRQ	0x80

/* In `db_attr`, whose low two bits halve a width of 32 bits that many times. */
#define QAIC_DBC_DOORBELL	0x80

/*
 * A semaphore word has its value in bits 11:0, its index in 20:16, presync in 22, the command in
 * 26:24, the flags of struct qaic_sem in 30:29, and in 31 whether the command is not NOP.
 */
#define QAIC_DBC_SEMAPHORES	32
#define QAIC_DBC_SEM_MAX	0xfff

struct qaic_dbc_req {
	__u16 req_id;
	__u8 seq_id;
	__u8 cmd;
	__u32 reserved0;
	__u64 src_addr;
	__u64 dest_addr;
	__u32 len;
	__u32 reserved1;
	__u64 db_addr;
	__u8 db_attr;
	__u8 reserved2[3];
	__u32 db_data;
	__u32 sem_cmd[4];
};

/* Only "0 is success" is known of the real card's codes. */
#define QAIC_DBC_STATUS_BAD_ADDRESS 1

struct qaic_dbc_rsp {
	__u16 req_id;
	__u16 status;
};

#endif
