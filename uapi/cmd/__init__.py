"""The command packet format of `accelemu_cmd.h`, which says what each field means.

The runtime and the firmware share one vocabulary: the builder encodes these objects, the firmware
decodes buffers back into them, and a Python op hands them to the engines directly.
"""
