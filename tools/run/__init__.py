"""The parts of `accelemu run`: its request, users' files and scripts, and what it measures."""
