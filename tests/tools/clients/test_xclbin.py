"""Packaging and stand-ins, as far as they can be tested without XRT."""

import json
from pathlib import Path

import numpy as np
import pytest
from command_line import accelemu

from accelemu.tools import BlockingMachine
from accelemu.tools.clients.stand_ins import load_stand_ins
from accelemu.tools.clients.xclbin import read_overlays, write_xclbin
from accelemu.uapi.errors import InputError
from accelemu.umd.xdna import Program

NOP = Path(__file__).parent / "programs" / "nop.xclbin"
"""Made by XRT's own xclbinutil."""
PLACEHOLDER = b"placeholder overlay: configures nothing\n"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def package(line, status=0):
    return accelemu(f"xclbin {line}", status=status)


def test_the_vendors_container_is_read():
    assert read_overlays(NOP.read_bytes(), "nop") == [PLACEHOLDER]


def test_a_damaged_container_is_refused_or_read_but_nothing_else(rng):
    whole = write_xclbin(b"image", 2)
    with pytest.raises(InputError, match="cut short"):
        read_overlays(whole[:900], "cut")
    refused = 0
    for at in range(len(whole)):
        try:
            read_overlays(whole[:at] + b"\xff" + whole[at + 1 :], "damaged")
        except InputError:
            refused += 1
    assert 0 < refused < len(whole) // 10


def test_xrt_can_tell_two_programs_apart_by_their_uuids():
    images = [write_xclbin(*each) for each in ((b"a", 1), (b"a", 1), (b"b", 1), (b"a", 2))]
    assert images[0] == images[1]
    assert len({image[0x1A0:0x1B0] for image in images}) == 3


def test_the_files_and_the_reported_layout_are_enough_to_multiply(rng):
    report = json.loads(package("matmul -p m=50 -p k=70 -p n=30 -p columns=2 --json").stdout)
    [overlay] = read_overlays(Path("matmul.xclbin").read_bytes(), "ours")
    program = Program(overlay, Path("matmul.bin").read_bytes(), report["columns"])
    a, b, c = (
        np.zeros(each["shape"], each["dtype"], "F" if each["order"] == "column-major" else "C")
        for each in report["buffers"]
    )
    a[:50, :70], b[:70, :30] = rng.integers(-99, 99, (50, 70)), rng.integers(-99, 99, (70, 30))
    with BlockingMachine("xdna-npu4") as machine:
        device = machine.open_device()
        buffers = [device.upload(each.ravel("K")) for each in (a, b, c)]
        device.context(program).run(program, *buffers)
        assert np.array_equal(buffers[2].array.reshape(c.shape), a.astype(np.int32) @ b)


@pytest.mark.parametrize(("size", "padded"), [(256, False), (768, False), (100, True)])
def test_matrices_are_padded_only_if_they_must_be_and_then_it_is_said(size, padded):
    result = package(f"matmul -p m={size} -p k={size} -p n={size} --json")
    shapes = [each["shape"] for each in json.loads(result.stdout)["buffers"]]
    assert (shapes != [[size, size]] * 3, "must pad" in result.stderr) == (padded, padded)


def test_a_script_gives_any_program():
    Path("mine.py").write_text(
        "from accelemu.umd.xdna import Program\n"
        "async def main(machine, columns=1):\n"
        "    return Program(b'overlay', b'code!', columns)\n"
    )
    assert "on 3 columns" in package("mine.py -p columns=3").stdout
    assert read_overlays(Path("mine.xclbin").read_bytes(), "ours") == [b"overlay"]
    assert Path("mine.bin").read_bytes() == b"code!\0\0\0"
    assert "must return an XDNA Program" in package("mine.py -p columns=0", 2).stderr


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("matmul --device gpu", "is for an XDNA device"),
        ("matmul -p columns=9", "columns must be from 1 to 8"),
        ("matmul -p size=9", "no such parameter"),
        ("matmul -o out.bin", "must end in .xclbin"),
        ("matmul -p m=8 -o nowhere/out.xclbin", "cannot write"),
        ("softmax", "expected matmul, or a script"),
        ("missing.py", "No such file"),
    ],
)
def test_bad_input_writes_nothing(line, text):
    assert text in package(line, 2).stderr
    assert not list(Path().iterdir())


def test_a_stand_in_takes_an_xclbin_or_a_bare_image():
    Path("two.py").write_text("def two(): return 2")
    Path("bare.pdi").write_bytes(b"bare")
    [packed], [bare] = map(load_stand_ins, (f"{NOP}=two.py:two@250us", "bare.pdi=two.py:two"))
    assert (packed.overlay, packed.function(), packed.duration) == (PLACEHOLDER, 2, 250e-6)
    assert (bare.overlay, bare.duration) == (b"bare", 1e-3)


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ("f.py:plain", "expected OVERLAY=FILE.py:FUNCTION"),
        ("none.pdi=f.py:plain", "none.pdi: No such file"),
        ("empty.pdi=f.py:plain", "empty.pdi: the overlay is empty"),
        ("a.pdi=none.py:plain", "none.py: there is no such file"),
        ("a.pdi=f.py:plane", "did you mean 'plain'"),
        ("a.pdi=f.py:later", "'later' is async"),
        ("a.pdi=f.py:plain@5", "expected a time with its unit"),
        ("a.pdi=broken.py:f", "broken.py:2: ZeroDivisionError"),
    ],
)
def test_a_bad_stand_in_says_what_is_wrong(spec, text):
    Path("f.py").write_text("def plain(): pass\nasync def later(): pass")
    Path("broken.py").write_text("\n1 / 0")
    Path("a.pdi").write_bytes(b"a")
    Path("empty.pdi").touch()
    with pytest.raises(InputError, match=text):
        load_stand_ins(spec)
