/*
 * The GPU's additions to the packets of accelemu_cmd.h, under the same rules: numbers only
 * append, and zero keeps the old behaviour.
 *
 * A buffer that opens with DISPATCH is a kernel, and each of its job's blocks is a workgroup.
 * All the lanes of a workgroup share the work of each tile command, and meet at its end.
 *
 * In a kernel, FORK runs its packets on the first `count` lanes, with the lane's number in
 * `index`. Each lane has a copy of the registers, and the lanes of a wave run under one mask:
 * ALU, LOAD, STORE, IF, LOOP, WHILE and the last two packets below. Its END is a barrier.
 */
#ifndef ACCELEMU_GPU_H
#define ACCELEMU_GPU_H

#include "accelemu_cmd.h"

/* Each workgroup has its own of both, and they start as garbage. */
#define ACCELEMU_SPACE_SHARED		0x20
#define ACCELEMU_SPACE_REGISTERS	0x21	/* tiles spread over the lanes' registers */

enum accelemu_gpu_opcode {
	ACCELEMU_OP_GPU_DISPATCH = 0xe0,
	ACCELEMU_OP_GPU_BARRIER,	/* waits for every wave of the FORK that has not ended */
	ACCELEMU_OP_GPU_FLOAT,
};

/* What one workgroup holds while it is resident. `registers` are 32-bit, and for each lane. */
struct accelemu_cmd_gpu_dispatch { __s64 registers, threads, shared_bytes; };

/*
 * An elementwise accelemu_vector_op on the low 32 bits of two values, as float32. Comparisons
 * give the integers 0 and 1. MOVE turns the integer `a` into a float.
 */
struct accelemu_cmd_gpu_float { __s64 op, result, a, b; };

#endif
