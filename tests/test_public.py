"""The public surface is small, documented, and all that the docs' programs need."""

import ast
import importlib
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parent.parent / "docs"


def listed():
    """The names in the reference's table, by package."""
    page = (DOCS / "runtime.md").read_text("utf-8")
    names, package = {}, None
    for row in page.partition("## Every public name")[2].partition("\n## ")[0].splitlines():
        if cells := re.match(r"\| (?:`accelemu\.(\S+)` )?\| (`.*`) \|", row):
            package = cells[1] or package
            names.setdefault(package, []).extend(re.findall(r"`(\w+)`", cells[2]))
    return names


PUBLIC = listed()


def exports(module):
    return importlib.import_module(f"accelemu.{module}").__all__


def test_the_reference_has_every_layer_that_users_import():
    assert {"uapi", "kmd", "umd", "tools"} < set(PUBLIC)


@pytest.mark.parametrize("module", PUBLIC)
def test_the_reference_lists_exactly_what_is_exported(module):
    assert sorted(PUBLIC[module]) == sorted(exports(module))


@pytest.mark.parametrize("module", PUBLIC)
def test_every_member_of_an_exported_enum_is_in_the_docs(module):
    words = set(re.findall(r"\w+", " ".join(p.read_text("utf-8") for p in DOCS.glob("*.md"))))
    package = importlib.import_module(f"accelemu.{module}")
    members = (getattr(getattr(package, name), "__members__", ()) for name in exports(module))
    assert [name for each in members for name in each if name not in words] == []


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
