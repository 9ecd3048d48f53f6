"""Reads TTIR, the MLIR text that Triton prints, with one op on each line.

Triton's Python bindings do not give every attribute, so the text is the interface. Each op has a
syntax of its own; this takes out what they share, and leaves the rest as text.
"""

import re
from collections.abc import Iterator

import attrs

from accelemu.umd.compiler.errors import CompileError

_STRING = r'"(?:[^"\\]|\\.)*"'
_VALUE = r"%[\w.$-]+(?:#\d+)?"
_LOCATION = re.compile(rf"{_STRING}|(\s*\bloc\((?:{_STRING}|[^()]|\((?:[^()]|\([^()]*\))*\))*\))")
_OPERATION = re.compile(r'(?:(%[^=]*) = )?"?([a-z_]+(?:\.\w+)*)"?(.*)')
_TYPE = re.compile(r"tensor<((?:\d+x)*)(!tt\.ptr<\w+>|\w+)>|(!tt\.ptr<\w+>|\b(?:i|b?f)\d\w*)")
POINTER = "ptr"


@attrs.frozen
class Type:
    shape: tuple[int, ...]
    kind: str
    """Of its elements: `f32`, `i1` and so on, or `POINTER`."""
    pointee: str = ""


@attrs.define(eq=False)
class BasicBlock:
    label: str = ""
    arguments: list[str] = attrs.Factory(list)
    operations: list["Operation"] = attrs.Factory(list)


@attrs.define(eq=False)
class Operation:
    name: str
    results: list[str]
    text: str
    """What follows its name, without locations."""
    where: str = ""
    """`FILE:LINE`, of the user's line nearest to it."""
    regions: list[list[BasicBlock]] = attrs.Factory(list)
    operands: list[str] = attrs.field(init=False)
    """With the names that it binds, for a loop or a function."""

    def __attrs_post_init__(self) -> None:
        self.operands = values_in(self.text)

    @property
    def types(self) -> list[Type]:
        """The last is nearly always that of its result."""
        found = _TYPE.findall(re.sub(rf"{_STRING}|{_VALUE}|\{{[^}}]*\}}", "", self.text))
        return [_type(sides, inner or scalar) for sides, inner, scalar in found]

    @property
    def word(self) -> str:
        """Its first, such as a comparison's predicate."""
        return self.text.split()[0].rstrip(",")

    @property
    def string(self) -> str:
        """Its first."""
        quoted = re.findall(_STRING, self.text)[0][1:-1].encode()
        escape = re.compile(rb"\\([0-9A-F]{2}|.)")
        return escape.sub(
            lambda m: bytes([int(m[1], 16)]) if len(m[1]) == 2 else m[1], quoted
        ).decode(errors="replace")

    def attribute(self, name: str) -> str:
        found = re.search(rf'\b{name} = (?:array<\w+: ([^>]*)>|"([^"]*)"|([\w.-]+))', self.text)
        if found is None:
            raise CompileError(f"{self.name} has no attribute {name}", self.where)
        return found[1] or found[2] or found[3]

    def walk(self) -> Iterator["Operation"]:
        yield self
        for block in (block for region in self.regions for block in region):
            for inner in block.operations:
                yield from inner.walk()


def values_in(text: str) -> list[str]:
    return re.findall(_VALUE, re.sub(_STRING, "", text))


def parse(text: str, library: str = "") -> dict[str, Operation]:
    """The module's functions, the kernel first. No line of a file under `library` is blamed."""
    aliases = dict(re.findall(r"^(#loc\d*) = (.*)$", text, re.MULTILINE))
    top = Operation("", [], "", regions=[[BasicBlock()]])
    stack = [top]
    for number, raw in enumerate(text.splitlines(), 1):
        places = [found[1] for found in _LOCATION.finditer(raw) if found[1]]
        line = _LOCATION.sub(lambda found: "" if found[1] else found[0], raw).strip()
        if not line or line.startswith(("#", "//")):
            continue
        blocks = stack[-1].regions[-1]
        if line.startswith("^"):
            if not blocks[-1].operations:
                blocks.pop()
            blocks.append(BasicBlock(re.split(r"[(:]", line)[0], values_in(line)))
            continue
        if line.startswith("}") and len(stack) > 1:
            operation = stack.pop()
            operation.text += line[2:] if line.startswith("})") else ""
        elif found := _OPERATION.fullmatch(line):
            rest = found[3].strip().removesuffix("{").removesuffix("(")
            blocks[-1].operations.append(operation := Operation(found[2], _names(found[1]), rest))
        else:
            raise CompileError(f"line {number} of the TTIR is not an operation: {line}")
        if line.endswith("{"):
            operation.regions.append([BasicBlock()])
            stack.append(operation)
        elif places:
            lines = _lines(places[-1], aliases)
            operation.where = next(
                (at for at in lines if not (library and at.startswith(library))), ""
            )
    functions = [each for each in top.walk() if each.name == "tt.func"]
    if len(stack) > 1 or not functions:
        raise CompileError("the TTIR has no whole function")
    functions.sort(key=lambda each: each.word != "public")
    return {symbol_in(each.text): each for each in functions}


def symbol_in(text: str) -> str:
    return str(re.findall(rf"@({_STRING}|[\w.$]+)", text)[0])


def _names(results: str | None) -> list[str]:
    """`%a:2` defines `%a#0` and `%a#1`."""
    names = []
    for each in results.split(", ") if results else ():
        name, _, count = each.partition(":")
        names += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return names


def _type(sides: str, element: str) -> Type:
    shape = tuple(map(int, sides.split("x")[:-1]))
    pointee = element.removeprefix("!tt.ptr<").removesuffix(">")
    return Type(shape, element) if pointee == element else Type(shape, POINTER, pointee)


def _lines(location: str, aliases: dict[str, str]) -> Iterator[str]:
    """A callee's comes before its caller's."""
    for alias, path, line in re.findall(r'(#loc\d*)|"([^"]*)":(\d+):\d+', location):
        if alias:
            yield from _lines(aliases.get(alias, ""), aliases)
        else:
            unescaped = Operation("", [], f'"{path}"').string
            yield f"{unescaped}:{line}"
