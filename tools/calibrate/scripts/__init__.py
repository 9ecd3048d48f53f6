"""Scripts for `accelemu run`: the published kernels that no built-in workload matches.

They exist to be timed, so their operands are buffers of zeros that the host never touches.
"""
