"""Generated kernels give numpy's result and a clean check, on every family.

For a longer search: `KERNEL_SEEDS=0:2000 pytest -m "" tests/umd/compiler/test_random_kernels.py`. A
failure prints its kernel, and its seed alone repeats it.
"""

import importlib.util
import os
import random

import numpy as np
import pytest
from random_kernels import generate

from accelemu.tools import open_machine
from accelemu.umd.compiler import Options
from accelemu.umd.compiler.errors import DoesNotFitError

SEEDS = [
    pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 3))
    for seed in range(*map(int, os.environ.get("KERNEL_SEEDS", "0:24").split(":")))
]
SCRATCHPADS = {
    "hexagon-v79": "vtcm.bytes",
    "xdna-npu4": None,  # A core's 64 KiB hold only four of the largest tiles anyway.
    "aic100": "vtcm.bytes",
    "ascend-a2": "buffers.ub_bytes",
    "ascend-950": "buffers.ub_bytes",
    "gpu": "simt.register_file_bytes",
    "systolic": "sram.unified_bytes",
    "generic": "engines.scratchpad_bytes",
}


def load(source, path):
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.generated


async def run(kernel, case, profile, overrides, seed):
    """A third are generic in their shapes, and a third have one pass off."""
    arguments = case.fresh_arguments()
    async with open_machine(profile, seed=seed, overrides=overrides, check=True) as machine:
        device = await machine.open_device()
        options = Options(dynamic=seed % 3 == 1 and case.dynamic)
        try:
            passes = kernel.compile(device, *arguments, options=options).passes
            if seed % 3 == 2:
                options = Options(disable=random.Random(seed).choice(passes))
            print(overrides, options)
            await kernel.run(device, *arguments, options=options)
        except DoesNotFitError:
            return None
    assert not machine.findings
    return arguments


@pytest.mark.parametrize("profile", SCRATCHPADS)
@pytest.mark.parametrize("seed", SEEDS)
async def test_a_generated_kernel_matches_numpy(virtual_clock, tmp_path, seed, profile):
    """The scratchpad starts too small and doubles until the kernel fits, which forces reuse."""
    case = generate(seed)
    print(case.source, [getattr(each, "shape", each) for each in case.arguments])
    kernel, key = load(case.source, tmp_path / f"seed_{seed}.py"), SCRATCHPADS[profile]
    overrides = {"aicore.count": 1 + seed % 2} if "ascend" in profile else {}
    for doublings in range(6 if key else 1):
        sizes = {key: 4 * case.tile_bytes << doublings} if key else {}
        if results := await run(kernel, case, profile, overrides | sizes, seed):
            break
    else:
        pytest.skip("its tiles do not fit")
    for result, expected in zip(results, case.expected(), strict=True):
        np.testing.assert_array_equal(result, expected)
