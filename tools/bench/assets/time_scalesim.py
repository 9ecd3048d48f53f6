"""Times one GEMM in SCALE-Sim, under the Python that has it: M N K ROWS COLUMNS DATAFLOW.

The set-up is that of its own configs/scale.cfg, and it writes no traces. The answer is JSON.
"""

import contextlib
import importlib
import json
import sys
import tempfile
import time
from pathlib import Path

_CONFIG = """
[general]
run_name = gemm
[run_presets]
InterfaceBandwidth = CALC
UseRamulatorTrace = False
[architecture_presets]
ArrayHeight = {}
ArrayWidth = {}
Dataflow = {}
IfmapSramSzkB = 64
FilterSramSzkB = 64
OfmapSramSzkB = 64
IfmapOffset = 0
FilterOffset = 10000000
OfmapOffset = 20000000
ReadRequestBuffer = 32
WriteRequestBuffer = 32
[layout]
IfmapCustomLayout = False
IfmapSRAMBankBandwidth = 10
IfmapSRAMBankNum = 10
IfmapSRAMBankPort = 2
FilterCustomLayout = False
FilterSRAMBankBandwidth = 10
FilterSRAMBankNum = 10
FilterSRAMBankPort = 2
[sparsity]
SparsitySupport = false
"""


def main(m: str, n: str, k: str, *array: str) -> None:
    scalesim = importlib.import_module("scalesim.scale_sim").scalesim
    files = {
        "config": _CONFIG.format(*array),
        "topology": f"Layer,M,N,K,\ngemm,{m},{n},{k},\n",
        "layout": "Layer,\n",
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        paths = {name: str(Path(folder, name)) for name in files}
        for name, text in files.items():
            Path(paths[name]).write_text(text)
        simulator = scalesim(save_disk_space=True, verbose=False, input_type_gemm=True, **paths)
        start = time.process_time()
        simulator.run_scale(folder)
        seconds = time.process_time() - start
    [layer] = simulator.runner.single_layer_sim_object_list
    peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    cycles = int(layer.total_cycles - layer.stall_cycles)
    print(json.dumps({"seconds": seconds, "mib": peak_kib / 1024, "cycles": cycles}))


if __name__ == "__main__":
    main(*sys.argv[1:])
