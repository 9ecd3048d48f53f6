/*
 * The native driver's ioctls, shared by every device that has no vendor ABI of its own.
 *
 * The design follows Linux's panthor: explicit address spaces, groups of queues, and syncobjs.
 * These rules hold throughout:
 *
 *  - Padding and unknown flags must be zero, or the call is EINVAL. Numbers, flags and fields are
 *    only ever appended, and zero in a new field means the old behaviour.
 *  - An array travels as a drm_accelemu_obj_array. A stride shorter than the element was in its
 *    first release is EINVAL; a longer one is accepted if the extra bytes are zero, else E2BIG.
 *  - A bad pointer is EFAULT. An unknown buffer or syncobj handle is ENOENT; an unknown VM or
 *    group is EINVAL. A count over its limit in drm_accelemu_device_info is EINVAL.
 *  - After unplug every call is ENODEV, and on a wedged device EIO.
 *  - A call that fails has changed nothing, except as VM_BIND describes.
 *  - Addresses and sizes of mappings are multiples of DRM_ACCELEMU_PAGE_SIZE.
 */
#ifndef ACCELEMU_DRM_H
#define ACCELEMU_DRM_H

#include "drm.h"

#define DRM_ACCELEMU_PAGE_SIZE 4096
#define DRM_ACCELEMU_MAX_ARGS 16
#define DRM_ACCELEMU_MAX_RINGS 8

struct drm_accelemu_obj_array {
	__u32 stride; /* Bytes from one element to the next. */
	__u32 count;
	__u64 array; /* User pointer. */
};

/* A syncobj to wait for or to signal. Waiting for one that has no fence yet is EINVAL. */
#define DRM_ACCELEMU_SYNC_OP_HANDLE_TYPE_MASK 0xff
#define DRM_ACCELEMU_SYNC_OP_HANDLE_TYPE_SYNCOBJ 0
#define DRM_ACCELEMU_SYNC_OP_HANDLE_TYPE_TIMELINE_SYNCOBJ 1
#define DRM_ACCELEMU_SYNC_OP_WAIT 0
#define DRM_ACCELEMU_SYNC_OP_SIGNAL (1u << 31)

struct drm_accelemu_sync_op {
	__u32 flags;
	__u32 handle;
	__u64 timeline_value; /* Zero for a binary syncobj. */
};

/*
 * DEV_QUERY. With a null pointer, sets `size` to what the answer needs. Otherwise copies at most
 * `size` bytes, zeroes any that are left, and sets `size` to the length of the whole answer.
 *
 * EINVAL: unknown type.
 */
enum drm_accelemu_dev_query_type {
	DRM_ACCELEMU_DEV_QUERY_DEVICE_INFO = 0, /* struct drm_accelemu_device_info */
	DRM_ACCELEMU_DEV_QUERY_PROFILE = 1, /* A JSON object of figures: {"vtcm.bytes": 8388608} */
	DRM_ACCELEMU_DEV_QUERY_STATUS = 2, /* struct drm_accelemu_device_status */
};

struct drm_accelemu_dev_query {
	__u32 type; /* enum drm_accelemu_dev_query_type */
	__u32 size;
	__u64 pointer;
};

/* One kind of queue that the device serves. */
struct drm_accelemu_ring_info {
	char name[16]; /* Such as "compute" or "copy". */
	__u32 slots; /* How many queues' own rings of this kind can be loaded at once. */
	__u32 shared_rings; /* The kernel's rings, each of which has a further slot for good. */
};

/* A job can be set aside half done, so that another queue's runs. */
#define DRM_ACCELEMU_DEVICE_PREEMPTS_JOBS (1 << 0)

struct drm_accelemu_device_info {
	char name[64]; /* The profile's. */
	char family[32];
	__u64 va_size; /* The largest user_va_range. */
	__u64 vram_size; /* Zero if the device has only system memory. */
	__u64 max_bo_size;
	__u64 job_timeout_ns; /* How long a job may make no progress. */
	__u64 quantum_ns; /* How long a ring keeps a slot that its equals wait for. */
	__u32 max_vms; /* Per file. */
	__u32 max_groups; /* Per file. */
	__u32 max_queues; /* Per group. */
	__u32 max_array_count; /* Of any drm_accelemu_obj_array. */
	__u32 max_ring_entries;
	__u32 default_ring_entries; /* Also the size of each shared ring. */
	__u32 max_pending_jobs; /* Per queue, and per VM for binds. */
	__u32 max_page_tables; /* Per VM. Each is one page, and maps up to 2 MiB. */
	__u32 ring_count;
	__u32 flags;
	struct drm_accelemu_ring_info rings[8];
};

