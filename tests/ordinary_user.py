"""Run the command line with no privilege, even when the tests run as root.

Root's checkout and interpreter may lie where no other user can go, so accelemu and what it needs
are copied out, and another Python of the same version is used if need be.
"""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

NOBODY = 65534
LAYERS = ("uapi", "firmware", "kmd", "umd", "tools")


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class OrdinaryUser:
    """A context manager. `home` is the user's own, and every command starts there."""

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="accelemu-user-")
        self.home = Path(self._folder.name)
        self._python, self._ids = sys.executable, {}
        self._environment = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        if os.geteuid() == 0:
            os.chown(self.home, NOBODY, NOBODY)
            self._ids = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            self._environment = {"PATH": os.defpath, "HOME": str(self.home)}
            self._python = self._find_python()
            self._install(self.home / "site")
        return self

    def __exit__(self, *_):
        self._folder.cleanup()

    def share(self, folder):
        """A path at which the user can read `folder`."""
        if not self._ids:
            return folder
        return shutil.copytree(folder, self.home / folder.name, True, copy_function=_link_or_copy)

    def start(self, *arguments, **options):
        """`accelemu ARGUMENTS`, as a `Popen` with pipes of text."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [self._python, "-m", "accelemu.tools", *map(str, arguments)]
        where = {"cwd": self.home, "env": self._environment}
        return subprocess.Popen(command, text=True, **(pipes | where | self._ids | options))

    def _find_python(self):
        for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
            try:
                subprocess.run([python, "-c", ""], check=True, cwd=self.home, **self._ids)
            except (OSError, subprocess.CalledProcessError):
                continue
            return python
        return give_up("needs a Python of this version that an ordinary user can run")

    def _install(self, site):
        for layer in LAYERS:
            source = Path(importlib.util.find_spec(f"accelemu.{layer}").origin).parent
            shutil.copytree(source, site / "accelemu" / layer)
        for distribution in _requirements("accelemu").values():
            for file in distribution.files:
                if ".." not in file.parts and file.locate().exists():
                    (site / file).parent.mkdir(parents=True, exist_ok=True)
                    _link_or_copy(file.locate(), site / file)
        self._environment["PYTHONPATH"] = str(site)


def _requirements(name):
    found = {}
    for line in importlib.metadata.requires(name) or ():
        if ";" not in line or "PyPy" in line:  # Other markers are for extras and other systems.
            needed = re.match(r"[\w.-]+", line)[0]
            found |= {needed: importlib.metadata.distribution(needed)} | _requirements(needed)
    return found


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
