"""A first result with no Trio. Run it with `python`, or paste it into a notebook."""

import numpy as np

from accelemu.tools import BlockingMachine

machine = BlockingMachine("hexagon-v79")
c = machine.open_device().matmul(np.ones((100, 300)), np.ones((300, 50)))
print(c[0, 0], "after", machine.now / 1e6, "virtual microseconds")
