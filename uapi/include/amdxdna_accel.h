/*
 * amdxdna: AMD's XDNA NPUs, as driver version 0.10 presents those with kernel queues.
 *
 * Layouts and numbers are Linux's. The rules that go with them are in docs/rules/xdna.md.
 */
#ifndef ACCELEMU_AMDXDNA_ACCEL_H
#define ACCELEMU_AMDXDNA_ACCEL_H

#include "drm.h"

#define AMDXDNA_INVALID_CMD_HANDLE 0xFFFFFFFFFFFFFFFFULL
#define AMDXDNA_INVALID_ADDR 0xFFFFFFFFFFFFFFFFULL
#define AMDXDNA_INVALID_CTX_HANDLE 0
#define AMDXDNA_INVALID_BO_HANDLE 0
#define AMDXDNA_INVALID_FENCE_HANDLE 0
#define AMDXDNA_INVALID_DOORBELL_OFFSET 0xFFFFFFFFU

/* Contexts. */

#define AMDXDNA_QOS_REALTIME_PRIORITY 0x100
#define AMDXDNA_QOS_HIGH_PRIORITY 0x180
#define AMDXDNA_QOS_NORMAL_PRIORITY 0x200
#define AMDXDNA_QOS_LOW_PRIORITY 0x280

/* gops, fps and latency (ms) choose the clock. A priority not listed above means high. */
struct amdxdna_qos_info {
	__u32 gops;
	__u32 fps;
	__u32 dma_bandwidth;
	__u32 latency;
	__u32 frame_exec_time;
	__u32 priority; /* AMDXDNA_QOS_* */
};

/* The file needs a mapped heap first. num_tiles counts cores, four to a column. */
struct amdxdna_drm_create_hwctx {
	__u64 ext;
	__u64 ext_flags;
	__u64 qos_p; /* struct amdxdna_qos_info[1] */
	__u32 umq_bo;
	__u32 log_buf_bo;
	__u32 max_opc;
	__u32 num_tiles;
	__u32 mem_size;
	__u32 umq_doorbell;   /* out */
	__u32 handle;         /* out */
	__u32 syncobj_handle; /* out: command n signals point n */
};

struct amdxdna_drm_destroy_hwctx {
	__u32 handle;
	__u32 pad;
};

/* A compute unit: an overlay in a DEV buffer, and one of its functions. */
struct amdxdna_cu_config {
	__u32 cu_bo;
	__u8 cu_func;
	__u8 pad[3];
};

/* num_cus of struct amdxdna_cu_config follow. */
struct amdxdna_hwctx_param_config_cu {
	__u16 num_cus;
	__u16 pad[3];
};

enum amdxdna_drm_config_hwctx_param {
	DRM_AMDXDNA_HWCTX_CONFIG_CU,      /* param_val points to the CUs */
	DRM_AMDXDNA_HWCTX_ASSIGN_DBG_BUF, /* param_val is a handle */
	DRM_AMDXDNA_HWCTX_REMOVE_DBG_BUF,
};

struct amdxdna_drm_config_hwctx {
	__u32 handle;
	__u32 param_type; /* enum amdxdna_drm_config_hwctx_param */
	__u64 param_val;
	__u32 param_val_size;
	__u32 pad;
};

/* Buffers. */

enum amdxdna_bo_type {
	AMDXDNA_BO_INVALID = 0,
	AMDXDNA_BO_SHMEM = 1,
	AMDXDNA_BO_SHARE = 1,    /* host memory, which the device reaches at the process's address */
	AMDXDNA_BO_DEV_HEAP = 2, /* 64 MiB or a multiple, which the firmware can reach */
	AMDXDNA_BO_DEV = 3,      /* a piece of the heap */
	AMDXDNA_BO_CMD = 4,
};

struct amdxdna_drm_va_entry {
	__u64 vaddr;
	__u64 len;
};

/* num_entries of struct amdxdna_drm_va_entry follow. With none, dmabuf_fd is the memory. */
struct amdxdna_drm_va_tbl {
	__s32 dmabuf_fd;
	__u32 num_entries;
};

struct amdxdna_drm_create_bo {
	__u64 flags;
	__u64 vaddr; /* 0, or points to a struct amdxdna_drm_va_tbl */
	__u64 size;
	__u32 type; /* enum amdxdna_bo_type */
	__u32 handle; /* out */
};

struct amdxdna_drm_get_bo_info {
	__u64 ext;
	__u64 ext_flags;
	__u32 handle;
	__u32 pad;
	__u64 map_offset; /* out; each of the three may be AMDXDNA_INVALID_ADDR */
	__u64 vaddr;
	__u64 xdna_addr;
};

#define SYNC_DIRECT_TO_DEVICE 0U
#define SYNC_DIRECT_FROM_DEVICE 1U

struct amdxdna_drm_sync_bo {
	__u32 handle;
	__u32 direction; /* SYNC_DIRECT_* */
	__u64 offset;
	__u64 size;
};

