"""Users' `.npy` files. Nothing is ever unpickled."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from accelemu.uapi.errors import InputError
from accelemu.uapi.files import replace_file
from accelemu.umd.arrays import Array


def load_array(name: str, path: Path) -> Array:
    """The array in the machine's byte order, whichever way the file stores it."""
    try:
        with path.open("rb") as file:
            return _read(file)
    except OSError as error:
        problem = error.strerror or str(error)
    except InputError as error:
        problem = str(error)
    raise InputError(f"--in {name}: {path}: {problem}")


def _read(file: BinaryIO) -> Array:
    start = file.read(npy.MAGIC_LEN)
    if start.startswith(b"PK"):
        raise InputError("this is a .npz archive; save the one array with numpy.save")
    if start.startswith(b"\x80"):
        raise InputError("this is a pickle, which is never loaded; save the array with numpy.save")
    if not start.startswith(npy.MAGIC_PREFIX) or len(start) < npy.MAGIC_LEN:
        raise InputError("not a .npy file" if start else "the file is empty")
    try:
        read_header = npy.read_array_header_1_0 if start[6] == 1 else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
    except Exception:  # numpy's parser lets tokenizer and syntax errors out as well as its own.
        raise InputError("its header is truncated or damaged") from None
    if dtype.hasobject:
        raise InputError("it holds pickled Python objects, which are never loaded; save numbers")
    if dtype.kind not in "biuf":
        raise InputError(f"it holds {dtype}, and real numbers are needed")
    if min(shape, default=0) < 0:
        raise InputError("its header is truncated or damaged")
    size, data = math.prod(shape) * dtype.itemsize, bytearray()
    while len(data) < size and (chunk := file.read(min(size - len(data), 1 << 24))):
        data += chunk
    if len(data) < size:
        raise InputError(f"truncated: shape {shape} needs {size:,} bytes, and it has {len(data):,}")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
    return array.astype(dtype.newbyteorder("="), copy=False)


def check_writable(name: str, path: Path) -> None:
    """Refuse a hopeless output path now, rather than after the run."""
    if path.is_dir():
        raise InputError(f"--out {name}: {path} is a folder")
    if not path.parent.is_dir():
        raise InputError(f"--out {name}: {path}: there is no folder {path.parent}")


def save_arrays(arrays: Mapping[Path, Array]) -> None:
    """Write all the files, or none."""
    with contextlib.ExitStack() as stack:
        for path, array in arrays.items():
            if array.dtype.name == "bfloat16":  # .npy cannot name it, and float32 holds it.
                array = array.astype(np.float32)
            try:
                file = stack.enter_context(replace_file(path))
                np.save(file, array, allow_pickle=False)
                file.flush()
            except OSError as error:
                raise InputError(f"{path}: cannot write: {error.strerror or error}") from None
