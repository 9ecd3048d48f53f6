"""The runtime for Ascend devices."""
