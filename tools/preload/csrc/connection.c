/*
 * Connections to the server. Each call borrows one from a pool, so a call that blocks holds up no
 * other thread, nor a signal handler. To the server, a process lives as long as one of them does.
 *
 * Raw system calls are used because ioctl and mmap must not become cancellation points.
 */
#include "preload.h"

#include <stdatomic.h>
#include <stddef.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

enum { POOL_SIZE = 1024, MAX_FDS = 2 };

static struct connection {
	atomic_bool busy;
	_Atomic int fd;	/* 0 until connected */
	ino_t inode;
} pool[POOL_SIZE];

static _Atomic int pool_used;
static _Atomic pid_t owner;
static _Atomic uint64_t process_key;
static _Thread_local int for_child;

union control {
	struct cmsghdr header;
	char room[CMSG_SPACE(MAX_FDS * sizeof(int))];
};

static int send_request(int to, const struct request *request, const char *text, const int *fds,
			int count)
{
	struct iovec parts[] = {
		{ (void *)request, sizeof(*request) },
		{ (void *)text, text ? strnlen(text, TEXT_MAX) : 0 },
	};
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };
	union control control = { .header = {
		.cmsg_len = CMSG_LEN(count * sizeof(int)),
		.cmsg_level = SOL_SOCKET,
		.cmsg_type = SCM_RIGHTS,
	} };

	if (count) {
		memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(count * sizeof(int));
	}
	while (syscall(SYS_sendmsg, to, &message, MSG_NOSIGNAL) < 0)
		if (errno != EINTR)
			return -1;
	return 0;
}

/* A handler with SA_RESTART restarts this receive, just as it would the real call. */
static int receive_reply(int from, struct call *call)
{
	struct iovec part = { &call->reply, sizeof(call->reply) - 1 };
	union control control;
	struct msghdr message = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	long size;

	while ((size = syscall(SYS_recvmsg, from, &message, MSG_CMSG_CLOEXEC)) < 0 &&
	       errno == EINTR)
		send_request(from, &(struct request){ .op = OP_INTERRUPT }, NULL, NULL, 0);
	if (size < (long)offsetof(struct reply, text))
		return -1;
	((char *)&call->reply)[size] = '\0';
	call->fd = -1;
	if (message.msg_flags & MSG_CTRUNC)
		call->reply.error = EMFILE;
	else if (CMSG_FIRSTHDR(&message))
		memcpy(&call->fd, CMSG_DATA(&control.header), sizeof(int));
	return 0;
}

static int answer(int to, const struct call *question)
{
	struct request request = { .op = OP_ANSWER };
	int wanted = question->reply.value;

	if (question->reply.kind == ASK_SEND) {
		bool is_open = syscall(SYS_fcntl, wanted, F_GETFD) >= 0 && !is_connection(wanted);

		if (is_open && send_request(to, &request, NULL, &wanted, 1) == 0)
			return 0;
	} else if (question->reply.kind == ASK_INSTALL) {
		if (!question->reply.value)
			syscall(SYS_fcntl, question->fd, F_SETFD, 0);
		request.arg[0] = question->fd;
	} else {
		request.arg[0] = change_sharing(question);
	}
	return send_request(to, &request, NULL, NULL, 0);
}

/* The call's errno, or 0. */
static int exchange(int with, struct call *call, const int *fds, int count)
{
	if (send_request(with, &call->request, call->text, fds, count) < 0)
		return ENODEV;
	while (receive_reply(with, call) == 0) {
		if (call->reply.kind == DONE)
			return call->reply.error;
		if (answer(with, call) < 0)
			break;
	}
	return ENODEV;
}

/*
 * A process may always open its own memory, and the right goes with the descriptor. That is how
 * the server follows pointers without the right to ptrace.
 */
static int greet(int fd)
{
	int fds[] = {
		syscall(SYS_openat, AT_FDCWD, "/proc/self/mem", O_RDWR | O_CLOEXEC),
		syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC),
	};
	struct call call = CALL(OP_HELLO, PROTOCOL_VERSION, process_key);
	int error = errno;

	call.text = program_invocation_short_name;
	if (fds[0] >= 0 && fds[1] >= 0)
		error = exchange(fd, &call, fds, 2);
	else if (error != EMFILE)
		dprintf(STDERR_FILENO, "accelemu: cannot open /proc/self/mem: %m\n");
	discard(fds[0]);
	discard(fds[1]);
	return error;
}

