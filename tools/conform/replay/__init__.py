"""Runs the scenario language of `recordings/` through `uapi.Syscalls`, as `replay.c` does in C."""

from accelemu.tools.conform.replay.player import RECORDINGS, Line, replay_file

__all__ = ["RECORDINGS", "Line", "replay_file"]
