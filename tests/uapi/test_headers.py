"""The headers mean the same to a C compiler as to cffi, down to every offset and constant."""

import shutil
import subprocess

import pytest

from accelemu.uapi.headers import INCLUDE_DIR
from accelemu.uapi.structs import constants, ffi

HEADERS = sorted(path.name for path in INCLUDE_DIR.glob("*.h"))
CC = ["cc", "-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{INCLUDE_DIR}"]

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def cffi_facts():
    """C expressions, and the values that cffi gives them."""
    facts = dict(constants)
    _, structs, unions = ffi.list_types()
    for name in [f"struct {name}" for name in structs] + [f"union {name}" for name in unions]:
        facts[f"sizeof({name})"] = ffi.sizeof(name)
        for field_name, field in ffi.typeof(name).fields:
            if field.bitsize >= 0:
                continue
            facts[f"offsetof({name}, {field_name})"] = field.offset
            if not (field.type.kind == "array" and not field.type.length):
                facts[f"sizeof((({name} *)0)->{field_name})"] = ffi.sizeof(field.type)
    return {expression: value % 2**64 for expression, value in facts.items()}


def test_cc_and_cffi_agree(tmp_path):
    facts = cffi_facts()
    lines = ["#include <stddef.h>", "#include <stdio.h>"]
    lines += [f'#include "{header}"' for header in HEADERS]
    lines += ["int main(void) {"]
    lines += [f'printf("%llu\\n", (unsigned long long)({expression}));' for expression in facts]
    (tmp_path / "facts.c").write_text("\n".join([*lines, "}"]))
    subprocess.run([*CC, "facts.c", "-o", "facts"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "facts"], text=True).split()
    assert dict(zip(facts, map(int, printed), strict=True)) == facts
    assert facts["DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT"] == 0xC03064CA


@pytest.mark.parametrize("header", HEADERS)
def test_header_stands_alone(header):
    source = f'#include "{header}"\n' * 2
    subprocess.run([*CC, "-fsyntax-only", "-xc", "-"], input=source, text=True, check=True)
