/*
 * The command packet format: what a job's buffer holds, on every device family.
 *
 * A buffer is a scalar control stream that issues tile commands to engines. It has
 * registers and loops, so its size follows its code and not its tile count.
 *
 * A packet is a header and then up to 32 little-endian 64-bit operand words. Operands
 * that a packet leaves off are zero, operands are only ever added at the end with zero
 * keeping the old behaviour, and numbers only append. So a buffer built for one
 * ACCELEMU_CMD_VERSION runs on every later one.
 */
#ifndef ACCELEMU_CMD_H
#define ACCELEMU_CMD_H

#include <linux/types.h>

#define ACCELEMU_CMD_VERSION 1

struct accelemu_cmd_header {
	__u16 opcode;
	__u16 words;		/* operand words that follow */
	__u32 registers;	/* bit i: operand i is the number of the register holding it */
};

/*
 * Registers are signed 64-bit and start at zero, but for those below. Operands named
 * `result` or `index` say which register to write, and must be immediate.
 */
#define ACCELEMU_REGISTERS	256
#define ACCELEMU_REG_DISCARD	0	/* for results that nobody wants */
#define ACCELEMU_REG_BLOCK	1	/* this run's index among the job's blocks */
#define ACCELEMU_REG_BLOCKS	2
#define ACCELEMU_REG_ARG0	16	/* the launch arguments */
#define ACCELEMU_REG_GENERAL	32
#define ACCELEMU_MAX_NESTING	32

/* The top byte of an address picks the memory. Space 0 is the context's virtual memory. */
#define ACCELEMU_SPACE_SHIFT	56
#define ACCELEMU_SPACE_VTCM	1

enum accelemu_opcode {
	/* The control stream. Opcode 0 is invalid, so that zeroed memory faults. */
	ACCELEMU_OP_NOP = 0x01,
	ACCELEMU_OP_ALU,
	ACCELEMU_OP_LOAD,
	ACCELEMU_OP_STORE,
	ACCELEMU_OP_LOOP,
	ACCELEMU_OP_WHILE,
	ACCELEMU_OP_IF,
	ACCELEMU_OP_ELSE,
	ACCELEMU_OP_END,	/* closes LOOP, WHILE, IF or FORK */
	ACCELEMU_OP_DELAY,
	ACCELEMU_OP_POLL,
	ACCELEMU_OP_YIELD,	/* the firmware may take the queue's slot here */
	ACCELEMU_OP_LABEL,
	ACCELEMU_OP_REQUIRE,
	ACCELEMU_OP_CALL,
	ACCELEMU_OP_ALLOT,
	ACCELEMU_OP_REPORT,
	ACCELEMU_OP_RETIRE,

	/* Tile commands. */
	ACCELEMU_OP_COPY = 0x40,
	ACCELEMU_OP_GATHER,
	ACCELEMU_OP_VECTOR,
	ACCELEMU_OP_MATMUL,

	/* Hexagon's ways to order them. */
	ACCELEMU_OP_FORK = 0x80,
	ACCELEMU_OP_POP,
	ACCELEMU_OP_HMX_SIGNAL,
	ACCELEMU_OP_CACHE_FLUSH,
};

/* Division rounds down, as in Python. Comparisons give 0 or 1. */
enum accelemu_alu_op {
	ACCELEMU_ALU_ADD,
	ACCELEMU_ALU_SUB,
	ACCELEMU_ALU_MUL,
	ACCELEMU_ALU_DIV,
	ACCELEMU_ALU_MOD,
	ACCELEMU_ALU_MIN,
	ACCELEMU_ALU_MAX,
	ACCELEMU_ALU_AND,
	ACCELEMU_ALU_OR,
	ACCELEMU_ALU_XOR,
	ACCELEMU_ALU_EQ,
	ACCELEMU_ALU_NE,
	ACCELEMU_ALU_LT,
	ACCELEMU_ALU_LE,
};

struct accelemu_cmd_alu { __s64 op, result, a, b; };

/* Signed integers of 1, 2, 4 or 8 bytes. Both write back any cached copy, and go to memory. */
struct accelemu_cmd_load { __s64 result, address, size; };
struct accelemu_cmd_store { __s64 address, value, size; };

/* As `for index in range(start, stop, step)`. The bounds are read once. */
struct accelemu_cmd_loop { __s64 index, start, stop, step; };
/* The condition is read before each trip. */
struct accelemu_cmd_while { __s64 condition; };
struct accelemu_cmd_if { __s64 condition; };

