"""Unmodified Linux programs on an emulated machine: a preload library in C, and its server.

`csrc/` forwards libc's calls on emulated files over a socket, and knows no driver. The server turns
each into the system call of a `kmd` process, in virtual time that is paced by the wall clock.
"""