struct drm_accelemu_device_status {
	__u64 vram_used;
	__u64 evictions;
	__u32 queue_resets;
	__u32 device_resets;
};

/*
 * VM_CREATE makes an address space.
 *
 * Work on a long-running VM has no timeout and no completion fence; the kernel preempts it when it
 * needs to move memory. Its submits and binds wait for their input syncobjs inside the ioctl.
 *
 * EINVAL: range unaligned or too large. EBUSY: the file has max_vms already.
 */
#define DRM_ACCELEMU_VM_CREATE_LONG_RUNNING (1 << 0)

struct drm_accelemu_vm_create {
	__u32 flags;
	__u32 id; /* Out. */
	__u64 user_va_range; /* In: zero for all of va_size. Out: the range in force. */
};

/* VM_DESTROY drops the handle. The VM lives on while a group or a job uses it. */
struct drm_accelemu_vm_destroy {
	__u32 id;
	__u32 pad;
};

/*
 * VM_BIND maps and unmaps. A map replaces whatever it covers, and holes in an unmap are no error.
 *
 * Without ASYNC the operations take no syncs and are complete on return. The first that fails ends
 * the call: earlier ones stay, and its index is written to ops.count. With ASYNC they are queued,
 * all or none, and run in order, each after its own waits.
 *
 * EINVAL: a range that is empty, unaligned, or beyond the VM or the buffer; another VM's exclusive
 * buffer; buffer fields or map flags on an unmap; a buffer with SPARSE; SYNC_ONLY without syncs or
 * with a range; syncs without ASYNC; a signal on a long-running VM; a VM that is unusable.
 * ENOSPC: max_page_tables would be passed. EBUSY: max_pending_jobs would be passed.
 * EIO: the device did not take the change, and the VM is now unusable.
 */
#define DRM_ACCELEMU_VM_BIND_OP_MAP_READONLY (1 << 0)
#define DRM_ACCELEMU_VM_BIND_OP_MAP_NOEXEC (1 << 1)
#define DRM_ACCELEMU_VM_BIND_OP_MAP_UNCACHED (1 << 2) /* Recorded in the entry; changes no time. */
#define DRM_ACCELEMU_VM_BIND_OP_MAP_SPARSE (1 << 3) /* No buffer: reads give 0, writes vanish. */
#define DRM_ACCELEMU_VM_BIND_OP_TYPE_MASK (0xfu << 28)
#define DRM_ACCELEMU_VM_BIND_OP_TYPE_MAP (0 << 28)
#define DRM_ACCELEMU_VM_BIND_OP_TYPE_UNMAP (1 << 28)
#define DRM_ACCELEMU_VM_BIND_OP_TYPE_SYNC_ONLY (2 << 28)

struct drm_accelemu_vm_bind_op {
	__u32 flags;
	__u32 bo_handle;
	__u64 bo_offset;
	__u64 va;
	__u64 size;
	struct drm_accelemu_obj_array syncs; /* Of drm_accelemu_sync_op. */
};

#define DRM_ACCELEMU_VM_BIND_ASYNC (1 << 0)

struct drm_accelemu_vm_bind {
	__u32 vm_id;
	__u32 flags;
	struct drm_accelemu_obj_array ops; /* Of drm_accelemu_vm_bind_op. */
};

/* VM_GET_STATE. A VM becomes unusable for good when a bind fails on the device. */
enum drm_accelemu_vm_state {
	DRM_ACCELEMU_VM_STATE_USABLE = 0,
	DRM_ACCELEMU_VM_STATE_UNUSABLE = 1,
};

struct drm_accelemu_vm_get_state {
	__u32 vm_id;
	__u32 state; /* Out. */
};

/*
 * BO_CREATE makes a zeroed buffer. One that is exclusive to a VM can be mapped only there and
 * cannot be exported. Making room in VRAM may block until other buffers are idle.
 *
 * EINVAL: size zero or over max_bo_size. ENOMEM: system memory is full. ENOSPC: larger than VRAM.
 */
#define DRM_ACCELEMU_BO_NO_MMAP (1 << 0)
#define DRM_ACCELEMU_BO_VRAM (1 << 1) /* Ignored on a device that has none. */

struct drm_accelemu_bo_create {
	__u64 size; /* Out: rounded up to pages. */
	__u32 flags; /* DRM_ACCELEMU_BO_* */
	__u32 exclusive_vm_id; /* Or zero. */
	__u32 handle; /* Out. */
	__u32 pad;
};

/* BO_MMAP_OFFSET gives the offset to pass to mmap. EPERM: the buffer is NO_MMAP. */
struct drm_accelemu_bo_mmap_offset {
	__u32 handle;
	__u32 pad;
	__u64 offset; /* Out. */
};

