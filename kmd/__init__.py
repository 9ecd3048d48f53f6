"""The kernel-mode driver: files, buffers, GPUVM, fences, the scheduler and one driver per family.

Programs reach it only through the system calls of `accelemu.uapi.Syscalls`.
"""
