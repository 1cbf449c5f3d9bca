"""Checks on arguments, and the warning for one that has no effect."""

from __future__ import annotations

import datetime
import inspect
import math
import numbers
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

_T = TypeVar("_T")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn(text: str) -> None:
    """Warns at the line of the user's code that led here."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, "<string>")):
        level, frame = level + 1, frame.f_back
    warnings.warn(text, stacklevel=level)


def number(name: str, value: Any, *, least: float = -math.inf, above: float = -math.inf) -> float:
    """A finite number, of any numeric type."""
    if isinstance(value, (str, bytes)) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    if value < least:
        raise ValueError(f"{name} must be at least {least:g}, not {value}")
    if value <= above:
        raise ValueError(f"{name} must be above {above:g}, not {value}")
    return float(value)


def whole(name: str, value: Any, *, least: float = -math.inf) -> int:
    """A whole number, also when it is written as `1e3`."""
    if not number(name, value, least=least).is_integer():
        raise ValueError(f"{name} must be a whole number, not {value}")
    return int(value)


def seconds(name: str, value: float | datetime.timedelta) -> float:
    """A span of time."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    return sys.float_info.max if value == math.inf else number(name, value, above=0)


def mode(name: str, value: Any) -> str:
    """`"min"` or `"max"`, in any letter case."""
    if not isinstance(value, str) or value.strip().lower() not in ("min", "max"):
        raise ValueError(f'{name} must be "min" or "max", not {value!r}')
    return value.strip().lower()


def size(name: str, value: Any) -> int:
    """A number of bytes, or text such as `"8G"`."""
    if not isinstance(value, str):
        return int(number(name, value, least=0))
    from tunefork import _native

    try:
        return _native.parse_size(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def seed(source: Any = None) -> int:
    """A 63-bit seed from an integer or a generator; else from NumPy's global one, if NumPy is loaded."""
    if isinstance(source, numbers.Integral):
        return int(source) % 2**63
    if source is None:
        # Newer NumPy loads `random` on first use, and so at the latest when it is seeded.
        source = sys.modules.get("numpy.random")
    if source is None:
        drawn = os.urandom(8)
    elif hasattr(source, "bytes"):
        drawn = source.bytes(8)
    elif hasattr(source, "randbytes"):
        drawn = source.randbytes(8)
    else:
        raise TypeError(f"a seed must be an integer or a random generator, not {source!r}")
    return int.from_bytes(drawn, "little") >> 1


def call_with(function: Callable[..., Any], *arguments: Any, **optional: Any) -> Any:
    """Calls a user's function with those of the optional keywords that it takes."""
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        optional = {name: value for name, value in optional.items() if name in parameters}
    return function(*arguments, **optional)


def overrides(instance: Any, *names: str) -> bool:
    """Whether the user has written any of these methods."""
    methods = (getattr(instance, name) for name in names if hasattr(instance, name))
    return any(not str(getattr(method, "__module__", "")).startswith("tunefork.") for method in methods)


def create(kind: str, classes: Mapping[str, Callable[..., _T]], name: str, keywords: dict[str, Any]) -> _T:
    """An instance of the class of that name, from the keywords that it takes."""
    chosen = classes.get(name.strip().lower())
    if chosen is None:
        raise ValueError(f"there is no {kind} named {name!r}\n\nhint: use one of {', '.join(classes)}")
    # The experiment's own metric and mode are often passed to whichever is chosen.
    for unused in sorted(keywords.keys() - inspect.signature(chosen).parameters.keys() - {"metric", "mode"}):
        warn(f"`{unused}` has no effect on the {kind} {name!r}")
    created: _T = call_with(chosen, **keywords)
    return created
