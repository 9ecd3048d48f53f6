/*
 * dma-buf: a descriptor for a buffer that processes and devices share, and for its implicit fences.
 *
 * Layouts and numbers are Linux's. Unlike a DRM ioctl, a request must match exactly.
 */
#ifndef ACCELEMU_DMA_BUF_H
#define ACCELEMU_DMA_BUF_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define DMA_BUF_SYNC_READ (1 << 0)
#define DMA_BUF_SYNC_WRITE (1 << 1)
#define DMA_BUF_SYNC_RW (DMA_BUF_SYNC_READ | DMA_BUF_SYNC_WRITE)
#define DMA_BUF_SYNC_START (0 << 2)
#define DMA_BUF_SYNC_END (1 << 2)
#define DMA_BUF_SYNC_VALID_FLAGS_MASK (DMA_BUF_SYNC_RW | DMA_BUF_SYNC_END)

#define DMA_BUF_NAME_LEN 32

/* Brackets access by the CPU. START waits for the implicit fences; both maintain the cache. */
struct dma_buf_sync {
	__u64 flags;
};

/* What a new reader (READ) or writer (WRITE) must wait for, as it stands now. */
struct dma_buf_export_sync_file {
	__u32 flags;
	__s32 fd; /* out */
};

/* Records the sync file's fences as readers (READ) or writers (WRITE). */
struct dma_buf_import_sync_file {
	__u32 flags;
	__s32 fd;
};

#define DMA_BUF_BASE 'b'
#define DMA_BUF_IOCTL_SYNC _IOW(DMA_BUF_BASE, 0, struct dma_buf_sync)
/* The argument of these two is the string itself. */
#define DMA_BUF_SET_NAME_A _IOW(DMA_BUF_BASE, 1, __u32)
#define DMA_BUF_SET_NAME_B _IOW(DMA_BUF_BASE, 1, __u64)
#define DMA_BUF_IOCTL_EXPORT_SYNC_FILE _IOWR(DMA_BUF_BASE, 2, struct dma_buf_export_sync_file)
#define DMA_BUF_IOCTL_IMPORT_SYNC_FILE _IOW(DMA_BUF_BASE, 3, struct dma_buf_import_sync_file)

#endif
