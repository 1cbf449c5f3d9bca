"""The domains of a search space, and the functions that make them. The draws are made in Rust."""

from __future__ import annotations

import copy
import inspect
import json
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tunefork.tune import _checks

_D = TypeVar("_D", bound="Domain")


class Sampler:
    """How the values of a domain are distributed."""

    def __str__(self) -> str:
        return type(self).__name__


class Uniform(Sampler):
    """Every value is as likely as any other."""


class LogUniform(Sampler):
    """Uniform in the logarithm, which is the same distribution in any base."""

    def __init__(self, base: float = 10) -> None:
        self.base = base


class Normal(Sampler):
    """The normal distribution."""

    def __init__(self, mean: float = 0.0, sd: float = 1.0) -> None:
        self.mean = _checks.number("the mean", mean)
        self.sd = _checks.number("the standard deviation", sd, above=0)


class Quantized(Sampler):
    """Another sampler's values, as multiples of `q`."""

    def __init__(self, sampler: Sampler, q: float) -> None:
        _checks.number("q", q, above=0)
        self.sampler = sampler
        self.q = q

    def get_sampler(self) -> Sampler:
        return self.sampler


class Domain:
    """A set of values to search, with a distribution over them."""

    sampler: Sampler | None = None

    def get_sampler(self) -> Sampler:
        return self.sampler or Uniform()

    def sample(self, config: Any = None, size: int = 1, random_state: Any = None) -> Any:
        """One value, or a sequence of `size` values."""
        raise NotImplementedError(f"{type(self).__name__} does not define `sample`")

    def is_valid(self, value: Any) -> bool:
        """Whether the value lies in the domain."""
        return True

    def uniform(self: _D) -> _D:
        return self._sampled_by(Uniform())

    def _sampled_by(self: _D, sampler: Sampler) -> _D:
        domain = copy.copy(self)
        domain.sampler = sampler
        return domain


def _draw(space: dict[str, Any], size: int, random_state: Any) -> list[Any]:
    from tunefork import _native

    count = _checks.whole("size", size, least=0)
    drawn: list[Any] = json.loads(_native.sample(json.dumps(space), _checks.seed(random_state), count))
    return drawn


class _Range(Domain):
    """Numbers between two bounds."""

    lower: Any
    upper: Any

    def sample(self, config: Any = None, size: int = 1, random_state: Any = None) -> Any:
        values = _draw(self._space(), size, random_state)
        if size == 1:
            return values[0]
        import numpy

        return numpy.array(values)

    def is_valid(self, value: Any) -> bool:
        try:
            return bool(self.lower <= value <= self.upper)
        except TypeError:
            return False

    def loguniform(self: _D, base: float = 10) -> _D:
        return self._sampled_by(LogUniform(base))

    def quantized(self: _D, q: float) -> _D:
        return self._sampled_by(Quantized(self.get_sampler(), q))

    def _parts(self) -> tuple[Sampler, float | None]:
        """The plain sampler, and the step if there is one."""
        sampler = self.get_sampler()
        return (sampler.sampler, sampler.q) if isinstance(sampler, Quantized) else (sampler, None)

    def _space(self) -> dict[str, Any]:
        """This range as the core's `Space`; a ValueError if nothing can be drawn from it."""
        raise NotImplementedError

    def _check_bounds(self, *, upper_included: bool) -> None:
        lower = _checks.number(f"the lower bound of {self}", self.lower)
        upper = _checks.number(f"the upper bound of {self}", self.upper)
        if lower > upper:
            raise ValueError(
                f"the range {self} is reversed: {self.lower} is above {self.upper}\n\n"
                "hint: give the lower bound first"
            )
        if self.lower == self.upper and not upper_included:
            raise ValueError(
                f"the range {self} is empty, as its upper bound is excluded\n\n"
                f"hint: for a fixed value, put {self.lower} itself in the search space"
            )
        if isinstance(self._parts()[0], LogUniform) and lower <= 0:
            raise ValueError(
                f"the range {self} is logarithmic, so its bounds must be above 0\n\n"
                "hint: give the values themselves, as in loguniform(1e-4, 1e-1), not their exponents"
            )

    def _call(self, function: str, first: Any, second: Any) -> str:
        sampler, step = self._parts()
        name = f"log{function}" if isinstance(sampler, LogUniform) else function
        return f"{name}({first}, {second})" if step is None else f"q{name}({first}, {second}, {step})"


