/* stat, under all its names: placeholders and open devices show as character devices. */
#include "preload.h"

#include <sys/sysmacros.h>

/* The file system of our nodes. Linux gives out no anonymous device of this number. */
#define DEVTMPFS makedev(0, 1 << 20)

static void show_as_device(struct stat *status, dev_t device)
{
	status->st_mode = device ? S_IFCHR | 0666 : 0600;	/* Anonymous: it has no type. */
	status->st_rdev = device;
	status->st_size = status->st_blocks = 0;
	if (device) {	/* Programs compare these to match a descriptor to a node. */
		status->st_dev = DEVTMPFS;
		status->st_ino = device;
	}
}

static void disguise(int folder, const char *path, struct stat *status)
{
	struct reply reply;
	struct file file;

	if (is_placeholder(status)) {
		status->st_mode &= ~S_ISVTX;
		if (status->st_mtime)
			show_as_device(status, status->st_mtime);
		status->st_mtim = status->st_ctim;
	} else if (S_ISSOCK(status->st_mode) && path && *path) {
		if (name_of_link(folder, path, &reply))
			show_as_device(status, reply.value);
	} else if (S_ISSOCK(status->st_mode) && identify(folder, &file)) {
		show_as_device(status, file.device);
	}
}

/* Straight to the kernel: before 2.33, glibc has no function of this name to call. */
EXPORT int fstatat(int folder, const char *path, struct stat *status, int flags)
{
	if (syscall(SYS_newfstatat, folder, REDIRECT(path), status, flags) < 0)
		return -1;
	disguise(folder, path, status);
	return 0;
}
ALIAS(fstatat, fstatat64);

EXPORT int fstat(int fd, struct stat *status)
{
	if (syscall(SYS_fstat, fd, status) < 0)
		return -1;
	disguise(fd, NULL, status);
	return 0;
}
ALIAS(fstat, fstat64);

EXPORT int stat(const char *path, struct stat *status)
{
	return fstatat(AT_FDCWD, path, status, 0);
}
ALIAS(stat, stat64);

EXPORT int lstat(const char *path, struct stat *status)
{
	return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
ALIAS(lstat, lstat64);

EXPORT int statx(int folder, const char *path, int flags, unsigned int mask, struct statx *found)
{
	const int shared = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
	struct stat status;

	if (NEXT(statx)(folder, REDIRECT(path), flags, mask, found) < 0)
		return -1;
	if ((S_ISSOCK(found->stx_mode) || found->stx_mode & S_ISVTX) &&
	    fstatat(folder, path ? path : "", &status, flags & shared) == 0) {
		found->stx_mode = status.st_mode;
		found->stx_size = status.st_size;
		found->stx_mtime.tv_sec = status.st_mtime;
		found->stx_ino = status.st_ino;
		found->stx_dev_major = major(status.st_dev);
		found->stx_dev_minor = minor(status.st_dev);
		found->stx_rdev_major = major(status.st_rdev);
		found->stx_rdev_minor = minor(status.st_rdev);
	}
	return 0;
}

/* What programs built against glibc 2.32 or older call. 64-bit ABIs have one version. */

EXPORT int __fxstatat(int version, int folder, const char *path, struct stat *status, int flags)
{
	return fstatat(folder, path, status, flags);
}
ALIAS(__fxstatat, __fxstatat64);

EXPORT int __fxstat(int version, int fd, struct stat *status)
{
	return fstat(fd, status);
}
ALIAS(__fxstat, __fxstat64);

EXPORT int __xstat(int version, const char *path, struct stat *status)
{
	return stat(path, status);
}
ALIAS(__xstat, __xstat64);

EXPORT int __lxstat(int version, const char *path, struct stat *status)
{
	return lstat(path, status);
}
ALIAS(__lxstat, __lxstat64);
