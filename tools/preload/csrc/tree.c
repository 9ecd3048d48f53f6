/*
 * The machine's /dev and /sys. The server writes them out as a real folder, and a path that is the
 * machine's is sent there, so the kernel does the walking of links and the listing.
 */
#include "preload.h"

#include <ctype.h>
#include <dirent.h>
#include <glob.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room);
ssize_t __readlinkat_chk(int folder, const char *path, char *target, size_t size, size_t room);
char *__realpath_chk(const char *path, char *resolved, size_t room);

const char *redirect(const char *path, char buffer[PATH_MAX])
{
	const struct settings *ours = settings();
	char walked[TEXT_MAX] = " ";	/* Between spaces, as in the list. */
	size_t used = 1;

	if (!ours || !path || *path != '/' || !(strstr(path, "/dev") || strstr(path, "/sys")))
		return path;
	for (const char *rest = path; *(rest += strspn(rest, "/"));) {
		const char *name = rest;
		size_t size = strcspn(name, "/");

		rest += size;
		if (used + size + 3 > sizeof(walked) || memchr(name, ' ', size))
			break;
		if (size <= 2 && !strncmp(name, "..", size)) {
			while (size == 2 && used > 1 && walked[--used] != '/')
				;
			continue;
		}
		walked[used++] = '/';
		memcpy(walked + used, name, size);
		used += size;
		strcpy(walked + used, " ");
		if (strstr(ours->paths, walked)) {
			walked[used] = '\0';
			size = snprintf(buffer, PATH_MAX, "%s%s%s", ours->root, walked + 1, rest);
			return size < PATH_MAX ? buffer : path;
		}
	}
	return path;
}

char *strip_root(char *path)
{
	const struct settings *ours = settings();
	size_t size = ours ? strlen(ours->root) : 0;

	if (ours && path && !strncmp(path, ours->root, size) && path[size] == '/')
		memmove(path, path + size, strlen(path + size) + 1);
	return path;
}

/*
 * A placeholder stands for what only the server can open: a device node, or text that changes. It
 * is a sticky file of 1970 that holds its own path, and its time is its device number, or 0.
 */
bool is_placeholder(const struct stat *status)
{
	return S_ISREG(status->st_mode) && status->st_mode & S_ISVTX && status->st_mtime >= 0 &&
	       status->st_mtime < 1 << 24 && status->st_size < TEXT_MAX && settings();
}

EXPORT ssize_t readlinkat(int folder, const char *path, char *target, size_t size)
{
	struct reply reply;

	if (!size || !name_of_link(folder, path, &reply))
		return NEXT(readlinkat)(folder, REDIRECT(path), target, size);
	size = strnlen(reply.text, size);
	memcpy(target, reply.text, size);
	return size;
}

EXPORT ssize_t readlink(const char *path, char *target, size_t size)
{
	return readlinkat(AT_FDCWD, path, target, size);
}

EXPORT ssize_t __readlinkat_chk(int folder, const char *path, char *target, size_t size,
				size_t room)
{
	if (size > room)
		return NEXT(__readlinkat_chk)(folder, path, target, size, room);
	return readlinkat(folder, path, target, size);
}

EXPORT ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room)
{
	return __readlinkat_chk(AT_FDCWD, path, target, size, room);
}

/* dlsym may find realpath's oldest version, which cannot allocate. This one has no other. */
EXPORT char *canonicalize_file_name(const char *path)
{
	return strip_root(NEXT(canonicalize_file_name)(REDIRECT(path)));
}

EXPORT char *realpath(const char *path, char *resolved)
{
	if (!resolved)
		return canonicalize_file_name(path);
	return strip_root(NEXT(realpath)(REDIRECT(path), resolved));
}

EXPORT char *__realpath_chk(const char *path, char *resolved, size_t room)
{
	return strip_root(NEXT(__realpath_chk)(REDIRECT(path), resolved, room));
}

EXPORT int chdir(const char *path)
{
	return NEXT(chdir)(REDIRECT(path));
}

EXPORT char *getcwd(char *buffer, size_t size)
{
	return strip_root(NEXT(getcwd)(buffer, size));
}

EXPORT int access(const char *path, int mode)
{
	return NEXT(access)(REDIRECT(path), mode);
}

EXPORT int faccessat(int folder, const char *path, int mode, int flags)
{
	return NEXT(faccessat)(folder, REDIRECT(path), mode, flags);
}

EXPORT int euidaccess(const char *path, int mode)
{
	return NEXT(euidaccess)(REDIRECT(path), mode);
}
ALIAS(euidaccess, eaccess);

EXPORT int statfs(const char *path, struct statfs *status)
{
	return NEXT(statfs)(REDIRECT(path), status);
}
ALIAS(statfs, statfs64);

EXPORT ssize_t getxattr(const char *path, const char *name, void *value, size_t size)
{
	return NEXT(getxattr)(REDIRECT(path), name, value, size);
}

EXPORT ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size)
{
	return NEXT(lgetxattr)(REDIRECT(path), name, value, size);
}

EXPORT ssize_t listxattr(const char *path, char *names, size_t size)
{
	return NEXT(listxattr)(REDIRECT(path), names, size);
}

EXPORT ssize_t llistxattr(const char *path, char *names, size_t size)
{
	return NEXT(llistxattr)(REDIRECT(path), names, size);
}

EXPORT DIR *opendir(const char *path)
{
	return NEXT(opendir)(REDIRECT(path));
}

/* A node's name ends in its number, which spares nearly every other entry the stat. */
EXPORT struct dirent *readdir(DIR *folder)
{
	struct dirent *entry = NEXT(readdir)(folder);
	struct stat status;
	int error = errno;

	if (entry && entry->d_type == DT_REG && isdigit((uint8_t)strchr(entry->d_name, 0)[-1]) &&
	    fstatat(dirfd(folder), entry->d_name, &status, 0) == 0)
		entry->d_type = IFTODT(status.st_mode);
	errno = error;
	return entry;
}
ALIAS(readdir, readdir64);

EXPORT int scandir(const char *path, struct dirent ***entries, int (*keep)(const struct dirent *),
		   int (*compare)(const struct dirent **, const struct dirent **))
{
	return NEXT(scandir)(REDIRECT(path), entries, keep, compare);
}
ALIAS(scandir, scandir64);

/* glob calls libc's own functions directly, unless it is given others. */
EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
	if (pattern && found && !(flags & GLOB_ALTDIRFUNC) &&
	    (!strncmp(pattern, "/dev/", 5) || !strncmp(pattern, "/sys/", 5))) {
		found->gl_opendir = (void *(*)(const char *))opendir;
		found->gl_readdir = (struct dirent *(*)(void *))readdir;
		found->gl_closedir = (void *)closedir;
		found->gl_stat = stat;
		found->gl_lstat = lstat;
		flags |= GLOB_ALTDIRFUNC;
	}
	return NEXT(glob)(pattern, flags, on_error, found);
}
ALIAS(glob, glob64);
