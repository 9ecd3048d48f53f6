"""The `machine` fixture, for async tests under pytest-trio. Installing accelemu registers it.

pytest imports this in every project of the environment, so it imports nothing heavy until used.
A test's events are kept in memory, and written out only if it fails.
"""

import functools
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from pathlib import Path
from typing import Any

import pytest

_MAX_EVENTS = 1_000_000
_OWN_KEYWORDS = ("each", "seeds", "allow_findings")


class _Run:
    """One test's machine: how to open it, and what it did."""

    def __init__(self, devices: tuple[Any, ...], options: dict[str, Any], strict: bool) -> None:
        self.devices = devices
        self.options = options
        self.strict = strict
        self.machine: Any = None
        self.events: list[tuple[int, Any]] = []

    def record(self, time: int, event: Any) -> None:
        if len(self.events) < _MAX_EVENTS:
            self.events.append((time, event))


_RUN = pytest.StashKey[_Run]()


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("accelemu").addoption
    many: dict[str, Any] = {"action": "append", "default": []}
    option("--accelemu-device", metavar="NAME", help="run on each, unless a marker says", **many)
    option("--accelemu-seeds", type=int, metavar="N", help="run each test with seeds 0 to N-1")
    option("--accelemu-seed", type=int, metavar="N", help="run each test with this seed alone")
    option("--accelemu-fault", metavar="FAULT", help="inject it into each test", **many)
    option("--accelemu-check", action="store_true", help="fail on races and other misuse")
    option("--accelemu-traces", metavar="DIR|off", help="where to keep the traces of failures")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "accelemu(*devices, each=[devices], seeds=N, allow_findings=False, **options): "
        "the arguments of open_machine for `machine`, and the devices and seeds to repeat it for",
    )
    seeds, seed = config.getoption("accelemu_seeds"), config.getoption("accelemu_seed")
    if (seeds is not None and seeds < 1) or (seed or 0) < 0:
        raise pytest.UsageError("--accelemu-seeds counts from 1, and --accelemu-seed from 0")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "accelemu_run" not in metafunc.fixturenames:
        return
    devices, keywords = _marked(metafunc.definition)
    option = metafunc.config.getoption
    if devices and "each" in keywords:
        pytest.fail("the accelemu marker takes devices or each=, not both", pytrace=False)
    if each := keywords.get("each") or (not devices and option("accelemu_device")):
        each = [each] if isinstance(each, str | Path) else list(each)
        metafunc.parametrize("accelemu_device", each, ids=lambda name: Path(str(name)).stem)
    seeds = option("accelemu_seeds") or keywords.get("seeds")
    if option("accelemu_seed") is not None:
        seeds = [option("accelemu_seed")]
    if seeds is not None:
        seeds = range(seeds) if isinstance(seeds, int) else seeds
        metafunc.parametrize("accelemu_seed", seeds, ids="seed{}".format)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # pytest-trio takes a clock only from a test's direct fixtures, but lets a marker replace `run`.
    for item in items:
        if "accelemu_run" in getattr(item, "fixturenames", ()):
            run = functools.partial(_run_in_virtual_time, item)
            item.add_marker(pytest.mark.trio(run=run), append=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and (run := item.stash.get(_RUN, None)):
        if report.failed and run.machine is not None:
            report.sections.append(("accelemu", _post_mortem(item, run)))
        run.machine, run.events = None, []  # pytest keeps its items to the end of the session.
    return report


@pytest.fixture
def accelemu_device() -> str | None:
    """The test's device, if it is repeated for several."""
    return None


@pytest.fixture
def accelemu_seed(request: pytest.FixtureRequest) -> int:
    """The seed of the test's machine."""
    return int(_marked(request.node)[1].get("seed", 0))


@pytest.fixture
def accelemu_run(
    request: pytest.FixtureRequest, accelemu_device: str | None, accelemu_seed: int
) -> _Run:
    """Internal: what the marker and the command line ask of `machine`."""
    devices, keywords = _marked(request.node)
    option = request.config.getoption
    options = {key: value for key, value in keywords.items() if key not in _OWN_KEYWORDS}
    faults = options.get("faults", ())
    faults = [faults] if isinstance(faults, str | Path) else faults
    options |= {"seed": accelemu_seed, "faults": [*faults, *option("accelemu_fault")]}
    options.setdefault("check", option("accelemu_check"))
    devices = devices if accelemu_device is None else (accelemu_device,)
    run = request.node.stash[_RUN] = _Run(devices, options, not keywords.get("allow_findings"))
    if option("accelemu_traces") != "off":
        options["sinks"] = [*options.get("sinks", ()), run.record]
    return run


@pytest.fixture
async def machine(accelemu_run: _Run) -> AsyncIterator[Any]:
    """A booted `Machine`: `hexagon-v79`, or what `@pytest.mark.accelemu(...)` asks for."""
    from accelemu.tools.machine import open_machine

    async with open_machine(*accelemu_run.devices, **accelemu_run.options) as booted:
        accelemu_run.machine = booted
        yield booted


def _marked(node: pytest.Item) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A test's marker adds to those of its class and module, and wins where they differ."""
    devices: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    for marker in reversed(list(node.iter_markers("accelemu"))):
        if marker.args or "each" in marker.kwargs:
            devices = marker.args
            keywords.pop("each", None)
        keywords |= marker.kwargs
    return devices, keywords


def _run_in_virtual_time(
    item: pytest.Item, test: Callable[[], Awaitable[object]], **options: Any
) -> object:
    from accelemu.tools.run.seeded import run_seeded
    from accelemu.tools.run.target import only_error

    __tracebackhide__ = True
    run = item.stash[_RUN]
    try:
        result = run_seeded(test, run.options["seed"], **options)
    except BaseExceptionGroup as group:  # pytest-trio's own nursery makes one of any failure.
        error = only_error(group)
    else:
        if run.strict and run.machine and run.machine.check and run.machine.findings:
            pytest.fail("\n\n".join(map(str, run.machine.findings)), pytrace=False)
        return result
    raise error


def _post_mortem(item: pytest.Item, run: _Run) -> str:
    import tempfile

    from accelemu.tools.machine import trace_header
    from accelemu.tools.trace.export import record
    from accelemu.uapi.errors import InputError

    machine, seed = run.machine, run.options["seed"]
    lines = [f"{', '.join(profile.name for profile in machine.profiles)}, seed {seed}"]
    lines += [f"fault {fault}: struck {fault.struck} times" for fault in machine.faults]
    lines += machine.coredumps[-1:]
    lines += map(str, machine.findings if machine.check else ())
    if run.events:
        folder = item.config.getoption("accelemu_traces") or tempfile.mkdtemp(prefix="accelemu-")
        name = re.sub(r"[^\w.-]+", "-", item.nodeid).strip("-.")[-200:]
        path = item.config.invocation_params.dir / folder / f"{name}.jsonl.gz"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with record(path, trace_header(machine.profiles, seed, machine.timing_only)) as sink:
                for time, event in run.events:
                    sink(time, event)
        except (OSError, InputError) as error:
            lines.append(f"the trace could not be kept: {error}")
        else:
            cut = f" (the first {_MAX_EVENTS:,} events)" * (len(run.events) == _MAX_EVENTS)
            lines.append(f"trace{cut}: accelemu trace summary {path}")
    return "\n".join(lines)
