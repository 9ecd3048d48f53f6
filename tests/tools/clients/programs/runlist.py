"""Run xrt_matmul.py's kernel as a list, which XRT chains, into the slices of one buffer."""

import numpy as np
import pyxrt
from xrt_matmul import RUN_CONTROL_CODE, SIZE, a, b, code, context, control, inputs, kernel, upload

COUNT, STEP = 3, SIZE * SIZE * 4

whole = upload(5, np.zeros((COUNT, SIZE, SIZE), np.int32))
slices = [pyxrt.bo(whole, STEP, index * STEP) for index in range(COUNT)]
runs = [pyxrt.run(kernel) for _ in slices]
chain = pyxrt.runlist(context)
for run, result in zip(runs, slices, strict=True):
    for index, argument in enumerate((RUN_CONTROL_CODE, control, len(code), *inputs, result)):
        run.set_arg(index, argument)
    chain.add(run)
chain.execute()
chain.wait()
results = np.frombuffer(whole.map(), np.int32).reshape(COUNT, SIZE, SIZE)
print(sum(np.array_equal(each, a.astype(np.int32) @ b) for each in results), "of", COUNT)
del chain
