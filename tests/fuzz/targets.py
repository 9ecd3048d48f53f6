"""What to fuzz. Each target takes any bytes, and may refuse them only in its documented way."""

import contextlib
import gzip
import itertools
import mmap
import struct
import tempfile
from pathlib import Path

import numpy as np
import trio
from click.testing import CliRunner

from accelemu.firmware.control.decoder import decode
from accelemu.firmware.core import Fault
from accelemu.firmware.platform.iommu import Aperture
from accelemu.firmware.platform.mailbox import BadMessage, Ring
from accelemu.firmware.profile import PROFILE_DIR
from accelemu.tools import VirtualClock, open_machine
from accelemu.tools.cli import cli
from accelemu.tools.faults import KINDS, parse_faults
from accelemu.tools.machine import load_profiles
from accelemu.uapi import InputError, abi
from accelemu.uapi.clock import SEC
from accelemu.uapi.cmd.tiles import DType, Layout, Tile
from accelemu.uapi.headers import RequestFields
from accelemu.uapi.structs import constants
from accelemu.umd import (
    VTCM,
    CommandBuilder,
    Copy,
    GpuBuilder,
    HexagonBuilder,
    JobError,
    Matmul,
    Vector,
    VectorOp,
)
from accelemu.umd.ascend import L1, UB, AscendBuilder, CopyPad, Move, Pipe, TaskType

RUN_COMMANDS = ("gpu", "hexagon-v79", "ascend-a2", "ascend-950", "systolic")
LIMITS = {"control.max_steps": 100, "control.max_while_steps": 100, "host.memory_bytes": 1 << 28}
PROFILES = {
    name: load_profiles([name], LIMITS | {"recovery.job_limit_ms": 100, "recovery.timeout_ms": 20})
    for name in RUN_COMMANDS
} | {name: load_profiles([name], LIMITS) for name in ("xdna-npu4", "aic100")}
NAMES = list(PROFILES)
OPCODES = sorted({value for name, value in constants.items() if name.startswith("MSG_OP_")})
USER_MEMORY, MAP_FIXED = 0x10000, 0x10


def on_machine(name, body, **options):
    async def main():
        async with open_machine(*PROFILES[name], **options) as machine:
            await body(machine)

    trio.run(main, clock=VirtualClock())


@contextlib.contextmanager
def saved(data, suffix):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"input{suffix}")
        path.write_bytes(data)
        yield path


