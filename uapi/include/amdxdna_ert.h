/*
 * The packet in an amdxdna command buffer, which XRT calls an ERT packet.
 *
 * A header word comes first. Except in a chain, one CU mask and any extra ones follow it, and then
 * the payload. The command runs on the CU of the lowest set bit.
 */
#ifndef ACCELEMU_AMDXDNA_ERT_H
#define ACCELEMU_AMDXDNA_ERT_H

#include <linux/types.h>

#define AMDXDNA_CMD_STATE_MASK 0xF
#define AMDXDNA_CMD_EXTRA_CU_SHIFT 10
#define AMDXDNA_CMD_EXTRA_CU_MASK 0x3
#define AMDXDNA_CMD_COUNT_SHIFT 12 /* words after the header */
#define AMDXDNA_CMD_COUNT_MASK 0x7FF
#define AMDXDNA_CMD_OPCODE_SHIFT 23
#define AMDXDNA_CMD_OPCODE_MASK 0x1F

enum ert_cmd_state {
	ERT_CMD_STATE_INVALID,
	ERT_CMD_STATE_NEW,
	ERT_CMD_STATE_QUEUED,
	ERT_CMD_STATE_RUNNING,
	ERT_CMD_STATE_COMPLETED,
	ERT_CMD_STATE_ERROR,
	ERT_CMD_STATE_ABORT,
	ERT_CMD_STATE_SUBMITTED,
	ERT_CMD_STATE_TIMEOUT,
	ERT_CMD_STATE_NORESPONSE,
};

enum ert_cmd_opcode {
	ERT_START_CU = 0,
	ERT_START_DPU = 18, /* refused */
	ERT_CMD_CHAIN = 19,
	ERT_START_NPU = 20,
	ERT_START_NPU_PREEMPT = 21,
	ERT_START_NPU_PREEMPT_ELF = 22,
};

/*
 * A kernel's arguments, which are all of START_CU's payload and end the other starts'. They are
 * packed: __u64 operation, __u64 address of the control code, __u32 its length, and then a __u64
 * address for each buffer. The other starts name the control code themselves, and ignore the first
 * three.
 */
#define AMDXDNA_OPERATION_TXN 3
#define AMDXDNA_KERNEL_BUFFERS_OFFSET 20

struct amdxdna_cmd_start_npu {
	__u64 buffer;
	__u32 buffer_size;
	__u32 prop_count;
};

/* Only these two starts can be stopped at the control code's preemption points. */
struct amdxdna_cmd_preempt_data {
	__u64 inst_buf;
	__u64 save_buf;
	__u64 restore_buf;
	__u32 inst_size;
	__u32 save_size;
	__u32 restore_size;
	__u32 inst_prop_cnt;
};

/* command_count __u64 handles of command buffers follow. */
struct amdxdna_cmd_chain {
	__u32 command_count;
	__u32 submit_index;
	__u32 error_index;
	__u32 reserved[3];
};

/* Where the firmware has health reports, this follows the header of a command that timed out. */
struct amdxdna_ctx_health {
	__u32 version;
	__u32 npu_gen;
	__u32 txn_op_idx;
	__u32 ctx_pc;
	__u32 fatal_error_type;
	__u32 fatal_error_exception_type;
	__u32 fatal_error_exception_pc;
	__u32 fatal_error_app_module;
};

#endif
