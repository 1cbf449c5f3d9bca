"""A cap on the trials that a searcher has under way."""

from __future__ import annotations

from typing import Any

from tunefork.tune import _checks
from tunefork.tune.search.searcher import Searcher, _Wrapper


class ConcurrencyLimiter(_Wrapper):
    """At most `max_concurrent` unfinished trials; with `batch`, the next ones wait until all have ended.

    Around a built-in searcher this is only a setting, which the head applies.
    """

    def __init__(self, searcher: Searcher, max_concurrent: int, batch: bool = False) -> None:
        super().__init__(searcher)
        self.max_concurrent = _checks.whole("max_concurrent", max_concurrent, least=1)
        self.batch = bool(batch)
        self.live_trials: set[str] = set()
        self._in_batch = 0

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if not self.live_trials:
            self._in_batch = 0
        if (self._in_batch if self.batch else len(self.live_trials)) >= self.max_concurrent:
            return None
        config = self.searcher.suggest(trial_id)
        if isinstance(config, dict):
            self.live_trials.add(trial_id)
            self._in_batch += 1
        return config

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self.searcher.on_trial_result(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.searcher.on_trial_complete(trial_id, result=result, error=error)
        self.live_trials.discard(trial_id)
