"""Pictures, drawn by matplotlib without a screen and without its global state."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelemu.uapi.errors import InputError
from accelemu.uapi.extras import require
from accelemu.uapi.files import replace_file

FORMATS = ("png", "svg")
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "accelemu",  # With no date either, the same figures give the same file.
    "text.parse_math": False,
}


def check_plot(path: Path) -> None:
    """Fail now, before the work that the picture is to show."""
    if path.suffix[1:].lower() not in FORMATS:
        raise InputError(f"{path}: a picture's name must end in .png or .svg")
    if not path.parent.is_dir():
        raise InputError(f"{path}: cannot write: there is no folder {path.parent}")
    require("matplotlib", "plot")


@contextlib.contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Any]:
    """A matplotlib `Figure` of so many inches, which is saved when the block ends."""
    check_plot(path)
    kind = path.suffix[1:].lower()
    with require("matplotlib", "plot").rc_context(_STYLE):
        drawing = require("matplotlib.figure", "plot").Figure((width, height), layout="constrained")
        yield drawing
        with replace_file(path) as file:
            metadata = {"Date": None} if kind == "svg" else {}
            drawing.savefig(file, format=kind, dpi=120, metadata=metadata)
