"""Turns a `param_space` into the core's `Space`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tunefork import _values
from tunefork.tune.search.sample import Categorical, Domain, Function, _listed, _Range

Path = tuple[Any, ...]

MAX_DEPTH = 16
"""Domains may nest this deep. Whatever lies deeper than twice that is taken for data."""

_CONTAINERS = (dict, list, tuple)


def is_grid(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and "grid_search" in value


def children(value: Any) -> Iterator[tuple[Any, Any]]:
    """The keys or indices of a container, with what they hold. Skips a long list of plain data at C speed."""
    if isinstance(value, _CONTAINERS):
        items = value.values() if isinstance(value, dict) else value
        if any(issubclass(kind, (Domain, *_CONTAINERS)) for kind in set(map(type, items))):
            yield from value.items() if isinstance(value, dict) else enumerate(value)


def holes(value: Any, path: Path = (), clear: set[int] | None = None) -> list[Path]:
    """Where a value has domains and grids, not counting those within others."""
    if isinstance(value, Domain) or is_grid(value):
        return [path]
    # Containers seen to have none, or still being looked through: data may be shared, or hold itself.
    clear = set() if clear is None else clear
    if not isinstance(value, _CONTAINERS) or id(value) in clear or len(path) > 2 * MAX_DEPTH:
        return []
    clear.add(id(value))
    found = [hole for key, item in children(value) for hole in holes(item, (*path, key), clear)]
    if found:
        clear.remove(id(value))
    return found


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def flat_key(path: Path) -> str:
    return "/".join(map(str, path))


def marker(path: Path) -> str:
    """The constant that stands in the core's space for a value that only the driver can draw."""
    return f"<sample_from {flat_key(path)}>"


def flat_keys(space: Mapping[Any, Any], path: Path = ()) -> list[str]:
    """The keys of the nested dicts, by which a restore tells a changed space before anything runs."""
    keys = []
    for key, value in space.items():
        if isinstance(value, dict) and 0 < len(value) <= 1000 and not is_grid(value) and len(path) < 3:
            keys += flat_keys(value, (*path, key))
        else:
            keys.append(flat_key((*path, key)))
    return keys


def merged(base: Mapping[Any, Any], over: Mapping[Any, Any]) -> dict[Any, Any]:
    """`over` on top of `base`, dict by dict. Neither is changed."""
    result = dict(base)
    for key, value in over.items():
        below = result.get(key)
        is_nested = all(isinstance(each, dict) and not is_grid(each) for each in (below, value))
        result[key] = merged(result[key], value) if is_nested else value
    return result


class Encoder:
    """Encodes one space, and notes what the driver and the trials will need of it."""

    def __init__(self) -> None:
        self.functions: dict[str, Domain] = {}
        """The domains that the driver draws from, by their marker."""
        self.objects: list[Any] = []
        """The constants that trials will unpickle."""

    def encode(self, value: Any, path: Path = ()) -> dict[str, Any]:
        if path and not holes(value):
            if type(value) not in (int, float, str, bool):
                self.objects.append(value)
            return {"const": _constant(value, path)}
        if len(path) > MAX_DEPTH:
            raise ValueError(
                f"the search space nests more than {MAX_DEPTH} levels deep at `{flat_key(path)}`"
            )
        if path and is_grid(value):
            return {"grid": self._each(_grid_values(value, path), path)}
        if isinstance(value, Categorical):
            return {"choice": self._each(value.categories, path)}
        if isinstance(value, _Range):
            return value._space()
        if isinstance(value, Domain):
            self.functions[marker(path)] = value
            return {"const": marker(path)}
        if isinstance(value, Mapping):
            return {"map": {_values.encode_key(k): self.encode(v, (*path, k)) for k, v in value.items()}}
        return {"list" if isinstance(value, list) else "tuple": self._each(value, path)}

    def _each(self, values: Any, path: Path) -> list[dict[str, Any]]:
        return [self.encode(value, (*path, index)) for index, value in enumerate(values)]


def _constant(value: Any, path: Path) -> Any:
    try:
        return _values.encode(value)
    except TypeError as error:
        raise TypeError(f"in the search space, at `{flat_key(path)}`: {error}") from None


def _grid_values(grid: dict[str, Any], path: Path) -> list[Any]:
    try:
        values = _listed(grid["grid_search"])
    except TypeError:
        raise TypeError(
            f"the grid of `{flat_key(path)}` must be a list, not {grid['grid_search']!r}"
        ) from None
    if not values:
        raise ValueError(f"the grid of `{flat_key(path)}` is empty\n\nhint: give it at least one value")
    return values


def encode_domain(domain: Domain, path: Path) -> dict[str, Any]:
    """A domain that the core must be able to draw from by itself."""
    encoder = Encoder()
    space = encoder.encode(domain, path)
    if any(isinstance(each, Function) for each in encoder.functions.values()):
        raise ValueError(f"the domain of `{flat_key(path)}` cannot hold a sample_from here")
    return space


def overlaid(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """An encoded space over the stored one, which keeps the keys that a searcher or a scheduler added."""
    if "map" not in stored:
        return given
    constant = given.get("const")
    if isinstance(constant, dict) and not any(key.startswith("$") for key in constant):
        given = {"map": {key: {"const": value} for key, value in constant.items()}}
    if "map" not in given:
        return given
    parts = stored["map"]
    return {"map": parts | {key: overlaid(parts.get(key, {}), part) for key, part in given["map"].items()}}
