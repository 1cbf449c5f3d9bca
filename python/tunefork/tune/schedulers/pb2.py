"""Population based bandits."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from tunefork.tune.schedulers.pbt import PopulationBasedTraining
from tunefork.tune.search.sample import uniform


class PB2(PopulationBasedTraining):
    """PBT whose new values come from a Gaussian process, within `hyperparam_bounds`: `{key: [low, high]}`."""

    def __init__(
        self,
        time_attr: str = "time_total_s",
        metric: str | None = None,
        mode: str | None = None,
        perturbation_interval: float = 60.0,
        hyperparam_bounds: dict[str, Any] | None = None,
        quantile_fraction: float = 0.25,
        log_config: bool = True,
        require_attrs: bool = True,
        synch: bool = False,
        custom_explore_fn: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> None:
        if not hyperparam_bounds:
            raise ValueError('PB2 has nothing to tune\n\nhint: give it hyperparam_bounds={"lr": [1e-4, 0.1]}')
        super().__init__(
            time_attr,
            metric,
            mode,
            perturbation_interval,
            hyperparam_mutations=_domains(hyperparam_bounds),
            quantile_fraction=quantile_fraction,
            custom_explore_fn=custom_explore_fn,
            log_config=log_config,
            require_attrs=require_attrs,
            synch=synch,
        )

    def _explore(self, mutations: dict[str, Any]) -> dict[str, Any]:
        return {"bandit": {"bounds": mutations}}


def _domains(bounds: dict[str, Any]) -> dict[str, Any]:
    """Always floats: `[0, 1]` seldom means two integers, and a value that is an integer stays one anyway."""
    domains: dict[str, Any] = {}
    for key, pair in bounds.items():
        match pair:
            case dict():
                domains[key] = _domains(pair)
            case [numbers.Real() as low, numbers.Real() as high] if -math.inf < float(low) < float(high):
                domains[key] = uniform(float(low), float(high))
            case _:
                raise ValueError(f"the bounds of `{key}` must be [low, high] with low < high, not {pair!r}")
    return domains
