/* open and fopen, under all their names. */
#include "preload.h"

static int open_placeholder(int folder, const char *path, int flags)
{
	char own_path[TEXT_MAX] = "";
	struct call call = CALL(OP_OPEN, flags);
	int fd = syscall(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;
	syscall(SYS_read, fd, own_path, sizeof(own_path) - 1);
	discard(fd);
	call.text = own_path;
	if (forward(&call) < 0)
		return -1;
	if (!(flags & O_CLOEXEC))
		fcntl(call.fd, F_SETFD, 0);
	return call.fd;
}

/* A relative path may lead into the machine's tree too, so it is the file that tells. */
static int open_emulated(int folder, const char *path, int flags)
{
	const int plain = O_PATH | O_DIRECTORY, exclusive = O_CREAT | O_EXCL;
	char buffer[PATH_MAX];
	const char *real = redirect(path, buffer);
	struct stat status;
	int error = errno, fd;

	if (!path || !settings())
		return NOT_OURS;
	if ((fd = open_fdinfo(folder, path, flags)) != NOT_OURS)
		return fd;
	if (real == path && *path == '/')
		return NOT_OURS;
	if (!(flags & plain) && syscall(SYS_newfstatat, folder, real, &status, 0) == 0 &&
	    is_placeholder(&status))
		return (flags & exclusive) == exclusive ? fail(EEXIST) :
							  open_placeholder(folder, real, flags);
	errno = error;
	if (real == path)
		return NOT_OURS;
	if ((flags & O_ACCMODE) == O_RDONLY && !(flags & (O_CREAT | O_TRUNC)))
		return NEXT(openat)(folder, real, flags);
	return flags & O_CREAT || access(real, F_OK) == 0 ? fail(EACCES) : -1;
}

static mode_t mode_of(int flags, va_list rest)
{
	return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

EXPORT int openat(int folder, const char *path, int flags, ...)
{
	int fd = open_emulated(folder, path, flags);
	va_list rest;

	va_start(rest, flags);
	if (fd == NOT_OURS)
		fd = NEXT(openat)(folder, path, flags, mode_of(flags, rest));
	va_end(rest);
	return fd;
}
ALIAS(openat, openat64);

EXPORT int open(const char *path, int flags, ...)
{
	int fd = open_emulated(AT_FDCWD, path, flags);
	va_list rest;

	va_start(rest, flags);
	if (fd == NOT_OURS)
		fd = NEXT(open)(path, flags, mode_of(flags, rest));
	va_end(rest);
	return fd;
}
ALIAS(open, open64);

EXPORT int __openat_2(int folder, const char *path, int flags)
{
	return openat(folder, path, flags, 0);
}
ALIAS(__openat_2, __openat64_2);

EXPORT int __open_2(const char *path, int flags)
{
	return open(path, flags, 0);
}
ALIAS(__open_2, __open64_2);

EXPORT FILE *fopen(const char *path, const char *mode)
{
	int access = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
	int fd = open_emulated(AT_FDCWD, path, access | (strchr(mode, 'e') ? O_CLOEXEC : 0));
	FILE *stream;

	if (fd == NOT_OURS)
		return NEXT(fopen)(path, mode);
	if (fd < 0)
		return NULL;
	if (!(stream = fdopen(fd, mode)))
		discard(fd);
	return stream;
}
ALIAS(fopen, fopen64);
