"""A crossbar takes long to be given a square of weights, and then a row of inputs at each step."""

from math import ceil

from accelemu.umd import Matmul

FIGURES = {"crossbar.side": 64, "crossbar.write_ns": 5000.0, "crossbar.step_ns": 10.0}


def compute_ns(command, figures):
    if not isinstance(command, Matmul):
        return None
    side = figures["crossbar.side"]
    squares = ceil(command.k / side) * ceil(command.n / side)
    return squares * (figures["crossbar.write_ns"] + command.m * figures["crossbar.step_ns"])
