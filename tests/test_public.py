"""The public surface is small, documented, and all that the docs' programs need."""

import ast
import importlib
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parent.parent / "docs"
PUBLIC = [
    "uapi",
    "kmd",
    "umd",
    "umd.ascend",
    "umd.fusion",
    "umd.compiler",
    "umd.graph",
    "umd.ops",
    "umd.triton",
    "umd.tvm",
    "umd.xdna",
    "tools",
]


def exports(module):
    return importlib.import_module(f"accelemu.{module}").__all__


@pytest.mark.parametrize("module", PUBLIC)
def test_every_exported_name_exists_and_is_in_the_docs(module):
    words = set(re.findall(r"\w+", " ".join(p.read_text("utf-8") for p in DOCS.rglob("*.md"))))
    package = importlib.import_module(f"accelemu.{module}")
    assert [name for name in exports(module) if not hasattr(package, name)] == []
    assert [name for name in exports(module) if name not in words] == []


@pytest.mark.parametrize("example", sorted(DOCS.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_imports_only_public_names(example):
    public = {f"accelemu.{module}.{name}" for module in PUBLIC for name in exports(module)}
    public |= {f"accelemu.{module}" for module in PUBLIC}
    imported = {
        f"{node.module}.{alias.name}"
        for node in ast.walk(ast.parse(example.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("accelemu")
        for alias in node.names
    }
    assert imported - public == set()
