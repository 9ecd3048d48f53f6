/*
 * What the native driver and its queue firmware say to each other: registers, commands, events and
 * page-table entries. It is internal, and may change in any release. Ring entries, which userspace
 * can also write, are in accelemu_drm.h.
 *
 * A context is the core's state for one queue, in one address space. A ring feeds one context, or
 * several if each entry names its own. The kernel numbers both. Doorbell n belongs to ring n, and
 * takes the count of entries ever written. All addresses here are IOVAs.
 */
#ifndef ACCELEMU_FW_H
#define ACCELEMU_FW_H

#include "accelemu_drm.h"

enum accelemu_fw_register {
	ACCELEMU_FW_REG_MAILBOX = 0x00, /* Write: where the accelemu_fw_mailbox is. */
	ACCELEMU_FW_REG_COMMAND = 0x08, /* Write: carry out this command, on what the mailbox says. */
	ACCELEMU_FW_REG_EVENT = 0x10, /* Read: take the oldest event, or zero. */
	ACCELEMU_FW_REG_RESET = 0x18, /* Write: drop every ring and context, and reboot. */
	ACCELEMU_FW_REG_CRASHED = 0x20, /* Read: not zero from a crash until the next reset. */
};

/* Each is complete when the register write returns, unless it names an event. */
enum accelemu_fw_command {
	ACCELEMU_FW_KIND_QUERY = 1, /* index -> text: the name of that ring kind, or nothing. */
	ACCELEMU_FW_CONTEXT_OPEN = 2, /* index, kind, address (the root page table), text (a name) */
	ACCELEMU_FW_CONTEXT_KILL = 3, /* index. Its running and later entries end as KILLED. */
	ACCELEMU_FW_CONTEXT_CLOSE = 4, /* index */
	ACCELEMU_FW_CONTEXT_REPORT = 5, /* index -> report, text (the fault, or who waits for what) */
	ACCELEMU_FW_RING_OPEN = 6, /* index, kind, address, ring, text (a name) */
	ACCELEMU_FW_RING_CLOSE = 7, /* index */
	ACCELEMU_FW_RING_SUSPEND = 8, /* index. EVENT_RING follows once it is off its slot. */
	ACCELEMU_FW_RING_RESUME = 9, /* index */
	ACCELEMU_FW_RING_HOLD = 10, /* index, ring.limit: start no entry numbered above that. */
	ACCELEMU_FW_RING_RESET = 11, /* index. Kills the running context; EVENT_RESET follows. */
	ACCELEMU_FW_TLB_INVALIDATE = 12, /* address (the root page table) -> failed */
	ACCELEMU_FW_CONTEXT_PROBE = 13, /* index -> stalled_ps */
};

/* An event is its type shifted up by 32, plus an index. One that is still unread is not repeated. */
enum accelemu_fw_event {
	ACCELEMU_FW_EVENT_RING = 1, /* The ring's status has changed. */
	ACCELEMU_FW_EVENT_FAULT = 2, /* The context faulted, and has been killed. */
	ACCELEMU_FW_EVENT_STUCK = 3, /* The watched ring neither yields its slot nor makes progress. */
	ACCELEMU_FW_EVENT_RESET = 4, /* A reset of a ring or of the device has succeeded. */
	ACCELEMU_FW_EVENT_CRASH = 5, /* The firmware has died. Only a reset brings it back. */
};

#define ACCELEMU_FW_RING_SHARED (1 << 0) /* Keeps its slot for good; entries name their context. */
#define ACCELEMU_FW_RING_WATCHED (1 << 1) /* Has no job timeout, so report it when it is stuck. */
#define ACCELEMU_FW_NO_LIMIT 0xffffffffffffffffull

struct accelemu_fw_ring {
	__u64 status; /* Where its accelemu_fw_ring_status is. */
	__u64 limit;
	__u32 entries;
	__u32 flags;
	__u32 priority; /* Higher wins a slot. */
	__u32 context; /* Unless SHARED. */
};

struct accelemu_fw_report {
	__u64 busy_ps; /* Time that the context's jobs have spent on a slot. */
	__u64 job_id; /* The last job that it started. */
	__u64 fault_address;
	__u32 fault_access; /* enum drm_accelemu_access */
	__u32 pad;
};

struct accelemu_fw_mailbox {
	__u32 index;
	__u32 kind;
	__u32 failed;
	__u32 pad;
	__u64 address;
	__u64 stalled_ps; /* Time on a slot since the job began, or a probe last saw progress. */
	struct accelemu_fw_ring ring;
	struct accelemu_fw_report report;
	char text[3968];
};

enum accelemu_fw_result {
	ACCELEMU_FW_RESULT_OK = 0,
	ACCELEMU_FW_RESULT_FAULT = 1,
	ACCELEMU_FW_RESULT_KILLED = 2,
};

#define ACCELEMU_FW_MAX_RING_ENTRIES 2048

/* Begins as drm_accelemu_ring_status does. */
struct accelemu_fw_ring_status {
	__u64 submitted;
	__u64 completed;
	__u32 resident; /* Whether it has a slot. */
	__u32 pad;
	__u8 results[2048]; /* enum accelemu_fw_result, at the same index as the entry. */
};

/*
 * Page tables: four levels of 512 entries, each table one page. An entry above the last level holds
 * only VALID and the IOVA of the next table.
 */
#define ACCELEMU_PT_LEVELS 4
#define ACCELEMU_PT_INDEX_BITS 9
#define ACCELEMU_PT_PAGE_BITS 12
#define ACCELEMU_PTE_VALID (1 << 0)
#define ACCELEMU_PTE_WRITE (1 << 1)
#define ACCELEMU_PTE_EXECUTE (1 << 2)
#define ACCELEMU_PTE_UNCACHED (1 << 3)
#define ACCELEMU_PTE_SPARSE (1 << 4) /* No memory behind it. */
#define ACCELEMU_PTE_VRAM (1 << 5) /* The address is in VRAM, and does not pass the IOMMU. */
#define ACCELEMU_PTE_ADDRESS_MASK 0x7ffffffffffff000ull

#endif
