"""Results as a table, as JSON and as JUnit XML."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from accelemu.tools.conform.runner import Result
from accelemu.tools.text import printable, table

_MARKS = {"pass": "ok", "fail": "FAIL", "skip": "-"}


def totals(results: Sequence[Result]) -> dict[str, int]:
    counts = Counter(result.outcome for result in results)
    return {"passed": counts["pass"], "failed": counts["fail"], "skipped": counts["skip"]}


def as_text(results: Sequence[Result]) -> str:
    """A row for each case and a column for each device, then each failure, then the totals."""
    devices = list(dict.fromkeys(result.device for result in results))
    by_case: dict[str, list[Result]] = {}
    for result in results:
        by_case.setdefault(result.case.name, []).append(result)
    rows = [
        [name, *(_MARKS[result.outcome] for result in row), _note(row)]
        for name, row in by_case.items()
    ]
    failures = [
        f"FAIL {result.case.name} on {result.device}\n"
        + textwrap.indent(f"{result.case.summary}\n{result.message}", "  ")
        for result in results
        if result.outcome == "fail"
    ]
    summary = ", ".join(f"{count} {what}" for what, count in totals(results).items())
    return "\n\n".join([table(["case", *devices, "rules"], rows), *failures, summary])


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    return totals(results) | {
        "results": [
            {
                "case": result.case.name,
                "device": result.device,
                "outcome": result.outcome,
                "rules": result.case.rules,
                "message": result.message,
            }
            for result in results
        ]
    }


def as_junit(results: Sequence[Result]) -> bytes:
    """A test suite for each device."""
    root = ElementTree.Element("testsuites", _junit_counts("accelemu conform", results))
    for device in dict.fromkeys(result.device for result in results):
        own = [result for result in results if result.device == device]
        suite = ElementTree.SubElement(root, "testsuite", _junit_counts(device, own))
        for result in own:
            subject, name = result.case.name.split("/")
            test = ElementTree.SubElement(
                suite,
                "testcase",
                classname=printable(f"{device}.{subject}"),
                name=name,
                time=f"{result.seconds:.3f}",
            )
            if result.outcome != "pass":
                lines = [printable(line) for line in result.message.splitlines()]
                tag = "failure" if result.outcome == "fail" else "skipped"
                ElementTree.SubElement(test, tag, message="".join(lines[:1])).text = "\n".join(
                    lines
                )
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _note(row: Sequence[Result]) -> str:
    rules = " ".join(row[0].case.rules)
    skipped = all(result.outcome == "skip" for result in row)
    return f"{rules} (skipped: {row[0].message})" if skipped else rules


def _junit_counts(name: str, results: Sequence[Result]) -> dict[str, str]:
    counts = totals(results)
    return {
        "name": printable(name),
        "tests": str(len(results)),
        "failures": str(counts["failed"]),
        "errors": "0",
        "skipped": str(counts["skipped"]),
    }
