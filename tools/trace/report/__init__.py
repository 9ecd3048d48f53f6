"""`accelemu trace report`: one HTML file that needs no network.

All analysis is done here, by the code behind `summary` and `why`, and the page only draws it. Text
from the trace reaches the page as JSON, and the scripts never make markup of it.
"""

import html
import importlib.resources
import json
import string
from pathlib import PurePath
from typing import BinaryIO

from accelemu.tools.text import printable
from accelemu.tools.trace.reader import bulk_allocation
from accelemu.tools.trace.report.data import page_data
from accelemu.tools.trace.selection import Selection

_SCRIPTS = ("common.js", "painter.js", "timeline.js", "why.js", "charts.js", "main.js")


def write_report(selection: Selection, file: BinaryIO) -> int:
    """Returns the number of slices."""
    assets = importlib.resources.files(__name__) / "assets"
    with bulk_allocation():
        data = page_data(selection)
        text = json.dumps(data, separators=(",", ":"))
    page = string.Template((assets / "page.html").read_text("utf-8")).substitute(
        title=html.escape(printable(PurePath(selection.run.source.name).name)),
        style=(assets / "page.css").read_text("utf-8"),
        script="\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS),
        data=text.replace("<", "\\u003c"),  # So that no name can close the element.
    )
    file.write(page.encode())
    return int(data["slices"])
