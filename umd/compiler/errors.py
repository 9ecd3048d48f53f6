"""What the compiler says of a kernel that it cannot compile."""

import linecache

from accelemu.uapi.errors import InputError


class CompileError(InputError):
    """The kernel, its schedule or its IR is at fault. The message names the line if it can."""

    def __init__(self, message: str, where: str = "") -> None:
        """`where` is `FILE:LINE`."""
        self.message, self.where = message, where
        super().__init__(located(message, where))


class DoesNotFitError(CompileError):
    """The buffers that are live at some point need more than a scratchpad has."""


def located(message: str, where: str) -> str:
    """`message`, with its place before it, and the text of that line under its first line."""
    if not where:
        return message
    path, _, number = where.rpartition(":")
    text = linecache.getline(path, int(number)).strip() if number.isdigit() else ""
    headline, *details = message.splitlines() or [""]
    return "\n".join([f"{where}: {headline}", *([f"    {text}"] if text else []), *details])