def commands(data):
    """A byte that picks the device, and a command buffer, which is run if it decodes."""
    code = data[1 : 1 + (len(data) - 1) // 8 * 8]
    try:
        if not decode(code):
            return
    except Fault:
        return

    async def run(machine):
        device = await machine.open_device()
        with contextlib.suppress(JobError):
            await (await device.stream()).run(code, await device.buffer(1 << 16), blocks=2)

    # The top bit of that byte attaches the checker.
    on_machine(RUN_COMMANDS[data[0] % 128 % len(RUN_COMMANDS)], run, check=data[0] >= 128)


def commands_seeds():
    cb = CommandBuilder()
    tile = Tile(cb.arg(0), DType.F16).packed(32, 32)
    with cb.loop(0, 3) as index, cb.when(index < 2):
        cb.store(cb.arg(0), cb.load(cb.arg(0) + 8) + index)
    programs = [bytes(cb)]
    for command in (
        Copy(cb.arg(0), cb.arg(0) + 4096, 128, 4),
        Vector(VectorOp.ADD, tile, 32, 32, tile, tile),
        Matmul(tile, tile, tile, 32, 32, 32),
    ):
        cb = CommandBuilder()
        cb.label("work")
        cb.run(command)
        cb.delay(1e-6)
        programs.append(bytes(cb))
    own = [(0, _gpu_kernel()), (1, _hexagon_kernel()), (2, _ascend_kernel()), (3, _ascend_kernel())]
    seeds = [*itertools.product(range(len(RUN_COMMANDS)), programs), *own]
    return [bytes([device + check]) + bytes(code) for device, code in seeds for check in (0, 128)]


def _gpu_kernel():
    kernel = GpuBuilder(40, shared_bytes=160)
    kernel.run(Copy(kernel.shared, kernel.arg(0), 160))
    with kernel.lanes() as lane:
        with kernel.when(lane % 2):
            kernel.store(kernel.shared + 4 * lane, kernel.load(kernel.arg(0) + 4 * lane))
        kernel.barrier()
        with kernel.loop(lane % 3) as trip, kernel.repeat_while(trip > 5):
            kernel.nop()
        kernel.store(kernel.arg(0) + 4 * lane, kernel.math(VectorOp.EXP, lane // 2))
    return kernel


def _hexagon_kernel():
    cb = HexagonBuilder()
    cb.allot("tiles", VTCM, 8192)
    with cb.fork(2) as thread:
        cb.dma_push(Copy(VTCM + 4096 * thread, cb.arg(0), 4096))
        cb.dma_pop()
    a, b, c = (
        Tile(VTCM + 2048 * index, DType.F16, layout).packed(32, 32)
        for index, layout in enumerate((Layout.HMX, Layout.HMX_WEIGHT, Layout.HMX))
    )
    cb.hmx_push(Matmul(c, a, b, 32, 32, 32))
    cb.hmx_pop()
    cb.cache_flush(cb.arg(0), 64)
    cb.retire()
    return cb


def _ascend_kernel():
    cb, x = AscendBuilder(TaskType.MIX), Tile(UB, DType.F32)
    with cb.on_vector():
        cb.post(CopyPad(UB, cb.arg(0), 250))
        cb.set_flag(Pipe.MTE2, Pipe.V)
        cb.wait_flag(Pipe.MTE2, Pipe.V)
        cb.post(Vector(VectorOp.MUL, x, 1, 64, x, x))
        cb.cross_set(Pipe.MTE3, 1)
    with cb.on_cube():
        cb.cross_wait(Pipe.MTE2, 1)
        plain, fractal = Tile(cb.arg(0), DType.F16), Tile(L1, DType.F16, Layout.NZ)
        cb.post(Move(fractal.packed(16, 16), plain.packed(16, 16), 16, 16))
        cb.atomic_add(Pipe.FIX, cb.arg(0) + 1024)
    return cb


def mailbox(data):
    """The bytes of an XDNA ring, and then the same as requests to the firmware's management."""
    sram, memory = Aperture("SRAM", 4096), np.frombuffer(bytearray(data[:136].ljust(136)), np.uint8)
    at = sram.map(memory)
    info = abi.mailbox_ring_info(buf_addr=at + 8, buf_size=128, head_addr=at, tail_addr=at + 4)
    ring = Ring(sram, info)
    with contextlib.suppress(BadMessage):
        for _ in range(9):
            if ring.read() is None:
                break
        else:
            raise AssertionError("more messages than the ring can hold")

    async def run(machine):
        await (await machine.open_device()).context(columns=1)
        for start in range(0, min(len(data), 128) - 1, 32):
            payload = data[start + 2 :][: data[start + 1] % 8 * 4]
            with contextlib.suppress(OSError):
                await machine.kernel.devices[0].management.call(
                    OPCODES[data[start] % len(OPCODES)], payload + bytes(-len(payload) % 4)
                )

    on_machine("xdna-npu4", run)


def mailbox_seeds():
    return [bytes([op, words]) + bytes(30) for op in range(len(OPCODES)) for words in (1, 2, 5, 7)]


def ioctls(data):
    """A byte that picks the device, and calls: a byte for the request, then its argument.

    The whole input is also mapped at `USER_MEMORY`, for pointers to point into.
    """

    async def run(machine):
        process, table = machine.process(), list(machine.kernel.devices[0].table.values())
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED
        memory = await process.mmap(-1, 1 << 16, flags=flags, address=USER_MEMORY)
        assert memory.address == USER_MEMORY
        memory.data[: len(data)] = np.frombuffer(data, np.uint8)
        at_boot = set(machine.kernel.allocated()) - {"RAM bytes"}
        fd, at = await process.open(machine.nodes[0]), 1
        while at < len(data):
            request = table[data[at] % len(table)].request
            with contextlib.suppress(OSError), trio.move_on_after(0.1):
                await process.ioctl(fd, request, USER_MEMORY + at + 1)
            at += 1 + RequestFields.of(request).size
        await process.exit()
        await machine.sim.sleep(100 * SEC)
        assert set(machine.kernel.allocated()) <= at_boot

    if data:
        on_machine(("gpu", "xdna-npu4", "aic100")[data[0] % 3], run)


def ioctls_seeds():
    fillers = (bytes(64), struct.pack("<II", 1, 0) * 8, struct.pack("<QQ", 4096, USER_MEMORY) * 4)
    fillers += (struct.pack("<QII", USER_MEMORY + 16, 1, 1) * 4,)
    return [bytes([dev, nr]) + each for dev in range(3) for nr in range(36) for each in fillers]


def profile(data):
    async def boot(path):
        async with open_machine(path):
            pass

    with saved(data, ".toml") as path, contextlib.suppress(InputError):
        trio.run(boot, path, clock=VirtualClock())


def profile_seeds():
    short = [f'base = "{name}"\n[host]\nioctl_ns = {{value = 5}}\n'.encode() for name in NAMES]
    return short + [path.read_bytes() for path in PROFILE_DIR.glob("[!_]*.toml")]


def faults(data):
    with saved(data, ".toml") as path:
        for each in (path, data.decode(errors="replace").removesuffix(".toml")):
            with contextlib.suppress(InputError):
                parse_faults(each)


def faults_seeds():
    texts = [f"{kind}:at=1.5ms,nth=2,times=all,chance=0.5" for kind in KINDS]
    texts += ["late-reply:opcode=0x18,delay=3us", '[[fault]]\nkind = "slow-engine"\nfactor = 2.5\n']
    return [text.encode() for text in texts]


def trace(data):
    with saved(data, ".trace") as path:
        for command in (["summary"], ["check"], ["critical-path"], ["fences"], ["timeline"]):
            result = CliRunner().invoke(cli, ["trace", *command, str(path)], catch_exceptions=False)
            if result.exit_code == 2:
                return


def trace_seeds():
    with saved(b"", ".jsonl") as path:
        CliRunner().invoke(cli, ["run", "noop", "--device", "gpu", "--trace", str(path)])
        ours, text = path.read_bytes(), path.with_suffix(".txt")
        CliRunner().invoke(cli, ["trace", "export", str(path), "--format=ftrace", "-o", str(text)])
        return [ours, gzip.compress(ours), text.read_bytes()]


TARGETS = {
    "commands": (commands, commands_seeds),
    "mailbox": (mailbox, mailbox_seeds),
    "ioctls": (ioctls, ioctls_seeds),
    "profile": (profile, profile_seeds),
    "faults": (faults, faults_seeds),
    "trace": (trace, trace_seeds),
}
