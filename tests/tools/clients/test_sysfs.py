"""The tree, written out and walked as clients walk it."""

import os
from pathlib import Path

import pytest

from accelemu.firmware.profile import builtin_profiles
from accelemu.tools.clients.sysfs import Link, Node, describe, roots, write_tree


@pytest.fixture
async def root(machine, tmp_path):
    write_tree(describe(machine.kernel), tmp_path)
    return tmp_path


@pytest.mark.accelemu(*builtin_profiles(), "xdna-npu4", "gpu")
async def test_every_node_opens_and_leads_from_its_number_to_its_driver(machine, root):
    tree, process = describe(machine.kernel), machine.process()
    nodes = {path: entry for path, entry in tree.items() if isinstance(entry, Node)}
    assert {*machine.nodes, "/dev/sw_sync"} <= nodes.keys()
    assert len(set(nodes.values())) == len(nodes)
    for path, node in nodes.items():
        await process.close(await process.open(path))
        if path != "/dev/sw_sync":
            folder = root / f"sys/dev/char/{node.major}:{node.minor}"
            assert f"DEVNAME={path.removeprefix('/dev/')}\n" in (folder / "uevent").read_text()
            device = (folder / "device").resolve()
            assert (device / "driver" / device.name).resolve() == device
            assert (device / "subsystem/devices" / device.name).resolve() == device
    links = [root / path[1:] for path, entry in tree.items() if isinstance(entry, Link)]
    assert all(link.resolve(strict=True).is_relative_to(root) for link in links)


@pytest.mark.accelemu("hexagon-v79", "xdna-npu1")
async def test_xrt_finds_an_npu_from_its_drivers_folder(root):
    [link] = (root / "sys/bus/pci/drivers/amdxdna").iterdir()
    assert link.resolve().is_relative_to(root / "sys/devices")
    device = root / "sys/bus/pci/devices" / link.name
    assert os.listdir(device / "accel") == ["accel1"]
    texts = [(device / name).read_text() for name in ("vendor", "device", "vbnv", "device_type")]
    assert texts == ["0x1022\n", "0x1502\n", "RyzenAI-npu1\n", "0\n"]


@pytest.mark.accelemu("gpu", "vgem")
async def test_nodes_have_linuxs_numbers(machine):
    tree = describe(machine.kernel)
    found = [tree[f"/dev/dri/{name}"] for name in ("card0", "card1", "renderD128", "renderD129")]
    assert found == [Node(226, 0), Node(226, 1), Node(226, 128), Node(226, 129)]


@pytest.mark.accelemu("aic100")
async def test_a_drivers_own_file_is_live(machine, root):
    path = (root / "sys/class/accel/accel0/dbc0_state").resolve().relative_to(root)
    assert describe(machine.kernel)[f"/{path}"].live


@pytest.mark.accelemu(*builtin_profiles())
async def test_the_hosts_other_files_are_not_hidden(machine):
    ours = roots(describe(machine.kernel))
    others = ("/dev/null", "/sys/devices/system/cpu", "/sys/bus/pci/devices/0000:00:00.0")
    assert not [root for root in ours for path in others if Path(path).is_relative_to(root)]
