"""The user's script, `__main__`, in processes that never run it.

Its functions and classes travel by value. A trial gathers them in a `__main__` of its own, where they share
their globals and can be found by name, as plain pickle and process pools expect. Wherever one of that name
exists already it is used, so that objects come back to the driver as instances of its own classes.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import types
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any

SOURCES_VARIABLE = "TUNEFORK_SCRIPT"
"""Tells spawned processes which pickles to rebuild `__main__` from."""

_MAX_SOURCES_BYTES = 100_000  # Linux refuses to start a program with a variable over 128 KiB.

_main: types.ModuleType | None = None
_sources: dict[str, Any] = {}
_replaced: list[types.ModuleType] = []  # Keeps alive the module whose code started this process.
_unfinished: set[int] = set()  # Ids of the functions and classes that await their state.
_CACHED = type(functools.cache(len))


def become(file: str | None, shipping: dict[str, Any]) -> types.ModuleType:
    """Replaces `__main__` with an empty module for the script. Spawned processes are given `shipping`."""
    global _main, _sources
    _sources = {"shipping": shipping, "pickles": []}
    _replaced.append(sys.modules["__main__"])
    _main = types.ModuleType("__main__")
    # multiprocessing runs the module of this name in each process that it spawns, in place of the script.
    _main.__spec__ = ModuleSpec("tunefork._spawned", None)
    if file:
        _main.__file__ = file
    sys.modules["__main__"] = sys.modules["__mp_main__"] = _main
    _publish()
    return _main


def _publish() -> None:
    text = json.dumps(_sources)
    if len(text) <= _MAX_SOURCES_BYTES:
        os.environ[SOURCES_VARIABLE] = text


@contextlib.contextmanager
def noting_source(source: list[str]) -> Iterator[None]:
    """Remembers a pickle for spawned processes, if loading it adds to the script's names."""
    before = len(vars(_main)) if _main else 0
    yield
    if _main and len(vars(_main)) > before:
        _sources["pickles"].append(source)
        _publish()


class _Globals:
    """Stands for the script's globals in a pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _namespace, (getattr(sys.modules["__main__"], "__file__", None),)


_GLOBALS = _Globals()


def reduce(value: Any, pickler: Any, by_value: Callable[[Any], Any]) -> Any:
    """Wraps cloudpickle's reducer, `by_value`, for what the script defines."""
    kind = type(value)
    if kind is types.FunctionType:
        if value.__globals__ is not vars(_main or sys.modules["__main__"]):
            return by_value(value)
        pickler.globals_ref[id(value.__globals__)] = _GLOBALS
    elif kind is _CACHED and getattr(value, "__module__", None) == "__main__":
        return _cached, (value.__wrapped__, value.cache_parameters())
    elif not issubclass(kind, type) or getattr(value, "__module__", None) != "__main__":
        return by_value(value)

    reduced = by_value(value)
    if reduced is NotImplemented:
        return reduced
    make, arguments, state, _, _, set_state = reduced
    # A method comes with its class.
    is_method = kind is types.FunctionType and "." in value.__qualname__
    name = value.__qualname__ if not is_method and _find(value.__qualname__) is value else None
    return (
        _define,
        (name, getattr(value, "__code__", None), make, arguments),
        (set_state, state),
        None,
        None,
        _fill,
    )


def _find(name: str) -> Any:
    found: Any = _main or sys.modules["__main__"]
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _namespace(file: str | None) -> dict[str, Any]:
    if _main:
        return vars(_main)
    return {"__name__": "__main__", "__package__": None} | ({"__file__": file} if file else {})


def _define(name: str | None, code: Any, make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    if name:
        known = _find(name)
        if isinstance(known, types.FunctionType) and known.__code__ == code:
            return known
        if code is None and isinstance(known, type) and known.__module__ == "__main__":
            return known
    made = make(*arguments)
    _unfinished.add(id(made))
    if _main and name and "." not in name:
        vars(_main).setdefault(name, made)
    return made


def _fill(made: Any, filling: tuple[Callable[[Any, Any], None], Any]) -> None:
    if id(made) not in _unfinished:
        return
    _unfinished.remove(id(made))
    set_state, state = filling
    # Globals that the trial has already, and may have changed, stay as they are.
    namespace = made.__globals__ if isinstance(made, types.FunctionType) else {}
    present = dict(namespace)
    set_state(made, state)
    namespace.update(present)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
