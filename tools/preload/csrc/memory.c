/*
 * Mappings. A buffer is a range of a memfd that the server has mapped too. The server is told each
 * address, because a device may be given it, and each unmapping, which may free the buffer.
 */
#include "preload.h"

#include <pthread.h>
#include <sys/mman.h>

enum { MAX_MAPPINGS = 65530, READ_WRITE = PROT_READ | PROT_WRITE };

/* Where buffers are mapped, so that no other munmap costs a call to the server. */
static struct range {
	uintptr_t start, end;
	bool pinned;	/* the program's own memory, shared only while a device uses it */
} ranges[MAX_MAPPINGS];

static _Atomic int range_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Not by way of dlsym, which may allocate: an allocator may be what called. */
static void *real_mmap(void *address, size_t length, int prot, int flags, int fd, off_t offset)
{
	return (void *)syscall(SYS_mmap, address, length, prot, flags, fd, offset);
}

static struct range range_of(void *address, size_t length)
{
	uintptr_t start = (uintptr_t)address, page = getpagesize();

	return (struct range){ start, start + (length + page - 1) / page * page, false };
}

static void add(struct range range)
{
	if (range.start < range.end && range_count < MAX_MAPPINGS)
		ranges[range_count++] = range;
}

/* Whether a buffer is mapped in the range. With `cut`, it no longer is. */
static bool overlaps(struct range range, bool cut)
{
	bool found = false;

	if (!range_count || range.start >= range.end || range.start % getpagesize())
		return false;
	pthread_mutex_lock(&lock);
	for (int i = range_count - 1; i >= 0; i--) {
		struct range old = ranges[i];

		if (old.start >= range.end || range.start >= old.end)
			continue;
		found = true;
		if (cut) {
			ranges[i] = ranges[--range_count];
			add((struct range){ old.start, range.start, old.pinned });
			add((struct range){ range.end, old.end, old.pinned });
		}
	}
	pthread_mutex_unlock(&lock);
	return found;
}

static void remember(struct range range)
{
	overlaps(range, true);
	pthread_mutex_lock(&lock);
	add(range);
	pthread_mutex_unlock(&lock);
}

static void forget(struct range range)
{
	struct call call = CALL(OP_MUNMAP, range.start, range.end - range.start);
	int error = errno;

	if (overlaps(range, true))
		forward(&call);
	errno = error;
}

/* MAP_LOCKED is dropped: nothing needs pinning, and it would pass a user's RLIMIT_MEMLOCK. */
static int map_file(const struct file *file, void *address, size_t length, int prot, int flags,
		    off_t offset)
{
	struct call call = CALL(OP_MMAP, file->id, (uintptr_t)address, length, prot,
				(flags & MAP_TYPE) | MAP_FIXED, offset);
	struct range range = range_of(address, length);
	void *mapped;

	if (forward(&call) < 0)
		return -1;
	remember(range);
	mapped = real_mmap(address, length, prot, MAP_SHARED | MAP_FIXED, call.fd,
			   call.reply.value);
	discard(call.fd);
	if (mapped != MAP_FAILED)
		return 0;
	forget(range);
	return -1;
}

EXPORT void *mmap(void *address, size_t length, int prot, int flags, int fd, off_t offset)
{
	const int reserving = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	struct file file;

	if (flags & MAP_ANONYMOUS || !identify(fd, &file)) {
		address = real_mmap(address, length, prot, flags, fd, offset);
		if (flags & MAP_FIXED && address != MAP_FAILED)
			forget(range_of(address, length));
		return address;
	}
	if (flags & MAP_FIXED)
		return map_file(&file, address, length, prot, flags, offset) ? MAP_FAILED : address;
	address = real_mmap(address, length, PROT_NONE, reserving | (flags & MAP_FIXED_NOREPLACE),
			    -1, 0);
	if (address == MAP_FAILED || map_file(&file, address, length, prot, flags, offset) == 0)
		return address;
	syscall(SYS_munmap, address, length);
	return MAP_FAILED;
}
ALIAS(mmap, mmap64);

/* The server first, while no other thread can be given the address. */
EXPORT int munmap(void *address, size_t length)
{
	forget(range_of(address, length));
	return syscall(SYS_munmap, address, length);
}

/* Growing a mapping would reach into the next buffer of the memfd. */
EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);
	void *target = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
	va_end(rest);
	if (overlaps(range_of(address, length), false)) {
		errno = EFAULT;
		return MAP_FAILED;
	}
	address = (void *)syscall(SYS_mremap, address, length, new_length, flags, target);
	if (target && address != MAP_FAILED)
		forget(range_of(address, new_length));
	return address;
}

static int make_private(struct range range)
{
	size_t size = range.end - range.start;
	void *copy = real_mmap(NULL, size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (copy == MAP_FAILED)
		return -1;
	memcpy(copy, (void *)range.start, size);
	if (syscall(SYS_mremap, copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, range.start) == -1)
		return -1;
	return 0;
}

int change_sharing(const struct call *question)
{
	struct range range = { question->reply.range[0], question->reply.range[1], true };
	void *mapped;

	if (question->reply.kind == ASK_UNSHARE) {
		overlaps(range, true);
		return make_private(range) < 0 ? errno : 0;
	}
	mapped = real_mmap((void *)range.start, range.end - range.start, READ_WRITE,
			   MAP_SHARED | MAP_FIXED, question->fd, question->reply.value);
	discard(question->fd);
	if (mapped == MAP_FAILED)
		return errno;
	remember(range);
	return 0;
}

static void prepare(void)
{
	pthread_mutex_lock(&lock);
	before_fork(range_count > 0);
}

static void resume_parent(void)
{
	after_fork_in_parent();
	pthread_mutex_unlock(&lock);
}

static void resume_child(void)
{
	for (int i = range_count - 1; i >= 0; i--) {
		struct range range = ranges[i];

		if (!range.pinned)
			continue;
		ranges[i] = ranges[--range_count];
		if (syscall(SYS_msync, range.start, range.end - range.start, MS_ASYNC) == 0)
			make_private(range);	/* It is still mapped. */
	}
	after_fork_in_child();
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void follow_forks(void)
{
	pthread_atfork(prepare, resume_parent, resume_child);
}
