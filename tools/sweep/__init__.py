"""Sweeps: one workload over a grid of devices, figures, parameters, policies and seeds."""
