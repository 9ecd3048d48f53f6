"""Calls a function on many items: in this process, on all cores, or on a Dask cluster.

A machine is deterministic, so where an item runs cannot change its result. An item whose process
dies is tried again, in case the death was not its doing, and then reported as `Died`.
"""

import concurrent.futures
import contextlib
import functools
import importlib.metadata
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any, TypeVar

from accelemu.uapi.errors import InputError
from accelemu.uapi.extras import require

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_SECONDS = 10
_ONE_AT_A_TIME = threading.Lock()


class Died:
    """In place of a result."""

    MESSAGE = "its process died, and again when it was retried: it crashed or ran out of memory"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def as_completed(
    function: Callable[[T], R],
    items: Iterable[T],
    jobs: int | None = None,
    cluster: str | None = None,
) -> Generator[tuple[int, R | Died], None, None]:
    """Each item's index and result, as they come. Close it to stop early.

    `jobs` is the number of processes, by default one for each core; 1 means this one. `cluster` is
    the address of a Dask scheduler.
    """
    if cluster is not None:
        yield from _on_cluster(function, enumerate(items), cluster)
    elif jobs == 1:
        yield from enumerate(map(function, items))
    else:
        most = len(items) if isinstance(items, Sized) else None
        yield from _on_cores(function, enumerate(items), len(range(jobs or cores())[:most]))


def in_order(
    function: Callable[[T], R],
    items: Iterable[T],
    jobs: int | None = None,
    cluster: str | None = None,
) -> Generator[R | Died, None, None]:
    """The results in the order of their items."""
    early: dict[int, R | Died] = {}
    wanted = 0
    with contextlib.closing(as_completed(function, items, jobs, cluster)) as results:
        for index, result in results:
            early[index] = result
            while wanted in early:
                yield early.pop(wanted)
                wanted += 1


def _on_cores(
    function: Callable[[T], R], items: Iterator[tuple[int, T]], jobs: int
) -> Iterator[tuple[int, R | Died]]:
    """A pool for each process, so that a death is put down to one item and spares the others."""
    running: dict[concurrent.futures.Future[R], tuple[ProcessPoolExecutor, int, T, bool]] = {}

    def start(pool: ProcessPoolExecutor | None, index: int, item: T, retry: bool = False) -> None:
        pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _become_worker)
        try:
            running[pool.submit(function, item)] = pool, index, item, retry
        except BrokenProcessPool:  # It died while it was idle.
            start(None, index, item, retry)

    try:
        for first in itertools.islice(items, jobs):
            start(None, *first)
        while running:
            for future in concurrent.futures.wait(running, return_when="FIRST_COMPLETED").done:
                died = isinstance(future.exception(), BrokenProcessPool)
                result = Died() if died else future.result()
                pool, index, item, retried = running.pop(future)
                if died and not retried:
                    start(None, index, item, retry=True)
                    continue
                if following := next(items, None):
                    start(None if died else pool, *following)
                else:
                    pool.shutdown()
                yield index, result
    finally:
        for pool, *_ in running.values():  # They may be deep in work that nobody wants any more.
            for process in list(pool._processes.values()):
                process.terminate()
            pool.shutdown(cancel_futures=True)


def _become_worker() -> None:
    """Ctrl-C is the parent's to handle, and a worker does not outlive it."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


def _on_cluster(
    function: Callable[[T], R], items: Iterator[tuple[int, T]], address: str
) -> Iterator[tuple[int, R | Died]]:
    """The scheduler itself moves the tasks of a lost worker to the others."""
    distributed = require("distributed", "cluster")
    with _connect(distributed, address) as client:
        task = functools.partial(_on_dask_worker, function, os.getcwd())
        running = distributed.as_completed(loop=client.loop)
        indices: dict[str, int] = {}
        while True:
            room = 4 * max(len(client.nthreads()), 2) - len(indices)
            for index, item in itertools.islice(items, max(room, 0)):
                # Wrapped, because Dask looks for tasks of its own inside an argument.
                future = client.submit(functools.partial(task, item), pure=False)
                indices[future.key] = index
                running.add(future)
            if not indices:
                return
            for future in running.next_batch():
                try:
                    result = future.result()
                except distributed.KilledWorker:
                    result = Died()
                except concurrent.futures.CancelledError:
                    raise InputError(f"--cluster {address}: the scheduler has gone") from None
                yield indices.pop(future.key), result


@contextlib.contextmanager
def _connect(distributed: Any, address: str) -> Iterator[Any]:
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster {address}: no Dask scheduler answers: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise InputError(f"--cluster {address}: the scheduler has no workers") from None
        ours = importlib.metadata.version("accelemu")
        versions = client.run(importlib.metadata.version, "accelemu", on_error="return")
        for worker, theirs in versions.items():
            if theirs != ours and not isinstance(theirs, OSError):
                found = f"has {theirs}" if isinstance(theirs, str) else "lacks it"
                raise InputError(
                    f"--cluster {address}: workers need accelemu {ours}, and {worker} {found}"
                )
        yield client


def _on_dask_worker(function: Callable[[T], R], folder: str, item: T) -> R:
    """A run borrows the process's `sys.path`, stdout and Trio's shuffle, so threads take turns."""
    with _ONE_AT_A_TIME, contextlib.chdir(folder if os.path.isdir(folder) else os.curdir):
        return function(item)
