"""The log in which REPORT packets leave records for the host, as `accelemu_cmd.h` lays it out."""

import struct

LOG_HEADER = struct.Struct("<qqq")
"""`struct accelemu_log`: capacity, used and dropped."""

RECORD = struct.Struct("<qqqq16q")
"""`struct accelemu_log_record`: site, block, rows, columns and values. Doubles follow it."""

FP16_LIMIT = 65520.0
"""The least magnitude that rounds to infinity in fp16."""
