"""Machines and the command line."""
