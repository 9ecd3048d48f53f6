"""A machine for code that has no Trio: notebooks, the REPL and plain scripts.

Trio runs on a thread of its own, so it cannot clash with a notebook's event loop. Only one of the
two threads ever runs, and virtual time stands still between calls, so runs still repeat exactly.
"""

import concurrent.futures
import functools
import inspect
import queue
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeAlias

import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.machine import open_machine

_Call: TypeAlias = tuple[Callable[[], object], "concurrent.futures.Future[Any]", trio.CancelScope]


class _TrioThread:
    def __init__(self, devices: tuple[Any, ...], options: dict[str, Any]) -> None:
        self._calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._current: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._thread = threading.Thread(target=self._run, args=(devices, options), daemon=True)
        self._thread.start()
        self.machine = self._current.result()

    def call(self, function: Callable[[], object]) -> Any:
        """Call `function` inside Trio, await its result if need be, and return or raise it."""
        if not self._thread.is_alive():
            raise RuntimeError("the machine has been shut down")
        result = self._current = concurrent.futures.Future()
        scope = trio.CancelScope()
        self._calls.put((function, result, scope))
        try:
            return result.result()
        except KeyboardInterrupt:
            self._token.run_sync_soon(scope.cancel)
            concurrent.futures.wait([result])
            raise

    def stop(self) -> None:
        self._calls.put(None)
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self, devices: tuple[Any, ...], options: dict[str, Any]) -> None:
        try:
            trio.run(self._serve, devices, options, clock=VirtualClock())
        except BaseException as error:
            if self._current.done():
                raise
            self._current.set_exception(error)

    async def _serve(self, devices: tuple[Any, ...], options: dict[str, Any]) -> None:
        self._token = trio.lowlevel.current_trio_token()
        async with open_machine(*devices, **options) as machine:
            self._current.set_result(machine)
            # Blocking all of Trio here is what stops the clock between calls.
            while (call := self._calls.get()) is not None:
                function, result, scope = call
                value = None
                try:
                    with scope:
                        value = function()
                        value = await value if inspect.isawaitable(value) else value
                except Exception as error:
                    result.set_exception(error)
                else:
                    result.set_result(value)


class _Blocking:
    """Stands for an object of the machine, with each of its async methods made an ordinary one."""

    def __init__(self, target: object, owner: "BlockingMachine") -> None:
        vars(self).update(_target=target, _owner=owner)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        if not inspect.ismethod(value):
            return self._wrap(value)

        @functools.wraps(value)
        def method(*args: Any, **kwargs: Any) -> Any:
            call = functools.partial(value, *_unwrap(args), **_unwrap(kwargs))
            return self._wrap(self._owner._trio.call(call))

        return method

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._target, name, _unwrap(value))

    def __dir__(self) -> list[str]:
        return dir(self._target)

    def __repr__(self) -> str:
        return f"<blocking {type(self._target).__name__}>"

    def __enter__(self) -> Any:
        return self.__getattr__("__aenter__")()

    def __exit__(self, *exception: object) -> None:
        self.__getattr__("__aexit__")(*exception)

    def _wrap(self, value: object) -> Any:
        return _Blocking(value, self._owner) if _has_async_methods(type(value)) else value


class BlockingMachine(_Blocking):
    """Takes the arguments of `open_machine`. Use it as a `Machine`, leaving out every `await`.

    What it returns (processes, devices, streams, events) needs no `await` either.
    """

    def __init__(self, *devices: Any, **options: Any) -> None:
        thread = _TrioThread(devices, options)
        super().__init__(thread.machine, self)
        vars(self).update(_trio=thread, _stop=weakref.finalize(self, thread.stop))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, main: Callable[..., Awaitable[object]], *args: Any) -> Any:
        """Await `main(machine, *args)`, for the parts of a program that do use Trio."""
        return self._wrap(self._trio.call(functools.partial(main, self._target, *_unwrap(args))))

    def close(self) -> None:
        """Shut the machine down, and finish its trace file."""
        self._stop()


def _unwrap(value: Any) -> Any:
    if isinstance(value, _Blocking):
        return value._target
    if type(value) in (list, tuple):
        return type(value)(map(_unwrap, value))
    if type(value) is dict:
        return {key: _unwrap(item) for key, item in value.items()}
    return value


def _has_async_methods(cls: type) -> bool:
    members = (member for base in cls.__mro__ for member in vars(base).values())
    return any(map(inspect.iscoroutinefunction, members))
