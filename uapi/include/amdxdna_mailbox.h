/*
 * How the amdxdna driver and its firmware talk. Userspace never sees any of it.
 *
 * The rings, the message header, the opcodes and the statuses are those of the real firmware, as
 * are the messages that create, map, configure and run. The registers, the log and the other
 * messages are accelemu's own. Fields marked "label" are zero in Linux, and only name trace events.
 */
#ifndef ACCELEMU_AMDXDNA_MAILBOX_H
#define ACCELEMU_AMDXDNA_MAILBOX_H

#include <linux/types.h>

enum amdxdna_register {
	AIE2_REG_POWER,     /* write 1 to boot the firmware, and 0 to cut the power */
	AIE2_REG_BOOT_INFO, /* the SRAM address of a struct aie2_boot_info, or 0 while it is off */
	AIE2_REG_H_CLOCK,   /* MHz; a write that the power controller refuses does not read back */
	AIE2_REG_COLUMN_BUSY = 0x100, /* plus a column: the nanoseconds for which it has been in use */
};

/* Rings. */

#define MAILBOX_VERSION 1
#define MAILBOX_VERSION_SHIFT 16
#define MAILBOX_SIZE_MASK 0x7FF
#define MAILBOX_ID_MAGIC 0x1D000000
#define MAILBOX_ID_MASK 0xFF
#define MAILBOX_TOMBSTONE 0xDEADFACE /* the next message is at offset 0 */

struct mailbox_header {
	__u32 total_size; /* of the payload, a multiple of 4 */
	__u32 sz_ver;
	__u32 id;
	__u32 opcode;
};

/* SRAM addresses. The head and the tail are words that hold byte offsets into the buffer. */
struct mailbox_ring_info {
	__u32 head_addr;
	__u32 tail_addr;
	__u32 buf_addr;
	__u32 buf_size;
};

/* x2i runs from the host to the firmware. The channel's interrupt is also its doorbell's number. */
struct mailbox_ring_pair {
	struct mailbox_ring_info x2i;
	struct mailbox_ring_info i2x;
};

struct aie2_boot_info {
	struct mailbox_ring_pair management;
	struct mailbox_ring_info log; /* each message is a line of text, and its id is a job's label */
	__u32 msix_id;
	__u32 protocol_major;
	__u32 protocol_minor;
};

enum aie2_msg_opcode {
	MSG_OP_CREATE_CONTEXT = 0x2,
	MSG_OP_DESTROY_CONTEXT = 0x3,
	MSG_OP_GET_TELEMETRY = 0x4,
	MSG_OP_SYNC_BO = 0x7,
	MSG_OP_QUERY_COL_STATUS = 0xD,
	MSG_OP_QUERY_AIE_TILE_INFO = 0xE,
	MSG_OP_QUERY_AIE_VERSION = 0xF,
	MSG_OP_CONFIG_CU = 0x11,
	MSG_OP_CHAIN_EXEC_BUFFER_CF = 0x12,
	MSG_OP_CHAIN_EXEC_DPU = 0x13,
	MSG_OP_CONFIG_DEBUG_BO = 0x14,
	MSG_OP_CHAIN_EXEC_NPU = 0x18,
	MSG_OP_SUSPEND = 0x101,
	MSG_OP_RESUME = 0x102,
	MSG_OP_MAP_HOST_BUFFER = 0x106,
	MSG_OP_GET_FIRMWARE_VERSION = 0x108,
	MSG_OP_SET_RUNTIME_CONFIG = 0x10A,
	MSG_OP_REGISTER_ASYNC_EVENT = 0x10C,
	MSG_OP_UPDATE_PROPERTY = 0x113,
	MSG_OP_GET_APP_HEALTH = 0x114,
	MSG_OP_ADD_HOST_BUFFER = 0x115,
};

/* The first word of every reply. A reply with no structure below has no other. */
enum aie2_msg_status {
	AIE2_STATUS_SUCCESS = 0,
	AIE2_STATUS_DMA_ERROR = 0x1000009,
	AIE2_STATUS_NO_RESOURCE = 0x2000003,
	AIE2_STATUS_BUSY = 0x2000006,
	AIE2_STATUS_BAD_INSTRUCTION = 0x3000002,
	AIE2_STATUS_LOAD_FAILED = 0x3000003,
	AIE2_STATUS_INVALID_COMMAND = 0x4000002,
	AIE2_STATUS_INVALID_PARAM = 0x4000003,
};

struct aie2_status {
	__u32 status;
};

/* The management channel. */

#define AIE2_HEAP_BASE 0x4000000
#define AIE2_HEAP_CHUNK 0x4000000
#define AIE2_HEAP_SHIFT 15 /* buffers in the heap start on 32 KiB boundaries */

