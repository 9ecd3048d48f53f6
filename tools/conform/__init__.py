"""The conformance suite: named cases, and the replay of what a real kernel answered.

Both reach a driver only through `uapi.Syscalls`, so they run on the emulator and on Linux alike.
"""
