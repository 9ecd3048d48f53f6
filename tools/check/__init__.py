"""The checker behind `--check`: happens-before over everything that orders work.

    clocks      vector clocks for the host and the agents of jobs, and the marks between jobs
    regions     the geometry of strided ranges, and an index of them
    shadow      for one memory, who last wrote and read each range
    memories    what else is known of a scratchpad or a buffer
    buffers     which buffer an address names
    watched     the numpy view through which the host's accesses are seen
    misuse      the rules that concern one command
    caches      stale data behind a device's data cache
    job         the probe of one job; host is that of the runtime and the kernel
    findings    what is reported, and wording how it reads
    stops       looking into scratchpads in mid-run

It listens through `uapi.probe` and `firmware.control.probe`, and never acts on the machine.
"""
