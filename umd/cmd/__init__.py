"""Building command buffers: the level below any kernel language."""