/* By way of /proc, since the path may be too long for a socket address. */
static int dial(int fd)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int path = syscall(SYS_openat, AT_FDCWD, settings()->socket, O_PATH | O_CLOEXEC), result;

	if (path < 0)
		return errno == EMFILE ? EMFILE : ENODEV;
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", path);
	do
		result = syscall(SYS_connect, fd, &address, sizeof(address));
	while (result < 0 && errno == EINTR);
	discard(path);
	return result < 0 ? ENODEV : 0;
}

/* Leave the low numbers to the program, which may count on getting them. */
static int move_up(int fd)
{
	struct rlimit limit;
	int moved;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_cur < 1024 ? limit.rlim_cur : 1024;
	moved = syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, limit.rlim_cur * 3 / 4);
	if (moved < 0)
		moved = syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	discard(fd);
	return moved;
}

static int connect_to_server(void)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), error;

	if (fd < 0 || (fd = move_up(fd)) < 0)
		return -1;
	if ((error = dial(fd)) || (error = greet(fd))) {
		discard(fd);
		return fail(error);
	}
	return fd;
}

static ino_t inode_of(int fd)
{
	struct stat status;

	return syscall(SYS_fstat, fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/* The program may have closed it behind our back, and even reused its number. */
static bool is_intact(const struct connection *connection)
{
	return connection->fd && inode_of(connection->fd) == connection->inode;
}

static void adopt(struct connection *connection, int fd)
{
	int used = pool_used, wanted = connection - pool + 1;

	connection->inode = inode_of(fd);
	connection->fd = fd;
	while (used < wanted && !atomic_compare_exchange_weak(&pool_used, &used, wanted))
		;
}

/* The key tells this process from others that have had its pid, as it did itself before exec. */
static void start_afresh(void)
{
	struct timespec now;

	if (owner == getpid())
		return;
	for (int i = 0; i < pool_used; i++) {
		if (is_intact(&pool[i]))
			discard(pool[i].fd);
		pool[i].fd = 0;
		pool[i].busy = false;
	}
	syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	process_key = now.tv_sec * 1000000000ull + now.tv_nsec;
	owner = getpid();
}

__attribute__((constructor)) static void start(void)
{
	start_afresh();
}

int forward(struct call *call)
{
	struct connection *connection = pool;
	int before = errno, error, fd;

	start_afresh();	/* In case of a clone that ran no fork handler. */
	while (atomic_exchange(&connection->busy, true))
		if (++connection == pool + POOL_SIZE)
			return fail(EAGAIN);
	if (!is_intact(connection)) {
		connection->fd = 0;
		if ((fd = connect_to_server()) >= 0)
			adopt(connection, fd);
	}
	error = connection->fd ? exchange(connection->fd, call, NULL, 0) : errno;
	connection->busy = false;
	errno = before;
	return error ? fail(error) : 0;
}

bool is_connection(int fd)
{
	for (int i = 0; i < pool_used; i++)
		if (pool[i].fd == fd && is_intact(&pool[i]))
			return true;
	return false;
}

/* Such a child shares the pool with its parent, and must leave it alone. */
bool in_vfork_child(void)
{
	return owner && owner != getpid();
}

/* The child's mappings must be counted before the parent can run on and drop its own. */
void before_fork(bool has_mappings)
{
	struct call call = CALL(OP_FORK, 0);
	int error = errno;

	for_child = has_mappings ? connect_to_server() : -1;
	if (for_child >= 0)
		exchange(for_child, &call, NULL, 0);
	errno = error;
}

void after_fork_in_parent(void)
{
	discard(for_child);
}

void after_fork_in_child(void)
{
	start_afresh();
	if (for_child >= 0 && greet(for_child) == 0)
		adopt(pool, for_child);
	else
		discard(for_child);
}

/* A driver may let queued work finish after an exit, and cancel it after a kill. */
__attribute__((destructor)) static void announce_exit(void)
{
	struct call call = CALL(OP_EXIT, 0);

	if (pool[0].fd && !in_vfork_child())
		forward(&call);
}

EXPORT void _exit(int status)
{
	announce_exit();
	for (;;)
		syscall(SYS_exit_group, status);
}

EXPORT void _Exit(int status)
{
	_exit(status);
}