enum aie2_priority {
	AIE2_PRIORITY_REALTIME = 1,
	AIE2_PRIORITY_HIGH,
	AIE2_PRIORITY_NORMAL,
	AIE2_PRIORITY_LOW,
};

struct aie2_create_context {
	__u32 aie_type;
	__u8 start_col;
	__u8 num_col;
	__u8 num_unused_col;
	__u8 reserved;
	__u8 num_queue_pairs;
	__u8 reserved1;
	__u16 pasid;
	__u32 label;
	__u32 pad[2];
	__u32 priority;
};

struct aie2_create_context_reply {
	__u32 status;
	__u32 context_id;
	__u16 msix_id;
	__u8 num_queue_pairs;
	__u8 reserved;
	struct mailbox_ring_pair pairs[2];
};

/* To destroy a context, or to ask for its health. */
struct aie2_context_id {
	__u32 context_id;
};

struct aie2_health_reply {
	__u32 status;
	__u32 txn_op_idx;
};

/* Appends one chunk, at a process's address, to the context's heap. */
struct aie2_host_buffer {
	__u32 context_id;
	__u32 address_low;
	__u32 address_high;
	__u32 size_low;
	__u32 size_high;
};

enum aie2_setting_key {
	AIE2_CONFIG_FORCE_PREEMPT = 13,     /* the value is a context id */
	AIE2_CONFIG_NO_FRAME_PREEMPT = 14,  /* 1 keeps the commands of a chain together */
	AIE2_PROPERTY_TIME_QUOTA_US = 0,
};

/* For SET_RUNTIME_CONFIG and UPDATE_PROPERTY. */
struct aie2_setting {
	__u32 key;
	__u32 value;
};

/* The firmware's version, or the array's in the first two numbers. */
struct aie2_version_reply {
	__u32 status;
	__u32 major;
	__u32 minor;
	__u32 patch;
	__u32 build;
};

/* Each array is for cores, memory tiles and shim tiles, in that order. */
struct aie2_tile_info_reply {
	__u32 status;
	__u32 col_size;
	__u16 cols;
	__u16 rows;
	__u16 row_count[3];
	__u16 row_start[3];
	__u16 dma_channels[3];
	__u16 locks[3];
};

/* Where the firmware is to write telemetry or column status. The address is an IOVA. */
struct aie2_dump {
	__u64 address;
	__u32 size;
	__u32 type;
};

/* Telemetry of every type is one of these for each context slot. */
struct aie2_context_counters {
	__u64 commands;
	__u64 reconfigurations;
	__u64 preemptions;
	__u64 busy_ns;
};

struct aie2_column_status {
	__u32 contexts; /* how many share it */
	__u32 running;
};

/* The answer to REGISTER_ASYNC_EVENT, which comes only when a DMA has failed. */
struct aie2_async_event {
	__u32 status;
	__u32 column;
};

/* A context's channel. */

#define AIE2_MAX_CUS 32
#define AIE2_CU_ADDRESS_MASK 0x1FFFF /* the overlay's address >> AIE2_HEAP_SHIFT */
#define AIE2_CU_FUNCTION_SHIFT 17
#define AIE2_CHAIN_SIZE 4096

struct aie2_config_cu {
	__u32 num_cus;
	__u32 cus[32];
};

/* For CONFIG_DEBUG_BO and SYNC_BO. */
struct aie2_debug_bo {
	__u64 address;
	__u64 size;
};

/* Runs count slots that lie end to end in the heap. Each has arg_count words after it. */
struct aie2_run_chain {
	__u32 entry; /* label */
	__u32 job;   /* label */
	__u64 address;
	__u32 size;
	__u32 count;
};

struct aie2_run_chain_reply {
	__u32 status;
	__u32 failed_index;
	__u32 failed_status;
};

enum aie2_npu_slot_type {
	AIE2_SLOT_NON_ELF = 1, /* the arguments name the control code */
	AIE2_SLOT_PARTIAL_ELF,
	AIE2_SLOT_PREEMPT,
	AIE2_SLOT_ELF,
};

/* The slots of CHAIN_EXEC_NPU, CHAIN_EXEC_BUFFER_CF and CHAIN_EXEC_DPU. Low words come first. */
struct aie2_npu_slot {
	__u32 type;
	__u32 inst_buf[2];
	__u32 save_buf[2];
	__u32 restore_buf[2];
	__u32 inst_size;
	__u32 save_size;
	__u32 restore_size;
	__u32 inst_prop_cnt;
	__u32 cu_index;
	__u32 arg_count;
};

struct aie2_cf_slot {
	__u32 cu_index;
	__u32 arg_count;
};

struct aie2_dpu_slot {
	__u32 inst_buf[2];
	__u32 inst_size;
	__u32 inst_prop_cnt;
	__u32 cu_index;
	__u32 arg_count;
};

#endif
