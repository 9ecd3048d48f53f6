"""Builds the preload library on first use, and keeps it in the user's cache folder."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from accelemu.uapi.errors import InputError
from accelemu.uapi.files import cache_folder

SOURCES = Path(__file__).with_name("csrc")
# glibc declares some arguments never null that a program may still pass as null, for EFAULT.
FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-fvisibility=hidden", "-fno-delete-null-pointer-checks")


def compiler() -> list[str]:
    for name in filter(
        None, [os.environ["CC"]] if os.environ.get("CC") else ["cc", "gcc", "clang"]
    ):
        command = shlex.split(name)
        if command and shutil.which(command[0]):
            return command
    tried = (
        f"$CC is {os.environ['CC']!r}" if os.environ.get("CC") else "no cc, gcc or clang on PATH"
    )
    raise InputError(
        f"a C compiler is needed once, to build the preload library ({tried}): "
        "install one, such as Debian's build-essential, or name it in $CC"
    )


def preload_library(scratch: Path) -> Path:
    """A path for LD_PRELOAD. The private folder `scratch` serves where the cache cannot."""
    digest = hashlib.sha256(
        repr((FLAGS, platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))).encode()
    )
    for source in sorted(SOURCES.iterdir()):
        digest.update(source.read_bytes())
    cached = cache_folder() / f"preload-{digest.hexdigest()[:16]}.so"
    library = scratch / "preload.so"
    try:
        shutil.copyfile(cached, library)
    except OSError:
        _build(library)
        if not _store(library, cached):
            cached = library
    for path in (cached, library):
        if not any(separator in str(path) for separator in " :"):
            return path
    raise InputError(f"{scratch}: LD_PRELOAD cannot hold a space or a colon: set another $TMPDIR")


def _build(library: Path) -> None:
    command = [*compiler(), *FLAGS, "-shared", "-pthread", "-o", str(library)]
    command += [*map(str, sorted(SOURCES.glob("*.c"))), "-ldl"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode or not library.exists():
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        reason = next((line for line in lines if "error" in line), lines[-1])
        raise InputError(f"{command[0]} could not build the preload library: {reason}")


def _store(library: Path, cached: Path) -> bool:
    """Whole or not at all, since another run may be looking for it."""
    partial = cached.with_suffix(f".{os.getpid()}")
    try:
        cached.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            shutil.copyfile(library, partial)
            partial.replace(cached)
        finally:
            partial.unlink(missing_ok=True)
    except OSError:
        return False
    return True