/*
 * GROUP_CREATE makes a set of queues on one VM, which fail together.
 *
 * Jobs of one queue run in order. A queue uses the kernel's shared rings of its kind, if there are
 * any, and the kernel's scheduler orders it against other queues. Otherwise, and with OWN_RING, and
 * on a long-running VM, it gets a ring of its own, which the firmware rotates over the slots.
 *
 * EINVAL: no queues; unknown ring kind or priority; ring_entries no power of two; a USER queue on a
 * VM that is not long-running; a VM that is unusable. EACCES: HIGH or REALTIME without privilege.
 * EBUSY: the file has max_groups already.
 */
#define DRM_ACCELEMU_QUEUE_OWN_RING (1 << 0)
#define DRM_ACCELEMU_QUEUE_USER (1 << 1) /* Userspace writes the ring itself: see USERQ_MAP. */

struct drm_accelemu_queue_create {
	__u32 ring; /* Index into drm_accelemu_device_info.rings. */
	__u32 flags; /* DRM_ACCELEMU_QUEUE_* */
	__u32 priority; /* 0 to 15. Orders rings of one group priority in the line for a slot. */
	__u32 ring_entries; /* Of a ring of its own. Zero for the default. */
};

enum drm_accelemu_group_priority {
	DRM_ACCELEMU_GROUP_PRIORITY_LOW = 0,
	DRM_ACCELEMU_GROUP_PRIORITY_MEDIUM = 1,
	DRM_ACCELEMU_GROUP_PRIORITY_HIGH = 2,
	DRM_ACCELEMU_GROUP_PRIORITY_REALTIME = 3,
};

struct drm_accelemu_group_create {
	struct drm_accelemu_obj_array queues; /* Of drm_accelemu_queue_create. */
	__u32 priority; /* enum drm_accelemu_group_priority */
	__u32 vm_id;
	__u32 group_handle; /* Out. */
	__u32 pad;
};

/*
 * GROUP_DESTROY waits up to a second for queued jobs to reach their rings, and cancels the rest
 * with ESRCH. Jobs in a ring run on, except on a long-running VM.
 */
struct drm_accelemu_group_destroy {
	__u32 group_handle;
	__u32 pad;
};

/*
 * GROUP_SUBMIT queues jobs, all or none. A job may wait for what an earlier one of the call
 * signals. Its fence ends with ETIMEDOUT if it hung, EINVAL if it faulted, ECANCELED if its group
 * had died or a reset caught it, ESRCH if it was cancelled while queued, and ENODEV after unplug.
 *
 * EINVAL: unknown or USER queue; misaligned stream; too many arguments; a dead group; an unusable
 * VM; a signal or a buffer list on a long-running VM. EBUSY: max_pending_jobs would be passed.
 */
#define DRM_ACCELEMU_BO_ACCESS_READ (1 << 0)
#define DRM_ACCELEMU_BO_ACCESS_WRITE (1 << 1)

/* Implicit sync: readers wait for earlier writers, and writers for both. */
struct drm_accelemu_bo_access {
	__u32 handle;
	__u32 flags; /* At least one of the two. */
};

struct drm_accelemu_queue_submit {
	__u32 queue_index;
	__u32 stream_size; /* A multiple of 8. Zero, with a zero address, for a job that only syncs. */
	__u64 stream_addr; /* The command buffer's device address, a multiple of 64. */
	struct drm_accelemu_obj_array syncs; /* Of drm_accelemu_sync_op. */
	struct drm_accelemu_obj_array bos; /* Of drm_accelemu_bo_access. */
	__u64 job_id; /* Out. Unique on the machine; names the job in traces and in the group's state. */
	__u32 blocks; /* How many times to run the buffer. Zero means once. */
	__u32 arg_count;
	__u64 args[16];
};

struct drm_accelemu_group_submit {
	__u32 group_handle;
	__u32 pad;
	struct drm_accelemu_obj_array queue_submits; /* Of drm_accelemu_queue_submit. */
};

/* GROUP_GET_STATE. Any flag means that the group is dead: make a new one to carry on. */
#define DRM_ACCELEMU_GROUP_STATE_TIMEDOUT (1 << 0)
#define DRM_ACCELEMU_GROUP_STATE_FATAL_FAULT (1 << 1)
#define DRM_ACCELEMU_GROUP_STATE_INNOCENT (1 << 2) /* With TIMEDOUT: lost to another's reset. */

enum drm_accelemu_access {
	DRM_ACCELEMU_ACCESS_NONE = 0, /* Not a page fault. */
	DRM_ACCELEMU_ACCESS_READ = 1,
	DRM_ACCELEMU_ACCESS_WRITE = 2,
	DRM_ACCELEMU_ACCESS_EXECUTE = 3,
};

