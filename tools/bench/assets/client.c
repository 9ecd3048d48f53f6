/*
 * The real process of the `exec` benchmarks.
 *
 *     client time SOCKET   print the seconds of one echo on SOCKET, and of one trivial ioctl
 *     client churn SEED    make, share and wait for buffers and fences until it is killed
 */
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "accelemu_cmd.h"
#include "accelemu_drm.h"

#define CALL(name, arg) check(ioctl(device, DRM_IOCTL_##name, &(arg)) == 0, #name)
#define ONE(item) { .stride = sizeof(item), .count = 1, .array = (uintptr_t)&(item) }

enum { BATCHES = 40, BATCH = 250, SIZE = 1 << 18, VA = 1 << 20 };

static int device, echo;

static void check(int worked, const char *what)
{
	if (!worked) {
		perror(what);
		exit(1);
	}
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void round_trip(void)
{
	char message[56] = "";

	check(write(echo, message, sizeof(message)) > 0 && read(echo, message, sizeof(message)) > 0,
	      "echo");
}

static void trivial_ioctl(void)
{
	struct drm_get_cap cap = { .capability = DRM_CAP_SYNCOBJ };

	CALL(GET_CAP, cap);
}

static int compare(const void *a, const void *b)
{
	return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

/* The median, which a call that lost its core to another program does not move. */
static double time_batch(void (*call)(void))
{
	double times[BATCH];

	for (int i = 0; i < BATCH; i++) {
		double start = now();

		call();
		times[i] = now() - start;
	}
	qsort(times, BATCH, sizeof(*times), compare);
	return times[BATCH / 2];
}

/* Batches of the two take turns, so that both meet the same noise. */
static void time_both(void)
{
	void (*calls[])(void) = { round_trip, trivial_ioctl };
	double best[] = { 1e9, 1e9 };

	for (int batch = 0; batch < 2 * BATCHES; batch++) {
		double each = time_batch(calls[batch % 2]);

		best[batch % 2] = each < best[batch % 2] ? each : best[batch % 2];
	}
	printf("%.9f %.9f\n", best[0], best[1]);
}

static void run_job(uint32_t vm, uint32_t group, uint64_t va)
{
	struct drm_accelemu_bo_create bo = { .size = SIZE };
	struct drm_syncobj_create done = { 0 };

	CALL(ACCELEMU_BO_CREATE, bo);
	CALL(SYNCOBJ_CREATE, done);

	struct drm_accelemu_vm_bind_op map = { .bo_handle = bo.handle, .va = va, .size = SIZE };
	struct drm_accelemu_vm_bind bind = { .vm_id = vm, .ops = ONE(map) };
	struct drm_prime_handle shared = { .handle = bo.handle, .flags = DRM_RDWR };
	struct { struct accelemu_cmd_header header; struct accelemu_cmd_delay delay; } *code;

	CALL(ACCELEMU_VM_BIND, bind);
	CALL(PRIME_HANDLE_TO_FD, shared);
	code = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, shared.fd, 0);
	check(code != MAP_FAILED, "mmap");
	memset(code, 1, SIZE);
	code->header = (struct accelemu_cmd_header){ .opcode = ACCELEMU_OP_DELAY, .words = 1 };
	code->delay.picoseconds = rand() % 2000 * 1000000ll;

	struct drm_accelemu_sync_op sync = { DRM_ACCELEMU_SYNC_OP_SIGNAL, done.handle, 0 };
	struct drm_accelemu_queue_submit job = {
		.stream_addr = va, .stream_size = sizeof(*code), .syncs = ONE(sync),
	};
	struct drm_accelemu_group_submit submit = { group, .queue_submits = ONE(job) };
	struct drm_syncobj_eventfd event = { done.handle, .point = 1, .fd = eventfd(0, 0) };
	struct drm_syncobj_handle fence = {
		.handle = done.handle, .flags = DRM_SYNCOBJ_HANDLE_TO_FD_FLAGS_EXPORT_SYNC_FILE,
	};
	struct drm_syncobj_wait wait = {
		.handles = (uintptr_t)&done.handle, .count_handles = 1, .timeout_nsec = INT64_MAX,
	};

	CALL(ACCELEMU_GROUP_SUBMIT, submit);
	CALL(SYNCOBJ_EVENTFD, event);
	CALL(SYNCOBJ_HANDLE_TO_FD, fence);
	poll((struct pollfd[]){ { shared.fd, POLLIN, 0 }, { fence.fd, POLLIN, 0 } }, 2, -1);
	CALL(SYNCOBJ_WAIT, wait);
}

/* It gives nothing back, and in the end blocks for ever. */
static void churn(void)
{
	struct drm_accelemu_vm_create vm = { 0 };
	struct drm_accelemu_queue_create queue = { 0 };
	struct drm_syncobj_create never = { 0 };

	CALL(ACCELEMU_VM_CREATE, vm);
	CALL(SYNCOBJ_CREATE, never);

	struct drm_accelemu_group_create group = { .queues = ONE(queue), .vm_id = vm.id };
	struct drm_syncobj_wait wait = {
		.handles = (uintptr_t)&never.handle, .count_handles = 1, .timeout_nsec = INT64_MAX,
		.flags = DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT,
	};

	CALL(ACCELEMU_GROUP_CREATE, group);
	for (int left = 1 + rand() % 16; left; left--)
		run_job(vm.id, group.group_handle, (uint64_t)VA * left);
	CALL(SYNCOBJ_WAIT, wait);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	device = open("/dev/dri/renderD128", O_RDWR);
	check(device >= 0, "open");
	if (!strcmp(argv[1], "time")) {
		echo = atoi(argv[2]);
		time_both();
	} else {
		srand(atoi(argv[2]));
		churn();
	}
	return 0;
}
