/* /proc/PID/fd and /proc/PID/fdinfo, where monitors look for the clients of a device. */
#include "preload.h"

/* The id that the file would have if it were emulated, or 0 unless this is /proc/.../KIND/FD. */
static uint64_t id_of_entry(int folder, const char *path, const char *kind)
{
	char full[TEXT_MAX] = "", link[TEXT_MAX + 16], *name, *parent;
	struct stat status;
	size_t size = path && settings() ? strnlen(path, TEXT_MAX) : 0;
	long used = 0;

	if (!size || path[size - 1] < '0' || path[size - 1] > '9')
		return 0;
	if (*path != '/') {
		snprintf(link, sizeof(link),
			 folder == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/%d", folder);
		if ((used = syscall(SYS_readlinkat, AT_FDCWD, link, full, sizeof(full) - 1)) < 0)
			return 0;
		full[used++] = '/';
	}
	if (used + size >= sizeof(full) || strncmp(strcat(full, path), "/proc/", 6))
		return 0;
	*(name = strrchr(full, '/')) = '\0';
	if (!(parent = strrchr(full, '/')) || strcmp(parent + 1, kind))
		return 0;
	*parent = '\0';
	snprintf(link, sizeof(link), "%s/fd/%.10s", full, name + 1);
	if (syscall(SYS_newfstatat, AT_FDCWD, link, &status, 0) < 0 || !S_ISSOCK(status.st_mode))
		return 0;
	return status.st_ino;
}

bool name_of_link(int folder, const char *path, struct reply *reply)
{
	int error = errno;
	struct call call = CALL(OP_NAME, id_of_entry(folder, path, "fd"));
	bool found = call.request.arg[0] && !in_vfork_child() && forward(&call) == 0;

	*reply = call.reply;
	errno = error;
	return found;
}

/* Close-on-exec and O_NONBLOCK are the real kernel's to know. */
static int real_flags(int folder, const char *path)
{
	char text[TEXT_MAX] = "", *flags;
	int fd = syscall(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC);

	syscall(SYS_read, fd, text, sizeof(text) - 1);
	discard(fd);
	flags = strstr(text, "flags:");
	return flags ? strtol(flags + strlen("flags:"), NULL, 8) : 0;
}

int open_fdinfo(int folder, const char *path, int flags)
{
	int error = errno, fd = NOT_OURS;
	uint64_t id = id_of_entry(folder, path, "fdinfo");

	if (id) {
		struct call call = CALL(OP_FDINFO, id, real_flags(folder, path));

		if (forward(&call) == 0) {
			fd = call.fd;
			fcntl(fd, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
		}
	}
	errno = error;
	return fd;
}
