"""A machine's part of /dev and /sys, laid out as Linux's driver core does it.

Clients find a device by walking these before they open it, and each takes another way: XRT from
the PCI driver's folder, libdrm from a node's number. The tree is plain data, and holds only what
is the machine's, so that a client sees the host's own files everywhere else.
"""

import os.path
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

import attrs

from accelemu.kmd.drm import Device
from accelemu.kmd.kernel import Kernel

_MISC_MAJOR = 10
_SW_SYNC_MINOR = 254
"""Any free one: Linux gives it no fixed number."""


@attrs.frozen
class Directory:
    pass


@attrs.frozen
class Link:
    target: str
    """Relative, as in sysfs, so that the tree can be written out under any folder."""


@attrs.frozen
class Text:
    show: Callable[[], str]
    live: bool = False
    """Whether the text can change while the machine runs."""


@attrs.frozen
class Node:
    """A character device, which a process can open by the same path."""

    major: int
    minor: int


Entry: TypeAlias = Directory | Link | Text | Node


def describe(kernel: Kernel) -> dict[str, Entry]:
    """Every entry by its path, which leads through no link. A folder comes before its contents."""
    tree = _Tree()
    tree.entries["/dev/sw_sync"] = Node(_MISC_MAJOR, _SW_SYNC_MINOR)
    instances: Counter[str] = Counter()
    for device in kernel.devices:
        if device.pci_address:
            parent = tree.add_pci_device(device)
        else:
            parent = tree.add_platform_device(device, instances[device.module])
            instances[device.module] += 1
        for node, (major, minor) in device.numbers.items():
            tree.add_node(parent, node, major, minor)
    for path, show in kernel.public_files.items():
        tree.entries.setdefault(tree.resolve(path), Text(show, live=True))
    return dict(sorted(tree.entries.items()))


def roots(tree: Mapping[str, Entry]) -> list[str]:
    """The entries that lie in a folder of the host's. A path is ours if it is or is under one."""
    return [path for path in tree if os.path.dirname(path) not in tree]


def write_tree(tree: Mapping[str, Entry], folder: Path) -> None:
    """Make the tree under `folder`, with texts as they read now and an empty file for each node."""
    for name, entry in tree.items():
        path = folder / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(entry, Directory):
            path.mkdir(exist_ok=True)
        elif isinstance(entry, Link):
            path.symlink_to(entry.target)
        elif isinstance(entry, Text):
            path.write_text(entry.show())
            path.chmod(0o444)
        else:
            path.touch()
            path.chmod(0o666)


class _Tree:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}

    def add_pci_device(self, device: Device) -> str:
        address, files = device.pci_address, device.pci_attributes
        bridge = self._folder(f"/sys/devices/pci{address.rpartition(':')[0]}")
        path = self._bind(f"{bridge}/{address}", "pci", device.module)
        for name, value in files.items():
            self._text(f"{path}/{name}", value)
        vendor, model = (files[name][2:].upper() for name in ("vendor", "device"))
        self._text(
            f"{path}/uevent",
            f"DRIVER={device.module}",
            f"PCI_ID={vendor}:{model}",
            f"PCI_SUBSYS_ID={vendor}:{model}",
            f"PCI_SLOT_NAME={address}",
        )
        return path

    def add_platform_device(self, device: Device, instance: int) -> str:
        module = device.module
        path = self._bind(f"/sys/devices/platform/{module}.{instance}", "platform", module)
        self._text(f"{path}/modalias", f"platform:{module}")
        self._text(f"{path}/uevent", f"DRIVER={module}", f"MODALIAS=platform:{module}")
        return path

    def add_node(self, parent: str, node: str, major: int, minor: int) -> None:
        folder, name = os.path.split(node)
        kind = "accel" if folder == "/dev/accel" else "drm"
        self.entries[f"{self._folder(folder)}/{name}"] = Node(major, minor)
        path = self._folder(f"{self._folder(f'{parent}/{kind}')}/{name}")
        self._text(f"{path}/dev", f"{major}:{minor}")
        self._text(
            f"{path}/uevent",
            f"MAJOR={major}",
            f"MINOR={minor}",
            f"DEVNAME={node.removeprefix('/dev/')}",
            f"DEVTYPE={kind}_minor",
        )
        self._link(f"{path}/device", parent)
        self._link(f"{path}/subsystem", self._folder(f"/sys/class/{kind}"))
        self._link(f"/sys/class/{kind}/{name}", path)
        self._link(f"/sys/dev/char/{major}:{minor}", path)

    def resolve(self, path: str) -> str:
        """The path of a file whose folder may be a link."""
        folder, name = os.path.split(path)
        if isinstance(link := self.entries.get(folder), Link):
            return os.path.normpath(f"{folder}/../{link.target}/{name}")
        return path

    def _bind(self, path: str, bus: str, module: str) -> str:
        """A device's folder, with the links between it, its bus and its driver."""
        name = os.path.basename(self._folder(path))
        driver = self._folder(f"/sys/bus/{bus}/drivers/{module}")
        self._link(f"{path}/subsystem", f"/sys/bus/{bus}")
        self._link(f"{path}/driver", driver)
        self._link(f"/sys/bus/{bus}/devices/{name}", path)
        self._link(f"{driver}/{name}", path)
        return path

    def _folder(self, path: str) -> str:
        self.entries[path] = Directory()
        return path

    def _link(self, path: str, target: str) -> None:
        # Even a link to an ancestor ends in that folder's name, which clients read.
        above, name = os.path.split(target)
        self.entries[path] = Link(f"{os.path.relpath(above, os.path.dirname(path))}/{name}")

    def _text(self, path: str, *lines: str) -> None:
        text = "".join(f"{line}\n" for line in lines)
        self.entries[path] = Text(lambda: text)
