/* One job on the native driver, from C. docs/exec.md says how to build and run it. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "accelemu_cmd.h"
#include "accelemu_drm.h"

#define CALL(name, arg) check(ioctl(fd, DRM_IOCTL_##name, &(arg)) == 0, #name)
#define ONE(item) { .stride = sizeof(item), .count = 1, .array = (uintptr_t)&(item) }

enum { VA = 0x100000 };

struct memory {
	struct accelemu_cmd_header header;
	struct accelemu_cmd_store store;
	uint32_t result;
};

static void check(int worked, const char *what)
{
	if (!worked) {
		perror(what);
		exit(1);
	}
}

int main(void)
{
	int fd = open("/dev/accel/accel0", O_RDWR);
	check(fd >= 0, "/dev/accel/accel0");

	/* One page, which the device and this process both map. */
	struct drm_accelemu_vm_create vm = { 0 };
	struct drm_accelemu_bo_create bo = { .size = 4096 };
	CALL(ACCELEMU_VM_CREATE, vm);
	CALL(ACCELEMU_BO_CREATE, bo);
	struct drm_accelemu_vm_bind_op map = { .bo_handle = bo.handle, .va = VA, .size = bo.size };
	struct drm_accelemu_vm_bind bind = { .vm_id = vm.id, .ops = ONE(map) };
	struct drm_accelemu_bo_mmap_offset at = { .handle = bo.handle };
	CALL(ACCELEMU_VM_BIND, bind);
	CALL(ACCELEMU_BO_MMAP_OFFSET, at);
	int prot = PROT_READ | PROT_WRITE;
	struct memory *memory = mmap(NULL, bo.size, prot, MAP_SHARED, fd, at.offset);
	check(memory != MAP_FAILED, "mmap");

	/* One packet, which stores to the word after it. */
	uint32_t size = sizeof(memory->header) + sizeof(memory->store);
	memory->header = (struct accelemu_cmd_header){ .opcode = ACCELEMU_OP_STORE, .words = 3 };
	memory->store = (struct accelemu_cmd_store){ .address = VA + size, .value = 42, .size = 4 };

	struct drm_accelemu_queue_create queue = { 0 };
	struct drm_accelemu_group_create group = { .queues = ONE(queue), .vm_id = vm.id };
	struct drm_syncobj_create done = { 0 };
	CALL(ACCELEMU_GROUP_CREATE, group);
	CALL(SYNCOBJ_CREATE, done);
	struct drm_accelemu_sync_op sync = { DRM_ACCELEMU_SYNC_OP_SIGNAL, done.handle, 0 };
	struct drm_accelemu_queue_submit job = {
		.stream_addr = VA, .stream_size = size, .syncs = ONE(sync),
	};
	struct drm_accelemu_group_submit submit = {
		.group_handle = group.group_handle, .queue_submits = ONE(job),
	};
	struct drm_syncobj_wait wait = {
		.handles = (uintptr_t)&done.handle, .count_handles = 1, .timeout_nsec = INT64_MAX,
	};
	CALL(ACCELEMU_GROUP_SUBMIT, submit);
	CALL(SYNCOBJ_WAIT, wait);
	printf("the device stored %u\n", memory->result);
	return memory->result != 42;
}
