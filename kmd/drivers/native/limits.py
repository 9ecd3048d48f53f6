"""The limits that DEV_QUERY states. A call that would pass one is refused, with no effect."""

MAX_BO_SIZE = 1 << 36
MAX_VMS = 128
MAX_GROUPS = 128
MAX_QUEUES = 32
MAX_ARRAY_COUNT = 4096
MAX_PENDING_JOBS = 1 << 17
MAX_PAGE_TABLES = 1 << 15