/* Commands. The packet in a command buffer is described in amdxdna_ert.h. */

enum amdxdna_cmd_type {
	AMDXDNA_CMD_SUBMIT_EXEC_BUF,
	AMDXDNA_CMD_SUBMIT_DEPENDENCY, /* refused */
	AMDXDNA_CMD_SUBMIT_SIGNAL,     /* refused */
};

struct amdxdna_drm_exec_cmd {
	__u64 ext;
	__u64 ext_flags;
	__u32 hwctx;
	__u32 type; /* enum amdxdna_cmd_type */
	__u64 cmd_handles; /* the one handle itself */
	__u64 args; /* __u32[arg_count]: handles, which the job keeps alive */
	__u32 cmd_count;
	__u32 arg_count;
	__u64 seq; /* out */
};

struct amdxdna_drm_wait_cmd {
	__u32 hwctx;
	__u32 timeout;
	__u64 seq;
};

/* GET_INFO. */

enum amdxdna_drm_get_param {
	DRM_AMDXDNA_QUERY_AIE_STATUS = 0,
	DRM_AMDXDNA_QUERY_AIE_METADATA = 1,
	DRM_AMDXDNA_QUERY_AIE_VERSION = 2,
	DRM_AMDXDNA_QUERY_CLOCK_METADATA = 3,
	DRM_AMDXDNA_QUERY_SENSORS = 4,
	DRM_AMDXDNA_QUERY_HW_CONTEXTS = 5,
	DRM_AMDXDNA_QUERY_FIRMWARE_VERSION = 8,
	DRM_AMDXDNA_GET_POWER_MODE = 9,
	DRM_AMDXDNA_QUERY_TELEMETRY = 10,
	DRM_AMDXDNA_GET_FORCE_PREEMPT_STATE = 11,
	DRM_AMDXDNA_QUERY_RESOURCE_INFO = 12,
	DRM_AMDXDNA_GET_FRAME_BOUNDARY_PREEMPT_STATE = 13,
};

struct amdxdna_drm_get_info {
	__u32 param; /* enum amdxdna_drm_get_param */
	__u32 buffer_size;
	__u64 buffer;
};

struct amdxdna_drm_query_aie_status {
	__u64 buffer;
	__u32 buffer_size;
	__u32 cols_filled; /* out: a bit for each column that holds a context */
};

struct amdxdna_drm_query_aie_version {
	__u32 major;
	__u32 minor;
};

struct amdxdna_drm_query_aie_tile_metadata {
	__u16 row_count;
	__u16 row_start;
	__u16 dma_channel_count;
	__u16 lock_count;
	__u16 event_reg_count;
	__u16 pad[3];
};

struct amdxdna_drm_query_aie_metadata {
	__u32 col_size;
	__u16 cols;
	__u16 rows;
	struct amdxdna_drm_query_aie_version version;
	struct amdxdna_drm_query_aie_tile_metadata core;
	struct amdxdna_drm_query_aie_tile_metadata mem;
	struct amdxdna_drm_query_aie_tile_metadata shim;
};

struct amdxdna_drm_query_clock {
	__u8 name[16];
	__u32 freq_mhz;
	__u32 pad;
};

struct amdxdna_drm_query_clock_metadata {
	struct amdxdna_drm_query_clock mp_npu_clock;
	struct amdxdna_drm_query_clock h_clock;
};

enum amdxdna_sensor_type {
	AMDXDNA_SENSOR_TYPE_POWER,
	AMDXDNA_SENSOR_TYPE_COLUMN_UTILIZATION,
};

/* The reading is input x 10^unitm units. */
struct amdxdna_drm_query_sensor {
	__u8 label[64];
	__u32 input;
	__u32 max;
	__u32 average;
	__u32 highest;
	__u8 status[64];
	__u8 units[16];
	__s8 unitm;
	__u8 type;
	__u8 pad[6];
};

struct amdxdna_drm_query_hwctx {
	__u32 context_id;
	__u32 start_col;
	__u32 num_col;
	__u32 pad;
	__s64 pid;
	__u64 command_submissions;
	__u64 command_completions;
	__u64 migrations;
	__u64 preemptions;
	__u64 errors;
};

struct amdxdna_drm_query_firmware_version {
	__u32 major;
	__u32 minor;
	__u32 patch;
	__u32 build;
};

enum amdxdna_power_mode_type {
	POWER_MODE_DEFAULT, /* the clock follows the contexts' QoS */
	POWER_MODE_LOW,
	POWER_MODE_MEDIUM,
	POWER_MODE_HIGH,
	POWER_MODE_TURBO,
};

struct amdxdna_drm_get_power_mode {
	__u8 power_mode;
	__u8 pad[7];
};

/* map_num_elements __u32 follow, the handle in each firmware slot, and then the firmware's data. */
struct amdxdna_drm_query_telemetry_header {
	__u32 major;
	__u32 minor;
	__u32 type;
	__u32 map_num_elements;
};

