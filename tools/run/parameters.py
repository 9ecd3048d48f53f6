"""`-p KEY=VALUE` as keyword arguments, checked against the function that takes them."""

import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any

from accelemu.firmware.profile import parse_value
from accelemu.uapi.errors import InputError, did_you_mean

_KINDS = {int: "a whole number", float: "a number", bool: "true or false"}


def parameters_of(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Those that can be given by name, after the first."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {p.name: p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}


def bind_parameters(
    function: Callable[..., object],
    texts: Mapping[str, str],
    owner: str,
    arrays: Collection[str] = (),
) -> dict[str, Any]:
    """Each text as the type that its parameter's annotation or default has, or else as it reads.

    `arrays` names further arguments that the caller will pass.
    """
    known = parameters_of(function)
    open_ended = inspect.getfullargspec(function).varkw is not None
    for option, keys in (("-p", texts), ("--in", arrays)):
        for key in keys:
            if key not in known and not open_ended:
                raise InputError(
                    f"{option} {key}: {owner} has no such parameter; {did_you_mean(key, known)}"
                )
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in texts and name not in arrays:
            raise InputError(f"{owner} needs -p {name}=VALUE")
    return {key: _convert(key, text, known.get(key)) for key, text in texts.items()}


def _convert(key: str, text: str, parameter: inspect.Parameter | None) -> object:
    kind, value = _kind_of(parameter), parse_value(text)
    if kind is str:
        return text
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if kind in (float, bool) and type(value) is int and (kind is float or value in (0, 1)):
        return kind(value)
    if kind in _KINDS and type(value) is not kind:
        if kind is int and isinstance(value, float) and parameter.annotation is parameter.empty:  # type: ignore[union-attr]
            return value  # A default of 1 does not rule out 0.5.
        hint = "; give each parameter a -p of its own" if "=" in text else ""
        raise InputError(f"-p {key}={text}: expected {_KINDS[kind]}{hint}")
    return value


def _kind_of(parameter: inspect.Parameter | None) -> Any:
    if parameter is None:
        return None
    hints = typing.get_args(parameter.annotation) or (parameter.annotation,)
    for kind in (str, *_KINDS):
        if kind in hints or kind.__name__ in hints:
            return kind
    return type(parameter.default)


def require_positive(**sizes: int | None) -> None:
    for key, size in sizes.items():
        if size is not None and size < 1:
            raise InputError(f"-p {key}={size}: must be at least 1")
