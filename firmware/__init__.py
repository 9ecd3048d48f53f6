"""The hardware: virtual time, memories, queue firmware, engines and device profiles."""
