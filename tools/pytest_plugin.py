"""The `machine` fixture, for async tests under pytest-trio. Installing accelemu registers it.

pytest imports this in every project of the environment, so it imports nothing heavy until used.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "accelemu(*devices, **options): the arguments of open_machine for `machine`"
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # pytest-trio takes a clock only from a test's direct fixtures, but lets a marker replace `run`.
    for item in items:
        if "accelemu_marker" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.trio(run=_run_in_virtual_time), append=False)


def _run_in_virtual_time(test: Callable[[], Awaitable[object]], clock: Any, **options: Any) -> Any:
    import trio

    from accelemu.firmware.sim import VirtualClock

    return trio.run(test, clock=clock or VirtualClock(), **options)


@pytest.fixture
def accelemu_marker(request: pytest.FixtureRequest) -> pytest.Mark:
    marker: pytest.Mark | None = request.node.get_closest_marker("accelemu")
    return marker or pytest.mark.accelemu.mark


@pytest.fixture
async def machine(accelemu_marker: pytest.Mark) -> AsyncIterator[Any]:
    """A booted `Machine`: `hexagon-v79`, or what `@pytest.mark.accelemu(...)` asks for."""
    from accelemu.tools.machine import open_machine

    async with open_machine(*accelemu_marker.args, **accelemu_marker.kwargs) as booted:
        yield booted
