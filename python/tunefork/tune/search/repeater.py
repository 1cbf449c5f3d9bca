"""Several runs of each config, for noisy objectives."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from tunefork.tune import _checks, _flat
from tunefork.tune.result import DEFAULT_METRIC
from tunefork.tune.search.searcher import Searcher, _Wrapper

TRIAL_INDEX = "__trial_index__"


@dataclass
class _Group:
    """The trials of one config, which the searcher knows by the first one's id."""

    first_id: str
    config: dict[str, Any]
    started: int = 0
    results: list[dict[str, Any] | None] = field(default_factory=list)


class Repeater(_Wrapper):
    """Runs each config `repeat` times, and tells the searcher the mean. Every run counts as a sample.

    With `set_index`, `config["__trial_index__"]` counts the runs from 0. Around a built-in searcher this is
    only a setting, which the head applies.
    """

    def __init__(self, searcher: Searcher, repeat: int = 1, set_index: bool = True) -> None:
        super().__init__(searcher)
        self.repeat = _checks.whole("repeat", repeat, least=1)
        self._set_index = bool(set_index)
        self._current: _Group | None = None
        self._groups: dict[str, _Group] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._current is None or self._current.started == self.repeat:
            config = self.searcher.suggest(trial_id)
            if not isinstance(config, dict):
                return config
            self._current = _Group(trial_id, config)
        group = self._groups[trial_id] = self._current
        group.started += 1
        return {**group.config, TRIAL_INDEX: group.started - 1} if self._set_index else dict(group.config)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        group = self._groups.pop(trial_id, None)
        if group is None:
            return
        group.results.append(None if error else result)
        if len(group.results) < self.repeat:
            return
        results = [each for each in group.results if each is not None]
        metrics = self.metric if isinstance(self.metric, (list, tuple)) else [self.metric or DEFAULT_METRIC]
        means = {metric: _mean(results, metric) for metric in metrics}
        self.searcher.on_trial_complete(group.first_id, result=means if results else None, error=not results)


def _mean(results: list[dict[str, Any]], metric: str) -> float:
    values = [value for result in results if (value := _flat.score(result, metric, "max")) is not None]
    return sum(values) / len(values) if values else math.nan
