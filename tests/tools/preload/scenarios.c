/* What a real process may count on. `scenarios NAME` runs one, on gpu, vgem and xdna-npu4. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "amdxdna_accel.h"
#include "dma-buf.h"
#include "drm.h"
#include "sw_sync.h"
#include "sync_file.h"

#define MS 1000000ll
#define RW (PROT_READ | PROT_WRITE)
#define EVENT(events) &(struct epoll_event){ events, { .u32 = 77 } }
#define OK(call) assert((call) >= 0)
#define FAILS(call, error) assert((call) == -1 && errno == (error))

static int gpu, timeline;
static char *self;

static int64_t now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000 * MS + t.tv_nsec;
}

static int fence_at(uint32_t value)
{
	struct sw_sync_create_fence_data fence = { .value = value };

	OK(ioctl(timeline, SW_SYNC_IOC_CREATE_FENCE, &fence));
	return fence.fence;
}

static void advance(void)
{
	OK(ioctl(timeline, SW_SYNC_IOC_INC, &(uint32_t){ 1 }));
}

static int status(int fence)
{
	struct sync_file_info info = { 0 };

	OK(ioctl(fence, SYNC_IOC_FILE_INFO, &info));
	return info.status;
}

static uint32_t syncobj(void)
{
	struct drm_syncobj_create create = { 0 };

	OK(ioctl(gpu, DRM_IOCTL_SYNCOBJ_CREATE, &create));
	return create.handle;
}

static void signal_syncobj(uint32_t handle)
{
	struct drm_syncobj_array array = { (uintptr_t)&handle, 1 };

	OK(ioctl(gpu, DRM_IOCTL_SYNCOBJ_SIGNAL, &array));
}

static int wait_until(uint32_t handle, int64_t deadline)
{
	struct drm_syncobj_wait wait = {
		(uintptr_t)&handle, deadline, 1, DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT,
	};

	return ioctl(gpu, DRM_IOCTL_SYNCOBJ_WAIT, &wait);
}

/* The descriptor is all that holds the buffer. */
static int dma_buf(int pages)
{
	struct drm_mode_create_dumb dumb = { .height = pages, .width = 1024, .bpp = 32 };
	int vgem = open("/dev/dri/card1", O_RDWR);

	OK(ioctl(vgem, DRM_IOCTL_MODE_CREATE_DUMB, &dumb));

	struct drm_prime_handle prime = { dumb.handle, DRM_RDWR };

	OK(ioctl(vgem, DRM_IOCTL_PRIME_HANDLE_TO_FD, &prime));
	close(vgem);
	return prime.fd;
}

static void add_fence(int buffer, int flags, uint32_t value)
{
	OK(ioctl(buffer, DMA_BUF_IOCTL_IMPORT_SYNC_FILE,
		 &(struct dma_buf_import_sync_file){ flags, fence_at(value) }));
}

static void succeeds(pid_t child)
{
	int result;

	assert(waitpid(child, &result, 0) == child && result == 0);
}

static uint32_t epolled(int epoll, int timeout)
{
	struct epoll_event event = { 0 };

	OK(epoll_wait(epoll, &event, 1, timeout));
	assert(!event.events || event.data.u32 == 77);
	return event.events;
}

static int watch(int fd)
{
	int epoll = epoll_create1(0);

	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, EVENT(EPOLLIN | EPOLLOUT)));
	return epoll;
}

static void sync_files_epoll(void)
{
	int fence = fence_at(1), epoll = watch(fence);

	assert(epolled(epoll, 0) == 0 && epolled(watch(gpu), 0) == 0);
	if (!fork()) {
		usleep(20000);
		advance();
		_exit(0);
	}
	assert(epolled(epoll, 5000) == EPOLLIN);
	FAILS(read(fence, &(char){ 0 }, 1), EINVAL);
	assert(epolled(epoll, 0) == EPOLLIN);
}