class Float(_Range):
    """Floats from `lower` up to `upper`; a bound of `None` is infinite."""

    def __init__(self, lower: float | None, upper: float | None) -> None:
        self.lower = -math.inf if lower is None else lower
        self.upper = math.inf if upper is None else upper

    def normal(self, mean: float = 0.0, sd: float = 1.0) -> Float:
        return self._sampled_by(Normal(mean, sd))

    def __repr__(self) -> str:
        sampler = self._parts()[0]
        if isinstance(sampler, Normal):
            return self._call("randn", sampler.mean, sampler.sd)
        return self._call("uniform", self.lower, self.upper)

    def _space(self) -> dict[str, Any]:
        sampler, q = self._parts()
        step = None if q is None else float(q)
        if isinstance(sampler, Normal):
            if math.isfinite(self.lower) or math.isfinite(self.upper):
                raise ValueError(f"{self} has bounds, but a normal distribution can have none")
            return {"normal": {"mean": sampler.mean, "sd": sampler.sd, "step": step}}
        self._check_bounds(upper_included=step is not None)
        low, high = float(self.lower), float(self.upper)
        for bound in (low, high):
            if step and not math.isclose(bound / step, round(bound / step), rel_tol=1e-7):
                raise ValueError(
                    f"the bound {bound} of {self} is not a multiple of {q}\n\n"
                    "hint: change the bound or the step, or list the values in tune.choice"
                )
        return {"float": {"low": low, "high": high, "log": isinstance(sampler, LogUniform), "step": step}}