/* Stands for work that takes this long. It counts as progress. */
struct accelemu_cmd_delay { __s64 picoseconds; };
/* Waits until the unsigned 32-bit word at `address` is at least `value`. Not progress. */
struct accelemu_cmd_poll { __s64 address, value; };
/* Names this thread's following commands in the trace: UTF-8, padded with zeros. */
struct accelemu_cmd_label { char text[32]; };
/* Faults unless the scratchpad holding `address` has `size` bytes from there on. */
struct accelemu_cmd_require { __s64 address, size; };
/* Runs the Python op that was registered with the firmware as `op`, with `count` arguments. */
struct accelemu_cmd_call { __s64 op, count, args[16]; };
/*
 * Names a range of a scratchpad, so that the checker can tell of an access that runs out of it.
 * With `confines`, it is all of that scratchpad that the following commands may use, and all
 * that REQUIRE grants, up to the next such packet. Size 0 then lifts the limit.
 */
struct accelemu_cmd_allot { __s64 address, size, confines; char name[32]; };
/*
 * RETIRE has no operands. It ends this job, so that its fence signals, and the rest of the
 * buffer runs on as the queue's next job, in place of that job's own buffer. It waits for no
 * engine. If the ring is shared, or does not hold that job yet, it does nothing.
 */

enum accelemu_dtype {
	ACCELEMU_DTYPE_NONE,	/* the operand is absent */
	ACCELEMU_DTYPE_F32,
	ACCELEMU_DTYPE_F16,
	ACCELEMU_DTYPE_BF16,
	ACCELEMU_DTYPE_I8,
	ACCELEMU_DTYPE_U8,
	ACCELEMU_DTYPE_I16,
	ACCELEMU_DTYPE_I32,
	ACCELEMU_DTYPE_Q4_0,	/* only as HMX_WEIGHT, read only: 640 bytes a tile */
	ACCELEMU_DTYPE_Q8_0,	/* as HMX_WEIGHT, read only: 1152 a tile; as ROW_MAJOR: 34 a block */
};

/* Memory holds lines, `stride` bytes apart. The layout says what one line is. */
enum accelemu_layout {
	ACCELEMU_LAYOUT_ROW_MAJOR,	/* a row */
	ACCELEMU_LAYOUT_COLUMN_MAJOR,	/* a column */
	ACCELEMU_LAYOUT_PER_COLUMN,	/* the only one: a value for each column */
	ACCELEMU_LAYOUT_PER_ROW,	/* the only one: a value for each row */
	ACCELEMU_LAYOUT_HMX,		/* a row of 32x32 tiles, each with row pairs interleaved */
	ACCELEMU_LAYOUT_HMX_WEIGHT,	/* a column of such tiles */
	ACCELEMU_LAYOUT_HMX_DIAGONAL,	/* one such tile, with a value per row on its diagonal */
	/* Ascend's fractals, where K0 is the number of elements in 32 bytes. */
	ACCELEMU_LAYOUT_NZ,		/* K0 columns, row by row, in whole fractals of 16 rows */
	ACCELEMU_LAYOUT_ZN,		/* NZ of the transpose */
	ACCELEMU_LAYOUT_ZZ,		/* a row of 16 x K0 fractals, each row by row */
	ACCELEMU_LAYOUT_NZ16,		/* NZ with 16 columns of any type, as in L0C */
};

/* A matrix operand. Stride 0 means no gaps. Writing one zeroes the rest of its edge tiles. */
struct accelemu_tile { __s64 address, dtype, layout, stride; };

enum accelemu_engine {
	ACCELEMU_ENGINE_SELF,		/* run it on this thread, and wait */
	ACCELEMU_ENGINE_DMA,		/* push it on this thread's DMA ring */
	ACCELEMU_ENGINE_DMA_CACHED,	/* the same ring, through the cache on the DDR side */
	ACCELEMU_ENGINE_HMX,		/* push it on the HMX queue */
	ACCELEMU_ENGINE_PIPE,		/* Ascend: post it to the pipe that its operands imply */
};

/* Opens every tile command; both are immediate. `result` gets 0 if a queue refused it, else 1. */
struct accelemu_issue { __s64 engine, result; };

/* Stride 0 means no gaps. */
struct accelemu_cmd_copy {
	struct accelemu_issue issue;
	__s64 dst, src, row_bytes, rows, dst_stride, src_stride;
};

/* Row i of dst is row indices[i] of a table of `table_rows`. Indices are 32-bit. Strides as above. */
struct accelemu_cmd_gather {
	struct accelemu_issue issue;
	__s64 dst, table, indices, row_bytes, rows, table_rows, dst_stride, table_stride;
};

