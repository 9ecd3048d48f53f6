"""`accelemu fuse`: the same tasks under six strategies, and what their traces show."""