static void dma_bufs_epoll_and_select(void)
{
	int buffer = dma_buf(1), epoll = watch(buffer);
	fd_set in = { 0 }, out = { 0 };

	assert(epolled(epoll, 0) == (EPOLLIN | EPOLLOUT));
	add_fence(buffer, DMA_BUF_SYNC_READ, 2);
	assert(epolled(epoll, 0) == EPOLLIN);
	FD_SET(buffer, &in);
	FD_SET(buffer, &out);
	assert(select(buffer + 1, &in, &out, NULL, NULL) == 1 && !FD_ISSET(buffer, &out));
	add_fence(buffer, DMA_BUF_SYNC_WRITE, 3);
	assert(epolled(epoll, 0) == 0);
	advance(), advance(), advance();
	assert(epolled(epoll, 0) == (EPOLLIN | EPOLLOUT));
	OK(epoll_ctl(epoll, EPOLL_CTL_MOD, buffer, EVENT(EPOLLOUT)));
	assert(epolled(epoll, 0) == EPOLLOUT);
	OK(epoll_ctl(epoll, EPOLL_CTL_DEL, buffer, NULL));
	assert(epolled(epoll, 0) == 0);
	epoll = watch(buffer);
	close(buffer);
	assert(epolled(epoll, 0) == 0);
}

static void eventfds_are_signalled(void)
{
	struct drm_syncobj_eventfd request = { syncobj(), .fd = eventfd(0, EFD_NONBLOCK) };
	eventfd_t count;

	OK(ioctl(gpu, DRM_IOCTL_SYNCOBJ_EVENTFD, &request));
	FAILS(eventfd_read(request.fd, &count), EAGAIN);
	signal_syncobj(request.handle);
	assert(eventfd_read(request.fd, &count) == 0 && count == 1);
	OK(eventfd_write(request.fd, UINT64_MAX - 1));	/* A full one must block nobody. */
	OK(fcntl(request.fd, F_SETFL, 0));
	OK(ioctl(gpu, DRM_IOCTL_SYNCOBJ_EVENTFD, &request));
}

static void descriptors_pass_and_survive_exec(void)
{
	struct { struct cmsghdr header; int fd; } control = {
		{ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS },
	};
	struct msghdr message = {
		.msg_iov = &(struct iovec){ &(char){ 0 }, 1 }, .msg_iovlen = 1,
		.msg_control = &control, .msg_controllen = sizeof(control),
	};
	int pair[2];
	pid_t child;

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	if (!(child = fork())) {
		OK(recvmsg(pair[1], &message, 0));
		assert(dup2(control.fd, 100) == 100 && dup2(timeline, 101) == 101);
		OK(execl(self, self, "after_exec", NULL));
	}
	int fence = fence_at(1);
	int *words = mmap(NULL, 4096, RW, MAP_SHARED, control.fd = dma_buf(1), 0);

	words[0] = 41;
	OK(sendmsg(pair[0], &message, 0));
	close(control.fd);
	succeeds(child);
	assert(words[1] == 42 && status(fence) == 1);
}

static void after_exec(void)
{
	int *words = mmap(NULL, 4096, RW, MAP_SHARED, 100, 0);

	words[1] = words[0] + 1;
	timeline = 101;
	advance();
}

static void mappings_keep_buffers_alive(void)
{
	int buffer = dma_buf(3), go[2];
	char *bytes = mmap(NULL, 3 * 4096, RW, MAP_SHARED | MAP_LOCKED, buffer, 0);
	pid_t child;

	close(buffer);
	bytes[0] = bytes[8192] = 7;
	OK(munmap(bytes + 4096, 4096));
	OK(pipe(go));
	if (!(child = fork()))
		_exit(read(go[0], go, 1) != 1 || bytes[0] != 7 || bytes[8192] != 7);
	OK(munmap(bytes, 3 * 4096));
	OK(write(go[1], "", 1));
	succeeds(child);
}

static void locking_needs_no_allowance(void)
{
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	assert(mmap(NULL, 4096, RW, MAP_SHARED | MAP_LOCKED, dma_buf(1), 0) != MAP_FAILED);
}

static void *waiter(void *handle)
{
	return (void *)(intptr_t)(wait_until((uintptr_t)handle, INT64_MAX) < 0 ? errno : 0);
}

static void handler(int number)
{
}