struct amdxdna_drm_attribute_state {
	__u8 state;
	__u8 pad[7];
};

struct amdxdna_drm_get_resource_info {
	__u64 npu_clk_max;
	__u64 npu_tops_max;
	__u64 npu_task_max;
	__u64 npu_tops_curr;
	__u64 npu_task_curr;
};

/* GET_ARRAY. */

#define DRM_AMDXDNA_HW_CONTEXT_ALL 0
#define DRM_AMDXDNA_HW_LAST_ASYNC_ERR 2
#define DRM_AMDXDNA_BO_USAGE 6

struct amdxdna_drm_get_array {
	__u32 param;
	__u32 element_size;
	__u32 num_element;
	__u32 pad;
	__u64 buffer;
};

#define AMDXDNA_HWCTX_STATE_IDLE 0
#define AMDXDNA_HWCTX_STATE_ACTIVE 1

struct amdxdna_drm_hwctx_entry {
	__u32 context_id;
	__u32 start_col;
	__u32 num_col;
	__u32 hwctx_id;
	__s64 pid;
	__u64 command_submissions;
	__u64 command_completions;
	__u64 migrations;
	__u64 preemptions;
	__u64 errors;
	__u64 priority;
	__u64 heap_usage;
	__u64 suspensions;
	__u32 state;
	__u32 pasid;
	__u32 gops;
	__u32 fps;
	__u32 dma_bandwidth;
	__u32 latency;
	__u32 frame_exec_time;
	__u32 txn_op_idx;
	__u32 ctx_pc;
	__u32 fatal_error_type;
	__u32 fatal_error_exception_type;
	__u32 fatal_error_exception_pc;
	__u32 fatal_error_app_module;
	__u32 pad;
};

struct amdxdna_async_error {
	__u64 err_code;
	__u64 ts_us;
	__u64 ex_err_code; /* column in bits 7:0, row in 15:8 */
};

struct amdxdna_drm_bo_usage {
	__s64 pid; /* in */
	__u64 total_usage;
	__u64 internal_usage;
	__u64 heap_usage;
};

/* SET_STATE, which needs CAP_SYS_ADMIN. */

enum amdxdna_drm_set_param {
	DRM_AMDXDNA_SET_POWER_MODE,
	DRM_AMDXDNA_WRITE_AIE_MEM, /* refused */
	DRM_AMDXDNA_WRITE_AIE_REG, /* refused */
	DRM_AMDXDNA_SET_FORCE_PREEMPT,
	DRM_AMDXDNA_SET_FRAME_BOUNDARY_PREEMPT,
};

struct amdxdna_drm_set_state {
	__u32 param; /* enum amdxdna_drm_set_param */
	__u32 buffer_size;
	__u64 buffer;
};

struct amdxdna_drm_set_power_mode {
	__u8 power_mode;
	__u8 pad[7];
};

#define DRM_IOCTL_AMDXDNA_CREATE_HWCTX \
	DRM_IOWR(DRM_COMMAND_BASE + 0, struct amdxdna_drm_create_hwctx)
#define DRM_IOCTL_AMDXDNA_DESTROY_HWCTX \
	DRM_IOWR(DRM_COMMAND_BASE + 1, struct amdxdna_drm_destroy_hwctx)
#define DRM_IOCTL_AMDXDNA_CONFIG_HWCTX \
	DRM_IOWR(DRM_COMMAND_BASE + 2, struct amdxdna_drm_config_hwctx)
#define DRM_IOCTL_AMDXDNA_CREATE_BO DRM_IOWR(DRM_COMMAND_BASE + 3, struct amdxdna_drm_create_bo)
#define DRM_IOCTL_AMDXDNA_GET_BO_INFO DRM_IOWR(DRM_COMMAND_BASE + 4, struct amdxdna_drm_get_bo_info)
#define DRM_IOCTL_AMDXDNA_SYNC_BO DRM_IOWR(DRM_COMMAND_BASE + 5, struct amdxdna_drm_sync_bo)
#define DRM_IOCTL_AMDXDNA_EXEC_CMD DRM_IOWR(DRM_COMMAND_BASE + 6, struct amdxdna_drm_exec_cmd)
#define DRM_IOCTL_AMDXDNA_GET_INFO DRM_IOWR(DRM_COMMAND_BASE + 7, struct amdxdna_drm_get_info)
#define DRM_IOCTL_AMDXDNA_SET_STATE DRM_IOWR(DRM_COMMAND_BASE + 8, struct amdxdna_drm_set_state)
#define DRM_IOCTL_AMDXDNA_WAIT_CMD DRM_IOW(DRM_COMMAND_BASE + 9, struct amdxdna_drm_wait_cmd)
#define DRM_IOCTL_AMDXDNA_GET_ARRAY DRM_IOWR(DRM_COMMAND_BASE + 10, struct amdxdna_drm_get_array)

#endif
