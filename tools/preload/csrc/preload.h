/*
 * The preload library: libc's calls on emulated files, forwarded to the server.
 *
 * It knows nothing of any driver or ioctl. An emulated file is a real socket whose name says what
 * it is, so the kernel does dup, fork, exec and descriptor passing, and the library keeps no table.
 */
#ifndef ACCELEMU_PRELOAD_H
#define ACCELEMU_PRELOAD_H

#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "protocol.h"

_Static_assert(sizeof(long) == 8, "only 64-bit programs are supported");

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wnonnull-compare"
#pragma GCC diagnostic ignored "-Wmissing-attributes"	/* of aliases */
#endif

#define EXPORT __attribute__((visibility("default")))

/* Export a function under a second name too, such as open64. */
#define ALIAS(name, other) \
	EXPORT extern __typeof__(name) alias_##other __asm__(#other) __attribute__((alias(#name)))

/* The function that ours hides. */
#define NEXT(name) ({ \
	static void *_Atomic next_; \
	if (!next_) \
		next_ = dlsym(RTLD_NEXT, #name); \
	(__typeof__(name) *)next_; \
})

static inline int fail(int error)
{
	errno = error;
	return -1;
}

/* Close one of the library's own descriptors, unseen by any wrapper and by errno. */
static inline void discard(int fd)
{
	int error = errno;

	if (fd >= 0)
		syscall(SYS_close, fd);
	errno = error;
}

/* settings.c: what `accelemu exec` put in the environment. */

struct settings {
	char *socket;	/* the server's */
	char *root;	/* the folder that holds the machine's /dev and /sys */
	char *paths;	/* the parts of those that are the machine's, each between two spaces */
	char *label;	/* how the name of each of its files' sockets begins */
};

/* NULL if the program does not run under `accelemu exec`. */
const struct settings *settings(void);

/* files.c */

struct file {
	uint64_t id;
	dev_t device;	/* 0 unless it is a device node */
	short events;	/* those that poll can ever report */
	bool leveled;	/* whether they come and go, so that poll needs OP_LEVEL */
};

/* Whether the descriptor is an emulated file. errno is kept. */
bool identify(int fd, struct file *file);

/* connection.c */

struct call {
	struct request request;
	const char *text;
	struct reply reply;
	int fd;		/* what came with the reply, close-on-exec, or -1 */
};

#define CALL(op, ...) { .request = { op, { __VA_ARGS__ } } }

/* 0, or -1 with errno set: ENODEV if the server has gone. */
int forward(struct call *call);
bool is_connection(int fd);
bool in_vfork_child(void);
void before_fork(bool has_mappings);
void after_fork_in_parent(void);
void after_fork_in_child(void);

/* memory.c: the answer to ASK_SHARE or ASK_UNSHARE. */

int change_sharing(const struct call *question);

/* tree.c */

/* Where the machine's copy of a path is, using the buffer, or else the path itself. */
const char *redirect(const char *path, char buffer[PATH_MAX]);
#define REDIRECT(path) redirect(path, (char[PATH_MAX]){ "" })

/* Turn a path of the machine's copy back into the path that programs know. */
char *strip_root(char *path);
bool is_placeholder(const struct stat *status);

/* proc.c */

enum { NOT_OURS = -2 };

/* Open /proc/PID/fdinfo/FD of an emulated file. */
int open_fdinfo(int folder, const char *path, int flags);

/* Whether the path is /proc/PID/fd/FD of an emulated file, and if so, OP_NAME's reply. */
bool name_of_link(int folder, const char *path, struct reply *reply);

#endif