static void signals_interrupt_one_thread(void)
{
	void *handle = (void *)(uintptr_t)syncobj(), *result;
	pthread_t interrupted, restarted;

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handler }, NULL);
	sigaction(SIGUSR2, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_RESTART },
		  NULL);
	pthread_create(&interrupted, NULL, waiter, handle);
	pthread_create(&restarted, NULL, waiter, handle);
	do {
		usleep(30000);
		pthread_kill(restarted, SIGUSR2);
		pthread_kill(interrupted, SIGUSR1);
	} while (pthread_tryjoin_np(interrupted, &result));
	assert(result == (void *)EINTR && pthread_tryjoin_np(restarted, &result) == EBUSY);
	signal_syncobj((uintptr_t)handle);
	assert(pthread_join(restarted, &result) == 0 && !result);
}

static void times_are_clock_monotonic(void)
{
	struct sync_fence_info part;
	struct sync_file_info info = { .num_fences = 1, .sync_fence_info = (uintptr_t)&part };
	int64_t deadline = now() + 60 * MS;
	int fence = fence_at(1);

	FAILS(wait_until(syncobj(), deadline), ETIME);
	assert(now() >= deadline && now() < deadline + 2000 * MS);
	FAILS(wait_until(syncobj(), 1), ETIME);
	advance();
	OK(ioctl(fence, SYNC_IOC_FILE_INFO, &info));
	assert((int64_t)part.timestamp_ns >= deadline && (int64_t)part.timestamp_ns <= now() + MS);
}

static void bad_pointers_are_efault(void)
{
	char *pages = mmap(NULL, 3 * 4096, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *read_only = pages + 4096, *none = pages + 8192;
	char *bad[] = { (char *)8, (char *)-4096, read_only, read_only - 1, none };

	mprotect(read_only, 4096, PROT_READ);
	mprotect(none, 4096, PROT_NONE);
	for (int i = 0; i < 5; i++) {
		struct drm_version version = { .name_len = 4, .name = (uintptr_t)bad[i] };

		FAILS(ioctl(gpu, DRM_IOCTL_SYNCOBJ_CREATE, bad[i]), EFAULT);
		FAILS(ioctl(gpu, DRM_IOCTL_VERSION, &version), EFAULT);
	}
	assert(!read_only[0]);
	OK(ioctl(timeline, SW_SYNC_IOC_INC, read_only));
	FAILS(ioctl(timeline, SW_SYNC_IOC_INC, none), EFAULT);
}

static void a_kill_closes_files(void)
{
	int fence = fence_at(1);
	pid_t child = fork();

	if (!child)
		wait_until(syncobj(), INT64_MAX);
	close(timeline);
	usleep(30000);
	assert(status(fence) == 0);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	assert(poll(&(struct pollfd){ fence, POLLIN }, 1, 5000) == 1 && status(fence) == -ENOENT);
}

static void descriptors_are_numbered_and_limited(void)
{
	struct sw_sync_create_fence_data fence = { .value = 1 };
	int lowest = dup(0);

	close(lowest);
	assert(fence_at(1) == lowest && fcntl(lowest, F_GETFD) == FD_CLOEXEC);
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ lowest + 1, lowest + 1 }));
	FAILS(ioctl(timeline, SW_SYNC_IOC_CREATE_FENCE, &fence), EMFILE);
	FAILS(open("/dev/sw_sync", O_RDWR), EMFILE);
	advance();
	assert(status(lowest) == 1);
}

static void closing_every_other_descriptor_is_harmless(void)
{
	uint32_t handle = syncobj();

	closefrom(timeline + 1);
	signal_syncobj(handle);
	OK(wait_until(handle, 0));
}

static void nodes_and_proc(void)
{
	char path[64], text[512] = "";
	struct stat by_path, by_fd;
	glob_t found;

	assert(stat("//dev/./dri/renderD128", &by_path) == 0 && fstat(gpu, &by_fd) == 0);
	assert(S_ISCHR(by_path.st_mode) && by_path.st_rdev == makedev(226, 128));
	assert(S_ISCHR(by_fd.st_mode) && by_fd.st_rdev == by_path.st_rdev);
	assert(glob("/dev/dri/card*", 0, NULL, &found) == 0 && found.gl_pathc == 2);
	assert(!strncmp(realpath("/sys/dev/char/226:128/device", NULL), "/sys/devices/", 13));
	FAILS(open("/sys/dev/char/226:128/dev", O_WRONLY | O_TRUNC), EACCES);
	FAILS(open("/dev/dri/card9", O_RDWR), ENOENT);
	OK(ioctl(openat(open("/dev/dri", O_DIRECTORY), "card0", O_RDWR), DRM_IOCTL_VERSION,
		 &(struct drm_version){ 0 }));
	sprintf(path, "/proc/%d/fd/%d", getpid(), gpu);
	assert(readlink(path, text, sizeof(text)) > 0 && !strcmp(text, "/dev/dri/renderD128"));
	sprintf(path, "%d", gpu);
	OK(read(openat(open("/proc/self/fdinfo", O_DIRECTORY), path, O_RDONLY), text, 511));
	assert(strstr(text, "drm-driver:\taccelemu\n"));
}

