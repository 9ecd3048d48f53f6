"""The emulator's own speed and memory targets, measured by `accelemu bench`.

Each module here but `harness` holds the benchmarks of one subject: functions marked `@benchmark`
that yield `Result`s. Targets are ratios to a yardstick measured in the same run, so that they mean
the same on a fast machine and a slow one.
"""
