"""The op library."""
