"""Every rule of the Linux reference is tested or excused, and the docs state each one."""

import re
from pathlib import Path

from accelemu.tools.conform.case import all_cases

ROOT = Path(__file__).parent.parent

# fmt: off
COUNTS = {
    "FENCE": 20, "ARRAY": 5, "CHAIN": 5, "SYNC": 8, "RESV": 9, "SCHED": 17, "POL": 12, "TDR": 9,
    "KILL": 7, "ERR": 6, "KU": 14, "VM": 7, "SM": 24, "BIND": 6, "EVICT": 3, "RESET": 6, "IOCTL": 7,
    "PAN": 11, "UQ": 4, "FD": 6, "TRACE": 12, "INC": 13,
}
# fmt: on
RULES = [f"{prefix}-{n}" for prefix, count in COUNTS.items() for n in range(1, count + 1)]
RULE_ID = r"\b[A-Z]+-\d+\b"


def text_of(folder, pattern):
    return "\n".join(path.read_text("utf-8") for path in (ROOT / folder).rglob(pattern))


def cited():
    in_cases = {rule for case in all_cases() for rule in case.rules}
    return in_cases | set(re.findall(RULE_ID, text_of("tests", "test_*.py")))


def test_every_rule_is_cited_by_a_test_or_is_a_known_difference():
    rows = re.findall(r"^\| ([^|]+) \|.*\w.*\|$", text_of("docs", "known-differences.md"), re.M)
    covered = cited() | set(re.findall(RULE_ID, " ".join(rows)))
    assert [rule for rule in RULES if rule not in covered] == []


def test_the_docs_state_every_rule_that_is_cited():
    stated = set(re.findall(rf"(?:\*\*|^\| )({RULE_ID})", text_of("docs", "*.md"), re.M))
    wanted = cited() & set(RULES) | {rule for case in all_cases() for rule in case.rules}
    assert sorted(wanted - stated) == []
