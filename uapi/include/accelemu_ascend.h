/*
 * Ascend's additions to the packets of accelemu_cmd.h, under the same rules: numbers only
 * append, and zero keeps the old behaviour. docs/rules/ascend.md states the ASC rules.
 *
 * Every scalar unit that a block is given runs the whole buffer, and tells from two registers
 * which one it is. Nobody names a pipe for a command: its operands imply one (ASC-4).
 */
#ifndef ACCELEMU_ASCEND_H
#define ACCELEMU_ASCEND_H

#include "accelemu_cmd.h"

#define ACCELEMU_SPACE_UB	4
#define ACCELEMU_SPACE_L1	5
#define ACCELEMU_SPACE_L0A	6
#define ACCELEMU_SPACE_L0B	7
#define ACCELEMU_SPACE_L0C	8
#define ACCELEMU_SPACE_VREG	9	/* inside a vector function only */
#define ACCELEMU_SPACE_SSBUF	10	/* scalar loads and stores of one AI Core */
#define ACCELEMU_SPACE_UB1	11	/* to an AIC, UB is its first AIV's, and this its second's */
#define ACCELEMU_VREG_SHIFT	20	/* register n is at offset n << 20 */

#define ACCELEMU_REG_IS_CUBE	3	/* 1 on an AIC, 0 on an AIV */
#define ACCELEMU_REG_SUBBLOCK	4	/* which AIV of a mixed block: 0 or 1 */

enum accelemu_ascend_opcode {
	ACCELEMU_OP_ASCEND_KERNEL = 0xc0,
	ACCELEMU_OP_ASCEND_BYPASS_L2,
	ACCELEMU_OP_ASCEND_COPY_PAD,
	ACCELEMU_OP_ASCEND_MOVE,
	ACCELEMU_OP_ASCEND_FIXPIPE,
	ACCELEMU_OP_ASCEND_SET_FLAG,
	ACCELEMU_OP_ASCEND_WAIT_FLAG,
	ACCELEMU_OP_ASCEND_PIPE_BARRIER,
	ACCELEMU_OP_ASCEND_CROSS_SET,
	ACCELEMU_OP_ASCEND_CROSS_WAIT,
	ACCELEMU_OP_ASCEND_LOCK,
	ACCELEMU_OP_ASCEND_UNLOCK,
	ACCELEMU_OP_ASCEND_ATOMIC_ADD,
	ACCELEMU_OP_ASCEND_BEGIN_FUNCTION,
	ACCELEMU_OP_ASCEND_END_FUNCTION,
};

enum accelemu_pipe {
	ACCELEMU_PIPE_S,
	ACCELEMU_PIPE_V,
	ACCELEMU_PIPE_M,
	ACCELEMU_PIPE_MTE1,
	ACCELEMU_PIPE_MTE2,
	ACCELEMU_PIPE_MTE3,
	ACCELEMU_PIPE_FIX,
	ACCELEMU_PIPE_ALL,	/* for barriers only */
};

/* What one block runs on. */
enum accelemu_task_type {
	ACCELEMU_TASK_AIV,
	ACCELEMU_TASK_AIC,
	ACCELEMU_TASK_MIX,	/* an AI Core: one AIC and two AIVs */
};

/*
 * Only as the first packet; without it a block is one AIV. With `batch`, the launch gets its
 * cores all at once (ASC-35). `simt_ub_bytes` is what a kernel with SIMT functions allocates.
 */
struct accelemu_cmd_ascend_kernel { __s64 task, batch, simt_ub_bytes; };

/* From here on, this core's transfers that start in this range of GM go past the L2. */
struct accelemu_cmd_ascend_bypass_l2 { __s64 address, size; };

/*
 * DataCopyPad, between GM and UB (ASC-10). Gaps count bytes in GM and 32-byte blocks in UB.
 * With `pad_size` (1, 2, 4 or 8), a load fills each row's last block with that many low bytes
 * of `pad_value`, over and over. A `compact` load pads only after the last row.
 */
struct accelemu_cmd_ascend_copy_pad {
	__s64 dst, src, row_bytes, rows, dst_gap, src_gap, pad_size, pad_value, compact;
};

/*
 * A matrix changes memory and layout, but not type: ND to NZ, and LoadData. With `src` absent
 * it writes zeros. In L1 it writes whole 32-byte blocks, and no other padding; into L0A and L0B
 * it moves K in whole fractals.
 */
struct accelemu_cmd_ascend_move {
	struct accelemu_tile dst, src;
	__s64 rows, columns;
};

/* How a matrix from L0C is halved between the two UBs, at the same offset in each. */
enum accelemu_split {
	ACCELEMU_SPLIT_NONE,
	ACCELEMU_SPLIT_ROWS,
	ACCELEMU_SPLIT_COLUMNS,
};

/*
 * From L0C, in dst's type and layout (ASC-6). With `relu`, negative values are multiplied by
 * `slope`, or by `slopes`, a PER_COLUMN operand in L1. Then all are by `scale`, unless it is 0.
 */
struct accelemu_cmd_ascend_fixpipe {
	struct accelemu_tile dst, src;
	__s64 rows, columns, split, relu;
	double slope, scale;
	struct accelemu_tile slopes;
};

/* Events and barriers within a core (ASC-18 to ASC-25). */
struct accelemu_cmd_ascend_set_flag { __s64 source, target, id; };
struct accelemu_cmd_ascend_wait_flag { __s64 source, target, id; };
struct accelemu_cmd_ascend_pipe_barrier { __s64 pipe; };

/* Who takes part in a cross-core flag (ASC-30 to ASC-32). */
enum accelemu_cross_mode {
	ACCELEMU_CROSS_ALL = 0,
	ACCELEMU_CROSS_AIVS = 1,
	ACCELEMU_CROSS_CORE = 2,
	ACCELEMU_CROSS_PAIR = 4,
};

struct accelemu_cmd_ascend_cross_set { __s64 mode, pipe, id; };
struct accelemu_cmd_ascend_cross_wait { __s64 mode, pipe, id; };

/* Pipes get a mutex in program order. It is let go once the pipe's earlier work has ended. */
struct accelemu_cmd_ascend_lock { __s64 pipe, id; };
struct accelemu_cmd_ascend_unlock { __s64 pipe, id; };

/* Adds to a 32-bit word of GM, once the pipe's earlier work has ended. POLL waits for it. */
struct accelemu_cmd_ascend_atomic_add { __s64 pipe, address, value; };

/*
 * The commands up to END_FUNCTION are one vector function, whose operands may be registers
 * (ASC-36). With `threads` it is SIMT: operands may then lie in GM, and need no alignment.
 */
struct accelemu_cmd_ascend_begin_function { __s64 threads; };

#endif
