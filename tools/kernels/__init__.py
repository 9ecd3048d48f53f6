"""What `accelemu compile` does with a kernel: finds its launch, and times variants of it."""
