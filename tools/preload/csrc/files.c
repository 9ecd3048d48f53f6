/* Calls on an open descriptor. */
#include "preload.h"

#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

ssize_t __read_chk(int fd, void *buffer, size_t count, size_t room);

/* The socket's abstract name is the machine's label, then the fields in hex, each after a slash. */
bool identify(int fd, struct file *file)
{
	struct sockaddr_un address = { 0 };
	socklen_t size = sizeof(address) - 1;
	const struct settings *ours = settings();
	char *at = address.sun_path + 1;
	int error = errno;
	bool is_socket = ours && syscall(SYS_getsockname, fd, &address, &size) == 0;

	errno = error;
	if (!is_socket || address.sun_family != AF_UNIX || address.sun_path[0] ||
	    strncmp(at, ours->label, strlen(ours->label)))
		return false;
	at += strlen(ours->label);
	file->id = strtoull(at + 1, &at, 16);
	file->device = strtoull(at + 1, &at, 16);
	file->events = strtoull(at + 1, &at, 16);
	file->leveled = strtoull(at + 1, &at, 16);
	return true;
}

/*
 * How much of an argument that the call will overwrite is writable. Copying it onto itself finds
 * that out cheaply, and saves the server a search of our mappings.
 */
static size_t writable_bytes(unsigned int request, void *argument)
{
	struct iovec range = { argument, _IOC_SIZE(request) };
	int error = errno;
	ssize_t copied = 0;

	if (_IOC_DIR(request) & _IOC_READ)
		copied = process_vm_writev(getpid(), &range, 1, &range, 1, 0);
	errno = error;
	return copied < 0 ? 0 : copied;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	unsigned int number = request;
	struct file file;
	va_list rest;

	va_start(rest, request);
	void *argument = va_arg(rest, void *);
	va_end(rest);
	if (number == FIOCLEX || number == FIONCLEX || number == FIONBIO || !identify(fd, &file))
		return NEXT(ioctl)(fd, request, argument);

	struct call call = CALL(OP_IOCTL, file.id, fd, number, (uintptr_t)argument,
				writable_bytes(number, argument));

	return forward(&call);
}

EXPORT off_t lseek(int fd, off_t offset, int whence)
{
	struct file file;

	if (!identify(fd, &file))
		return NEXT(lseek)(fd, offset, whence);

	struct call call = CALL(OP_LSEEK, file.id, offset, whence);

	return forward(&call) < 0 ? -1 : (off_t)call.reply.value;
}
ALIAS(lseek, lseek64);

/* A device has events to read, though none ever comes. Its socket ends only with the server. */
EXPORT ssize_t read(int fd, void *buffer, size_t count)
{
	struct file file;
	ssize_t got;

	if (!identify(fd, &file))
		return NEXT(read)(fd, buffer, count);
	if (!file.device)
		return fail(EINVAL);
	got = NEXT(read)(fd, buffer, count);
	return got || !count ? got : fail(ENODEV);
}

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t count, size_t room)
{
	return count > room ? NEXT(__read_chk)(fd, buffer, count, room) : read(fd, buffer, count);
}

EXPORT ssize_t write(int fd, const void *buffer, size_t count)
{
	struct file file;

	return identify(fd, &file) ? fail(EINVAL) : NEXT(write)(fd, buffer, count);
}

/* The server sees the last close by itself. This waits until the driver has dealt with it. */
static int after_closing(const struct file *file, int result)
{
	struct call call = CALL(OP_CLOSE, file->id);
	int error = errno;

	if (result >= 0 && !in_vfork_child())
		forward(&call);
	errno = error;
	return result;
}

EXPORT int close(int fd)
{
	struct file file;

	if (identify(fd, &file))
		return after_closing(&file, NEXT(close)(fd));
	return is_connection(fd) ? fail(EBADF) : NEXT(close)(fd);
}

EXPORT int dup2(int fd, int replaced)
{
	struct file file;

	if (identify(replaced, &file))
		return after_closing(&file, NEXT(dup2)(fd, replaced));
	return NEXT(dup2)(fd, replaced);
}

EXPORT int dup3(int fd, int replaced, int flags)
{
	struct file file;

	if (identify(replaced, &file))
		return after_closing(&file, NEXT(dup3)(fd, replaced, flags));
	return NEXT(dup3)(fd, replaced, flags);
}
