"""`accelemu run topology.csv`: SCALE-Sim's layer lists, read, run on any device and tabulated."""