class Integer(_Range):
    """Integers from `lower` up to `upper`, which is included only with a step above 1."""

    def __init__(self, lower: int, upper: int) -> None:
        self.lower = lower
        self.upper = upper

    def __repr__(self) -> str:
        return self._call("randint", self.lower, self.upper)

    def _space(self) -> dict[str, Any]:
        sampler, q = self._parts()
        step = 1 if q is None else _checks.whole(f"the step of {self}", q, least=1)
        self._check_bounds(upper_included=step > 1)
        low = int(-(-self.lower // step)) * step
        high = int(self.upper // step) * step if step > 1 else int(-(-self.upper // 1)) - 1
        if low > high:
            raise ValueError(
                f"the range {self} is empty: no multiple of {step} lies in it\n\nhint: widen the range"
            )
        if low < -(2**63) or high >= 2**63:
            raise ValueError(f"the range {self} does not fit in 64-bit integers\n\nhint: narrow the range")
        return {"int": {"low": low, "high": high, "log": isinstance(sampler, LogUniform), "step": step}}


class Categorical(Domain):
    """One of the given objects."""

    def __init__(self, categories: Iterable[Any]) -> None:
        self.categories = _listed(categories)
        if not self.categories:
            raise ValueError("the choice is empty\n\nhint: give tune.choice at least one value")

    def sample(self, config: Any = None, size: int = 1, random_state: Any = None) -> Any:
        indices = _draw(Integer(0, len(self))._space(), size, random_state)
        return self[indices[0]] if size == 1 else [self[index] for index in indices]

    def is_valid(self, value: Any) -> bool:
        return value in self.categories

    def __len__(self) -> int:
        return len(self.categories)

    def __getitem__(self, index: int) -> Any:
        return self.categories[index]

    def __repr__(self) -> str:
        return f"choice({self.categories!r})"


def _listed(values: Iterable[Any]) -> list[Any]:
    # A set's order changes from run to run, and a seeded search must not.
    return sorted(values, key=repr) if isinstance(values, (set, frozenset)) else list(values)


class Function(Domain):
    """What a function returns, called for each trial once all other values are drawn."""

    def __init__(self, func: Callable[..., Any]) -> None:
        if not callable(func):
            raise TypeError(
                f"sample_from needs a function, not {func!r}\n\nhint: for a list, use tune.choice"
            )
        self.func = func
        self._takes_config = _takes_config(func)

    def sample(self, config: Any = None, size: int = 1, random_state: Any = None) -> Any:
        values = [self._call({} if config is None else config) for _ in range(size)]
        return values[0] if size == 1 else values

    def _call(self, config: Any) -> Any:
        if not self._takes_config:
            return self.func()
        try:
            return self.func(config)
        except (AttributeError, KeyError) as first:
            spec = _Attributes({"config": config})
            try:
                return self.func(spec)
            except (AttributeError, KeyError):
                # Of the two errors, show the one from the form that the function was written for.
                if spec._was_read:
                    raise
            raise first

    def __repr__(self) -> str:
        return f"sample_from({getattr(self.func, '__name__', type(self.func).__name__)})"


def _takes_config(func: Callable[..., Any]) -> bool:
    """A Python function gets the config if it can take it; a built-in one only if it must."""
    try:
        signature = inspect.signature(func)
    except ValueError:
        return False

    def accepts(*arguments: Any) -> bool:
        try:
            signature.bind(*arguments)
        except TypeError:
            return False
        return True

    if not accepts() and not accepts(None):
        raise ValueError(f"the function given to sample_from must take no argument or one, not {signature}")
    return accepts(None) and (inspect.isfunction(getattr(func, "__func__", func)) or not accepts())


class _Attributes(dict[Any, Any]):
    """A dict whose keys, at any depth, can be read as attributes: `spec.config.a.b`."""

    _was_read = False

    def __init__(self, source: dict[Any, Any]) -> None:
        super().__init__(dict.items(source))
        self._source = source

    def __getitem__(self, key: Any) -> Any:
        value = self._source[key]
        self._was_read = True
        return _Attributes(value) if isinstance(value, dict) else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name not in self:
            raise AttributeError(f"the config has no `{name}` here, only: {', '.join(map(str, self))}")
        return self[name]

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)


_R = TypeVar("_R", bound=_Range)


def _checked(domain: _R) -> _R:
    domain._space()
    return domain


def uniform(lower: float, upper: float) -> Float:
    """A float from `lower` up to, but not including, `upper`."""
    return _checked(Float(lower, upper).uniform())


def quniform(lower: float, upper: float, q: float) -> Float:
    """A uniform float, rounded to a multiple of `q`. Both bounds can be drawn."""
    return _checked(Float(lower, upper).uniform().quantized(q))


def loguniform(lower: float, upper: float, base: float = 10) -> Float:
    """A float whose logarithm is uniform. The base makes no difference."""
    return _checked(Float(lower, upper).loguniform(base))


def qloguniform(lower: float, upper: float, q: float, base: float = 10) -> Float:
    """A log-uniform float, rounded to a multiple of `q`."""
    return _checked(Float(lower, upper).loguniform(base).quantized(q))


def randn(mean: float = 0.0, sd: float = 1.0) -> Float:
    """A normally distributed float."""
    return Float(None, None).normal(mean, sd)


def qrandn(mean: float, sd: float, q: float) -> Float:
    """A normally distributed float, rounded to a multiple of `q`."""
    return Float(None, None).normal(mean, sd).quantized(q)


def randint(lower: int, upper: int) -> Integer:
    """An integer from `lower` up to, but not including, `upper`."""
    return _checked(Integer(lower, upper).uniform())


def qrandint(lower: int, upper: int, q: int = 1) -> Integer:
    """A multiple of `q` from `lower` to `upper`, which is included unless `q` is 1."""
    return _checked(Integer(lower, upper).uniform().quantized(q))


def lograndint(lower: int, upper: int, base: float = 10) -> Integer:
    """A log-uniform integer below `upper`."""
    return _checked(Integer(lower, upper).loguniform(base))


def qlograndint(lower: int, upper: int, q: int, base: float = 10) -> Integer:
    """A log-uniform multiple of `q`; `upper` is included unless `q` is 1."""
    return _checked(Integer(lower, upper).loguniform(base).quantized(q))


def choice(categories: Iterable[Any]) -> Categorical:
    """One of the given objects, with equal odds. They may hold further domains."""
    return Categorical(categories).uniform()


def grid_search(values: Iterable[Any]) -> dict[str, Iterable[Any]]:
    """Every one of the values, for each sample."""
    return {"grid_search": list(values) if iter(values) is values else values}


def sample_from(func: Callable[..., Any]) -> Function:
    """The result of `func()` or `func(config)`, called in the script for each trial."""
    return Function(func)
