"""The text of QNN's linting report (QNN-7), read and written.

Reading goes by words and not by indentation, which pasting and editors change. Other sections of a
report, and whatever a shell or a log has put around it, are passed over.
"""

import re

from accelemu.tools.text import printable
from accelemu.tools.trace.lint.profile import Lint, LintNode
from accelemu.uapi.errors import InputError

_CYCLES = r"\s*:\s*(\d{1,3}(?:,\d{3})+|\d+)\s*cycles\b"
_SUBNET = re.compile(rf"HTP\s+Subnet\s+\d+{_CYCLES}")
_NODE = re.compile(rf"(?:\d+\s*:\s+)?(?P<name>\S.*?)\s*\(cycles\){_CYCLES}")
_ID = re.compile(r"[: ]OpId_(\d+)$")
_FIELD = re.compile(r"(Wait \(Scheduler\)|Overlap|Overlap \(wait\)) time\s*:")
_FIELDS = {"Wait (Scheduler)": "wait", "Overlap": "overlap", "Overlap (wait)": "wait_overlap"}
_RESOURCES = re.compile(r"Resources\s*:(.*)")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_LAYERS = "Layer Times"


def is_report(text: str) -> bool:
    return bool(re.search(r"Wait\s\(Scheduler\)|Layer\sTimes|OpId_\d+\s*\(cycles\)", text))


def read_report(text: str, name: str) -> Lint:
    """Its last list of layers, if it has several."""
    lint, subnets, sections = Lint(name, 0, []), list[int](), 0
    names: list[str] | None = None
    seen: list[set[str]] = []
    for number, raw in enumerate(_COLOUR.sub("", text).splitlines(), 1):
        line, where = " ".join(raw.split()), f"{name}:{number}"
        if line.startswith("Per-Graph Execution Times"):
            subnets, names = [], None
        elif found := _SUBNET.match(line):
            subnets.append(_number(found))
        elif line.startswith(_LAYERS):
            lint.nodes, seen, names, sections = [], [], None, sections + 1
        elif found := _NODE.match(line):
            op = _ID.search(found["name"])
            label = found["name"][: op.start()] if op else found["name"]
            lint.nodes.append(LintNode(label, int(op[1]) if op else len(seen), _number(found)))
            seen.append(set())
            names = None
        elif (field := _FIELD.match(line)) and lint.nodes:
            node, key = lint.nodes[-1], _FIELDS[field[1]]
            if not (found := re.match(_CYCLES, line[field.end() - 1 :])):
                raise InputError(f"{where}: expected a number of cycles in '{printable(line)}'")
            if key in seen[-1]:
                raise InputError(f"{where}: a second '{field[0]}' for {node.name}: a line is lost")
            seen[-1].add(key)
            setattr(node, key, _number(found))
            names = {"overlap": node.beside, "wait_overlap": node.beside_wait}.get(key)
        elif (found := _RESOURCES.match(line)) and lint.nodes:
            lint.nodes[-1].resources, names = re.findall(r"\w+", found[1]), None
            seen[-1].add("resources")
        elif re.search(r"\(cycles\)\s*:", line) and "OpId_" in line:
            raise InputError(f"{where}: expected a number of cycles in '{printable(line)}'")
        elif line and names is not None:
            names.append(_ID.sub("", line.removesuffix("(cycles)").strip()))
    if not any(seen):
        raise InputError(
            f"{name}: no layer has a 'Wait (Scheduler) time', so this is not a linting report; "
            "profile with the level `linting`"
        )
    if short := sum(len(fields) <= len(_FIELDS) for fields in seen):
        lint.notes.append(f"fields are missing from {short:,} of its layers; it may be cut off")
    if sections > 1:
        lint.notes.append(f"it has {sections} lists of layers, and this is the last")
    if not subnets:
        lint.notes.append("it gives no total, so that is the sum of its layers and their waits")
    lint.cycles = sum(subnets) or sum(node.cycles + node.wait for node in lint.nodes)
    return lint


def write_report(lint: Lint) -> str:
    lines = ["Per-Graph Execution Times:", "-" * 15, f"HTP Subnet 0: {lint.cycles} cycles", ""]
    lines += [f"{_LAYERS}:", "-" * 15]
    for index, node in enumerate(lint.nodes):
        lines += [
            f"  {index}: {node.name}:OpId_{node.id} (cycles) : {node.cycles} cycles : DSP",
            f"    Wait (Scheduler) time: {node.wait} cycles",
            f"    Overlap time: {node.overlap} cycles",
            *(f"      {name}" for name in node.beside),
            f"    Overlap (wait) time: {node.wait_overlap} cycles",
            *(f"      {name}" for name in node.beside_wait),
            f"    Resources: {', '.join(node.resources)}".rstrip(),
        ]
    return "\n".join(map(printable, lines))


def _number(found: re.Match[str]) -> int:
    return int(found.groups()[-1].replace(",", ""))
