"""Nested dicts under flat keys, such as `eval/loss`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_DEEPEST = 64


def flatten(nested: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> dict[Any, Any]:
    """Every leaf under its flat key. Lists are leaves."""
    flat = {}
    for key, value in nested.items():
        if isinstance(value, dict) and depth < _DEEPEST:
            flat.update(flatten(value, f"{prefix}{key}/", depth + 1))
        else:
            flat[f"{prefix}{key}" if prefix else key] = value
    return flat


def lookup(nested: Any, key: str, default: Any = None) -> Any:
    """The value under a flat key, whose parts may be list indices and may themselves hold slashes."""
    if isinstance(nested, (list, tuple)):
        nested = dict(enumerate(nested))
    if not isinstance(nested, dict):
        return default
    if key in nested:
        return nested[key]
    for name, value in nested.items():
        if str(name) == key:
            return value
        if key.startswith(f"{name}/"):
            found = lookup(value, key.removeprefix(f"{name}/"), default)
            if found is not default:
                return found
    return default


def score(result: Mapping[str, Any], metric: str, mode: str) -> float | None:
    """The metric, signed so that higher is better; `None` where it is absent, NaN or no number."""
    value = lookup(result, metric)
    if isinstance(value, (str, bytes)):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    if number != number:
        return None
    return number if mode == "max" else -number