/* With b absent, `scalar` stands in for it. Reductions give one value for each row. */
enum accelemu_vector_op {
	ACCELEMU_VECTOR_MOVE,		/* a, in dst's type and layout */
	ACCELEMU_VECTOR_FILL,		/* scalar */
	ACCELEMU_VECTOR_ADD,
	ACCELEMU_VECTOR_SUB,
	ACCELEMU_VECTOR_MUL,
	ACCELEMU_VECTOR_DIV,
	ACCELEMU_VECTOR_MAX,
	ACCELEMU_VECTOR_MIN,
	ACCELEMU_VECTOR_EXP,		/* exp(a - b) */
	ACCELEMU_VECTOR_RECIPROCAL,
	ACCELEMU_VECTOR_RSQRT,		/* 1 / sqrt(a + b) */
	ACCELEMU_VECTOR_ROW_MAX,
	ACCELEMU_VECTOR_ROW_SUM,
	ACCELEMU_VECTOR_ROW_MIN,
	ACCELEMU_VECTOR_IOTA,		/* scalar + the column's index */
	ACCELEMU_VECTOR_SELECT,		/* a where b is not 0, else scalar */
	ACCELEMU_VECTOR_EQ,		/* comparisons give 0 or 1 */
	ACCELEMU_VECTOR_NE,
	ACCELEMU_VECTOR_LT,
	ACCELEMU_VECTOR_LE,
	ACCELEMU_VECTOR_GT,
	ACCELEMU_VECTOR_GE,
	ACCELEMU_VECTOR_ABS,
	ACCELEMU_VECTOR_FLOOR,
	ACCELEMU_VECTOR_RINT,		/* to the nearest even */
	ACCELEMU_VECTOR_TRUNC,
	ACCELEMU_VECTOR_FLOOR_DIV,
	ACCELEMU_VECTOR_MOD,		/* with the sign of b, as in Python */
	ACCELEMU_VECTOR_SQRT,
	ACCELEMU_VECTOR_LOG,
	ACCELEMU_VECTOR_TANH,
	ACCELEMU_VECTOR_ERF,
	ACCELEMU_VECTOR_SIN,
	ACCELEMU_VECTOR_COS,
	ACCELEMU_VECTOR_POW,
};

struct accelemu_cmd_vector {
	struct accelemu_issue issue;
	__s64 op;
	struct accelemu_tile dst;
	__s64 rows, columns;
	struct accelemu_tile a, b;
	double scalar;
	__s64 integer;	/* added to scalar, so that a register can supply it */
};

/*
 * dst = (a @ b + row_scale * c) * scale + bias, with a of m x k and b of k x n, summed in
 * float32, or exactly for integers. c, row_scale and scale_bias may be absent, and so may
 * a and b if k is 0. scale_bias is 2 x n: the scales, then the biases.
 */
struct accelemu_cmd_matmul {
	struct accelemu_issue issue;
	struct accelemu_tile dst, a, b;
	__s64 m, n, k;
	struct accelemu_tile c, row_scale, scale_bias;
};

enum accelemu_report_kind {
	ACCELEMU_REPORT_PRINT,		/* always: the values, and the tile */
	ACCELEMU_REPORT_ASSERT,		/* if the tile, or else values[0], has a zero; then faults */
	ACCELEMU_REPORT_OVERFLOW,	/* if F16 cannot hold some elements: how many, and the first */
};

/*
 * Appends a record to the log at `log`. The thread reads the tile itself, at once, so what wrote it
 * must have ended. A timing-only run passes over a report that has a tile.
 */
struct accelemu_cmd_report {
	__s64 kind, log, site;
	struct accelemu_tile tile;
	__s64 rows, columns, values[16];
};

/* Records follow it, in `used` of `capacity` bytes. Those that do not fit are only counted. */
struct accelemu_log { __s64 capacity, used, dropped; };
/* rows x columns doubles follow it. */
struct accelemu_log_record { __s64 site, block, rows, columns, values[16]; };

/*
 * work_queue_run_async: runs the packets up to END as `count` subtasks, each on a copy of
 * the registers, and waits for all. `result` gets 0, and nothing runs, if threads are too few.
 */
struct accelemu_cmd_fork { __s64 index, count, result; };

enum accelemu_pop_mode {
	ACCELEMU_POP_WAIT,
	ACCELEMU_POP_FLUSH,
	ACCELEMU_POP_ONE,	/* HMX only: signals are returned too */
	ACCELEMU_POP_NOWAIT,	/* DMA only */
};

/* `result` gets the retired command's dst address, a signal's number, or 0 for no entry. */
struct accelemu_cmd_pop { __s64 engine, mode, result; };

enum accelemu_hmx_signal {
	ACCELEMU_HMX_NOOP,
	ACCELEMU_HMX_WAKEUP,
	ACCELEMU_HMX_SUSPEND,
	ACCELEMU_HMX_KILL,
};

struct accelemu_cmd_hmx_signal { __s64 signal, result; };

/* Writes back and invalidates a range of the data cache, or with size 0 all of it. */
struct accelemu_cmd_cache_flush { __s64 address, size; };

#endif
