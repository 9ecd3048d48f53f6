import numpy as np


def negate(source, result):
    result[:16].view(np.int32)[:] = -source[:16].view(np.int32)
