"""From a Python function to the IR.

Python itself evaluates a kernel's expressions, on values whose operators record ops. Only its
control flow is interpreted here, since a loop or a branch may have to be left to the device.
"""
