"""Calls the `sample_from` functions of a config, in the order that they need, and draws what they return."""

from __future__ import annotations

import random
import types
from collections.abc import Callable, Iterator
from typing import Any

from tunefork.tune import _space
from tunefork.tune._space import Path
from tunefork.tune.search.sample import Domain, Function, _Attributes

_MOST_SPELLED_OUT = 100_000


def resolve(
    config: dict[str, Any], functions: dict[str, Domain], seed: str, is_data: Callable[[Any], bool]
) -> tuple[dict[str, Any], list[str]]:
    """The config with each marker replaced by its function's value, and the flat keys of those."""
    paths = list(_markers(config, (), functions, is_data))
    for path in paths:
        config = _replaced(config, path, functions[_space.at(config, path)])
    drawn = next(_variants(config, paths, random.Random(seed), expands=False))
    return drawn, [_space.flat_key(path) for path in paths]


def may_return_grid(domain: Domain) -> bool:
    """Such a function decides how many trials there are, which the head must know before they start."""

    def mentions_grid(code: Any) -> bool:
        return isinstance(code, types.CodeType) and (
            "grid_search" in (*code.co_names, *code.co_freevars, *code.co_consts)
            or any(map(mentions_grid, code.co_consts))
        )

    return isinstance(domain, Function) and mentions_grid(getattr(domain.func, "__code__", None))


def spell_out(space: dict[str, Any], samples: int, seed: int) -> list[tuple[dict[str, Any], list[str]]]:
    """Every config of the search, with its searched keys."""
    paths, draws = _space.holes(space), random.Random(seed)
    searched = sorted(map(_space.flat_key, paths))
    configs = []
    for _ in range(samples):
        for config in _variants(space, paths, draws, expands=True):
            configs.append((config, searched))
            if len(configs) > _MOST_SPELLED_OUT:
                raise ValueError(
                    f"a space whose sample_from returns grids can have at most {_MOST_SPELLED_OUT} trials\n\n"
                    "hint: nest the grids, as in grid_search([{'a': 1, 'b': grid_search(...)}])"
                )
    return configs


def _markers(
    value: Any, path: Path, markers: dict[str, Any], is_data: Callable[[Any], bool]
) -> Iterator[Path]:
    if type(value) is str and value in markers:
        yield path
    elif type(value) in (dict, list, tuple) and not is_data(value) and len(path) <= _space.MAX_DEPTH:
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _markers(item, (*path, key), markers, is_data)


def _variants(config: Any, paths: list[Path], draws: random.Random, expands: bool) -> Iterator[Any]:
    """Fills the holes at `paths`: grids first, so that each point gets its own draws, and functions last."""
    while paths:
        grids = [path for path in paths if _space.is_grid(_space.at(config, path))]
        if grids and not expands:
            raise ValueError(
                f"the sample_from of `{_space.flat_key(grids[0])}` returned a grid, which works only with "
                "the default searcher, a finite num_samples, and grid_search called in that very function\n\n"
                "hint: return tune.choice(...) instead"
            )
        if grids:
            slowest = max(grids, key=_space.flat_key)
            for value in _space._grid_values(_space.at(config, slowest), slowest):
                yield from _variants(*_filled(config, paths, slowest, value), draws, expands)
            return
        config, paths = _filled(config, paths, *_draw_one(config, paths, draws))
    yield config


def _filled(config: Any, paths: list[Path], path: Path, value: Any) -> tuple[Any, list[Path]]:
    if len(path) > _space.MAX_DEPTH:
        raise ValueError(f"sample_from keeps returning further domains at `{_space.flat_key(path)}`")
    return _replaced(config, path, value), [other for other in paths if other != path] + _space.holes(
        value, path
    )


def _draw_one(config: Any, paths: list[Path], draws: random.Random) -> tuple[Path, Any]:
    for path in sorted(paths, key=lambda path: isinstance(_space.at(config, path), Function)):
        domain = _space.at(config, path)
        try:
            return path, _plain(domain.sample(_guarded(config, paths), 1, draws.getrandbits(32)))
        except _NotYetDrawn:
            continue
    names = ", ".join(f"`{_space.flat_key(path)}`" for path in paths)
    raise ValueError(f"the sample_from functions of {names} wait for each other's values, or for their own")


def _replaced(value: Any, path: Path, new: Any) -> Any:
    if not path:
        return new
    copy = dict(value) if isinstance(value, dict) else list(value)
    copy[path[0]] = _replaced(value[path[0]], path[1:], new)
    return tuple(copy) if isinstance(value, tuple) else copy


class _NotYetDrawn(BaseException):
    """A function read a value that another has yet to give. No `except Exception` of the user's hides it."""


def _drawn(value: Any) -> Any:
    if isinstance(value, Domain):
        raise _NotYetDrawn
    return value


class _GuardedDict(dict[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        return _drawn(super().__getitem__(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return _drawn(super().get(key, default))


class _GuardedList(list[Any]):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return [_drawn(each) for each in item] if isinstance(index, slice) else _drawn(item)

    def __iter__(self) -> Iterator[Any]:
        return map(_drawn, super().__iter__())


def _guarded(value: Any, paths: list[Path]) -> Any:
    """A copy of the containers on the way to each hole, which refuse to give a hole out."""
    if () in paths:
        return value
    copy: Any = _GuardedDict(value) if isinstance(value, dict) else _GuardedList(value)
    for key in {path[0] for path in paths}:
        copy[key] = _guarded(value[key], [path[1:] for path in paths if path[0] == key])
    return copy


def _plain(value: Any, depth: int = 0) -> Any:
    """What a function returned, without the views that it was given."""
    if depth < _space.MAX_DEPTH and type(value) in (dict, _GuardedDict, _Attributes):
        return {key: _plain(value[key], depth + 1) for key in value}
    if depth < _space.MAX_DEPTH and type(value) in (list, tuple, _GuardedList):
        items = [_plain(item, depth + 1) for item in value]
        return tuple(items) if type(value) is tuple else items
    return value