struct drm_accelemu_group_get_state {
	__u32 group_handle;
	__u32 state; /* Out, like all that follows. */
	__u32 fatal_queues; /* One bit for each queue that faulted. */
	__u32 fault_access;
	__u64 fault_address;
	__u64 job_id; /* The job that faulted or hung. */
	char message[4000]; /* UTF-8, ending in a zero: the fault, or who was waiting for what. */
};

/*
 * User queues. Userspace writes entry number n at index n % ring_entries of the ring, while
 * n - completed < ring_entries, and then stores n + 1 in the first 64 bits of the doorbell page.
 * A bad entry or doorbell value is a fatal fault of the group.
 */
struct drm_accelemu_ring_entry {
	__u64 job_id; /* Only a label. */
	__u64 stream_addr;
	__u32 stream_size;
	__u32 blocks;
	__u32 arg_count;
	__u32 context; /* The kernel's; ignored in a user queue. */
	__u64 args[16];
};

/* Only the firmware writes this. The queue is idle when the two are equal. */
struct drm_accelemu_ring_status {
	__u64 submitted; /* The last doorbell value seen. */
	__u64 completed;
};

/* USERQ_MAP gives the offsets to pass to mmap. EINVAL: not a USER queue. */
struct drm_accelemu_userq_map {
	__u32 group_handle;
	__u32 queue_index;
	__u64 ring_offset; /* Out: ring_entries of drm_accelemu_ring_entry, rounded up to pages. */
	__u64 status_offset; /* Out: one page, read-only, that begins with drm_accelemu_ring_status. */
	__u64 doorbell_offset; /* Out: one page. */
};

/*
 * USERQ_SIGNAL gives syncobjs a fence for all entries rung so far. From then on they are under the
 * job timeout. USERQ_WAIT holds back all entries rung from now on until the syncobjs signal.
 *
 * EINVAL: not a USER queue; no syncs, or one of the other direction; a dead group.
 * EBUSY: max_pending_jobs would be passed.
 */
struct drm_accelemu_userq_sync {
	__u32 group_handle;
	__u32 queue_index;
	struct drm_accelemu_obj_array syncs; /* Of drm_accelemu_sync_op. */
};

#define DRM_ACCELEMU_IOWR(nr, type) DRM_IOWR(DRM_COMMAND_BASE + nr, type)

#define DRM_IOCTL_ACCELEMU_DEV_QUERY DRM_ACCELEMU_IOWR(0, struct drm_accelemu_dev_query)
#define DRM_IOCTL_ACCELEMU_VM_CREATE DRM_ACCELEMU_IOWR(1, struct drm_accelemu_vm_create)
#define DRM_IOCTL_ACCELEMU_VM_DESTROY DRM_ACCELEMU_IOWR(2, struct drm_accelemu_vm_destroy)
#define DRM_IOCTL_ACCELEMU_VM_BIND DRM_ACCELEMU_IOWR(3, struct drm_accelemu_vm_bind)
#define DRM_IOCTL_ACCELEMU_VM_GET_STATE DRM_ACCELEMU_IOWR(4, struct drm_accelemu_vm_get_state)
#define DRM_IOCTL_ACCELEMU_BO_CREATE DRM_ACCELEMU_IOWR(5, struct drm_accelemu_bo_create)
#define DRM_IOCTL_ACCELEMU_BO_MMAP_OFFSET DRM_ACCELEMU_IOWR(6, struct drm_accelemu_bo_mmap_offset)
#define DRM_IOCTL_ACCELEMU_GROUP_CREATE DRM_ACCELEMU_IOWR(7, struct drm_accelemu_group_create)
#define DRM_IOCTL_ACCELEMU_GROUP_DESTROY DRM_ACCELEMU_IOWR(8, struct drm_accelemu_group_destroy)
#define DRM_IOCTL_ACCELEMU_GROUP_SUBMIT DRM_ACCELEMU_IOWR(9, struct drm_accelemu_group_submit)
#define DRM_IOCTL_ACCELEMU_GROUP_GET_STATE \
	DRM_ACCELEMU_IOWR(10, struct drm_accelemu_group_get_state)
#define DRM_IOCTL_ACCELEMU_USERQ_MAP DRM_ACCELEMU_IOWR(11, struct drm_accelemu_userq_map)
#define DRM_IOCTL_ACCELEMU_USERQ_SIGNAL DRM_ACCELEMU_IOWR(12, struct drm_accelemu_userq_sync)
#define DRM_IOCTL_ACCELEMU_USERQ_WAIT DRM_ACCELEMU_IOWR(13, struct drm_accelemu_userq_sync)

#endif
