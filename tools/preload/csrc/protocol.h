/*
 * What the library and the server say to each other, over SOCK_SEQPACKET.
 *
 * A connection carries one call at a time. The server may ask questions before it ends the call,
 * but never stops to wait for the answers. protocol.py is the other half of this file.
 */
#ifndef ACCELEMU_PROTOCOL_H
#define ACCELEMU_PROTOCOL_H

#include <stdint.h>

#define PROTOCOL_VERSION 1
#define TEXT_MAX 256

/* A file is named by its id, which is the inode number of the socket that stands for it. */
enum op {
	OP_HELLO = 1,	/* version, process key; its name; /proc/self/mem and maps */
	OP_FORK,	/* this connection is for a child, which inherits the mappings */
	OP_EXIT,	/* the process is ending of its own will */
	OP_OPEN,	/* flags; path -> descriptor */
	OP_CLOSE,	/* id: one descriptor for it has been closed */
	OP_IOCTL,	/* id, descriptor, request, argument, bytes there known to be writable */
	OP_MMAP,	/* id, address, length, protection, flags, offset -> offset; memfd */
	OP_MUNMAP,	/* address, length */
	OP_LSEEK,	/* id, offset, whence -> offset */
	OP_LEVEL,	/* id -> a descriptor that polls as the file does */
	OP_NAME,	/* id -> device number; what its link in /proc says */
	OP_FDINFO,	/* id, flags -> a descriptor to read the text from */
	OP_INTERRUPT,	/* a signal handler has run during the call in progress */
	OP_ANSWER,	/* to a question */
};

enum kind {
	DONE = 1,	/* the call has ended */
	ASK_SEND,	/* send the descriptor numbered value, if it is open */
	ASK_INSTALL,	/* keep this descriptor, close-on-exec if value; say its number */
	ASK_SHARE,	/* map this memfd, from offset value, over the range; say the errno */
	ASK_UNSHARE,	/* make the range private again */
};

/* Text may follow. */
struct request {
	uint64_t op, arg[6];
};

/* Only as much of the text is sent as is used. */
struct reply {
	uint32_t kind, error;
	uint64_t value;
	union {
		char text[TEXT_MAX];
		uint64_t range[2];	/* start and end */
	};
};

#endif
