/*
 * poll, select and epoll. The kernel does the waiting, on sockets that the server makes ready.
 *
 * A file that becomes ready once and for all, such as a sync file, uses its own socket, and only
 * the events that the file never has are masked. A socket cannot be made unready from its far end,
 * so a dma-buf has a second one, its level, of which the server keeps both ends.
 */
#include "preload.h"

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/select.h>

int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room);

static int open_level(const struct file *file)
{
	struct call call = CALL(OP_LEVEL, file->id);

	return forward(&call) < 0 ? -1 : call.fd;
}

static bool any_emulated(const struct pollfd *fds, nfds_t count)
{
	struct file file;

	for (nfds_t i = 0; fds && i < count; i++)
		if (identify(fds[i].fd, &file))
			return true;
	return false;
}

/* The first half stands for the caller's entries, and the second for their levels. */
struct doubled {
	struct pollfd *fds;
	nfds_t count;
};

static void release(void *argument)
{
	struct doubled *both = argument;

	for (nfds_t i = 0; i < both->count; i++)
		discard(both->fds[both->count + i].fd);
	free(both->fds);
}

static int poll_emulated(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
			 const sigset_t *mask)
{
	struct doubled both = { calloc(2 * count, sizeof(*fds)), count };
	struct file file;
	int ready;

	if (!both.fds)
		return -1;
	for (nfds_t i = 0; i < count; i++) {
		struct pollfd *own = &both.fds[i], *level = own + count;

		*own = fds[i];
		level->fd = -1;
		if (!identify(own->fd, &file))
			continue;
		own->events &= file.events;
		if (file.leveled) {
			*level = (struct pollfd){ .fd = open_level(&file), .events = own->events };
			own->events = 0;
		}
	}
	pthread_cleanup_push(release, &both);
	ready = NEXT(ppoll)(both.fds, 2 * count, timeout, mask) < 0 ? -1 : 0;
	for (nfds_t i = 0; ready >= 0 && i < count; i++) {
		fds[i].revents = both.fds[i].revents | both.fds[count + i].revents;
		ready += fds[i].revents != 0;
	}
	pthread_cleanup_pop(true);
	return ready;
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		 const sigset_t *mask)
{
	return (any_emulated(fds, count) ? poll_emulated : NEXT(ppoll))(fds, count, timeout, mask);
}

EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	struct timespec span = { timeout / 1000, timeout % 1000 * 1000000L };

	if (!any_emulated(fds, count))
		return NEXT(poll)(fds, count, timeout);
	return poll_emulated(fds, count, timeout < 0 ? NULL : &span, NULL);
}

EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room)
{
	if (count > room / sizeof(*fds))
		return NEXT(__poll_chk)(fds, count, timeout, room);
	return poll(fds, count, timeout);
}

/* NOT_OURS if no descriptor in the three sets is emulated. */
static int select_emulated(int limit, fd_set *sets[3], const struct timespec *timeout,
			   const sigset_t *mask)
{
	static const short asked[] = { POLLIN, POLLOUT, POLLPRI };
	static const short found[] = { POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI };
	struct pollfd fds[FD_SETSIZE];
	int count = 0, ready = 0;

	for (int fd = 0; fd < limit && limit <= FD_SETSIZE; fd++) {
		fds[count] = (struct pollfd){ .fd = fd };
		for (int set = 0; set < 3; set++)
			if (sets[set] && FD_ISSET(fd, sets[set]))
				fds[count].events |= asked[set];
		count += fds[count].events != 0;
	}
	if (!count || !any_emulated(fds, count))
		return NOT_OURS;
	if (poll_emulated(fds, count, timeout, mask) < 0)
		return -1;
	for (int i = 0; i < count; i++)
		if (fds[i].revents & POLLNVAL)
			return fail(EBADF);
	for (int i = 0; i < count; i++)
		for (int set = 0; set < 3; set++) {
			if (!(fds[i].events & asked[set]))
				continue;
			if (fds[i].revents & found[set])
				ready++;
			else
				FD_CLR(fds[i].fd, sets[set]);
		}
	return ready;
}

EXPORT int pselect(int limit, fd_set *in, fd_set *out, fd_set *urgent,
		   const struct timespec *timeout, const sigset_t *mask)
{
	int ready = select_emulated(limit, (fd_set *[]){ in, out, urgent }, timeout, mask);

	return ready == NOT_OURS ? NEXT(pselect)(limit, in, out, urgent, timeout, mask) : ready;
}

EXPORT int select(int limit, fd_set *in, fd_set *out, fd_set *urgent, struct timeval *timeout)
{
	struct timespec span = { 0 };
	int ready;

	if (timeout)
		span = (struct timespec){ timeout->tv_sec + timeout->tv_usec / 1000000,
					  timeout->tv_usec % 1000000 * 1000 };
	ready = select_emulated(limit, (fd_set *[]){ in, out, urgent }, timeout ? &span : NULL,
				NULL);
	return ready == NOT_OURS ? NEXT(select)(limit, in, out, urgent, timeout) : ready;
}

/*
 * An epoll entry is known by its file and its number, and lasts until the file's last close, which
 * for a level is the server's. So a level is entered under a number that follows from the
 * descriptor's own, and that we need hold only for the moment.
 */
static int control_level(int epoll, int op, int fd, const struct file *file,
			 struct epoll_event *event)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	long limit = sysconf(_SC_OPEN_MAX);
	int level = open_level(file), numbered, result = -1;

	if (level < 0)
		return -1;
	pthread_mutex_lock(&lock);
	numbered = fcntl(level, F_DUPFD_CLOEXEC, (limit < 4096 ? limit : 4096) - 1 - fd % 32);
	if (numbered >= 0)
		result = NEXT(epoll_ctl)(epoll, op, numbered, event);
	discard(numbered);
	pthread_mutex_unlock(&lock);
	discard(level);
	return result;
}

EXPORT int epoll_ctl(int epoll, int op, int fd, struct epoll_event *event)
{
	const uint32_t modes = EPOLLET | EPOLLONESHOT | EPOLLWAKEUP | EPOLLEXCLUSIVE;
	struct epoll_event masked = { 0 }, own;
	struct file file;

	if (!identify(fd, &file) || (!event && op != EPOLL_CTL_DEL))
		return NEXT(epoll_ctl)(epoll, op, fd, event);
	if (op != EPOLL_CTL_DEL)
		masked = *event;
	masked.events &= modes | file.events;
	own = masked;
	if (file.leveled)
		own.events &= modes;	/* It still hangs up if the server dies. */
	if (NEXT(epoll_ctl)(epoll, op, fd, &own) < 0)
		return -1;
	return file.leveled ? control_level(epoll, op, fd, &file, &masked) : 0;
}
