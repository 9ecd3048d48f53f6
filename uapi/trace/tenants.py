"""The event of `accelemu run tenants`: what only a client knows of its own requests."""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("tenant_request")
class TenantRequest(NamedTuple):
    """A client has all the results of a request."""

    pid: int
    due: int
    """When it should have begun. A client that is behind begins later than that."""
