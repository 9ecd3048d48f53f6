"""The userspace runtime."""