static void pinned_pages_are_shared_only_while_pinned(void)
{
	int npu = open("/dev/accel/accel0", O_RDWR);
	char *own = aligned_alloc(4096, 8192), *seen;
	struct { int32_t fd; uint32_t count; uint64_t address, size; } table = {
		-1, 1, (uintptr_t)own, 8192,
	};
	struct amdxdna_drm_create_bo bo = { .vaddr = (uintptr_t)&table, .type = AMDXDNA_BO_SHARE };
	pid_t child;

	own[0] = 1;
	OK(ioctl(npu, DRM_IOCTL_AMDXDNA_CREATE_BO, &bo));

	struct amdxdna_drm_get_bo_info info = { .handle = bo.handle };

	OK(ioctl(npu, DRM_IOCTL_AMDXDNA_GET_BO_INFO, &info));
	seen = mmap(NULL, 8192, RW, MAP_SHARED, npu, info.map_offset);
	seen[4096] = 2;
	if (!(child = fork()))
		_exit(own[0]++ != 1);
	succeeds(child);
	assert(seen[0] == 1 && own[4096] == 2);
	munmap(seen, 8192);
	OK(ioctl(npu, DRM_IOCTL_GEM_CLOSE, &(struct drm_gem_close){ bo.handle }));
	assert(own[0] == 1 && own[4096] == 2);
	assert(madvise(own, 4096, MADV_DONTNEED) == 0 && own[0] == 0);	/* So it is private. */
}

/* The test kills the server once this has said that it is about to block. */
static void until_the_server_dies(void)
{
	int fence = fence_at(1), buffer = dma_buf(1), epoll;
	uint32_t handle = syncobj();

	add_fence(buffer, DMA_BUF_SYNC_WRITE, 1);
	epoll = watch(buffer);
	puts("blocking");
	fflush(stdout);
	FAILS(wait_until(handle, INT64_MAX), ENODEV);
	assert(poll(&(struct pollfd){ fence, POLLIN }, 1, -1) == 1);
	assert(epolled(epoll, -1) & EPOLLHUP);
	FAILS(wait_until(handle, INT64_MAX), ENODEV);
	assert(mmap(NULL, 4096, RW, MAP_SHARED, buffer, 0) == MAP_FAILED && errno == ENODEV);
	OK(close(gpu));
	puts("ENODEV");
}

int main(int argc, char **argv)
{
	self = argv[0];
	OK(gpu = open("/dev/dri/renderD128", O_RDWR));
	OK(timeline = open("/dev/sw_sync", O_RDWR));
#define SCENARIO(name) if (!strcmp(argv[1], #name)) return name(), 0
#define PART SCENARIO
	SCENARIO(sync_files_epoll);
	SCENARIO(dma_bufs_epoll_and_select);
	SCENARIO(eventfds_are_signalled);
	SCENARIO(descriptors_pass_and_survive_exec);
	SCENARIO(mappings_keep_buffers_alive);
	SCENARIO(locking_needs_no_allowance);
	SCENARIO(signals_interrupt_one_thread);
	SCENARIO(times_are_clock_monotonic);
	SCENARIO(bad_pointers_are_efault);
	SCENARIO(a_kill_closes_files);
	SCENARIO(descriptors_are_numbered_and_limited);
	SCENARIO(closing_every_other_descriptor_is_harmless);
	SCENARIO(nodes_and_proc);
	SCENARIO(pinned_pages_are_shared_only_while_pinned);
	PART(after_exec);
	PART(until_the_server_dies);
	return 2;
}
