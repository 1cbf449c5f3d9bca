"""Asynchronous successive halving."""

from __future__ import annotations

from typing import Any

from tunefork.tune import _checks
from tunefork.tune.schedulers.trial_scheduler import _BuiltinScheduler


class AsyncHyperBandScheduler(_BuiltinScheduler):
    """Stops a trial that reaches a rung behind most of those that reached it before.

    With `promote=True` it is the paper's form: trials pause at each rung, and only the best go on.
    """

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        max_t: float = 100,
        grace_period: float = 1,
        reduction_factor: float = 4,
        brackets: int = 1,
        stop_last_trials: bool = True,
        *,
        promote: bool = False,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        self._max_t = _checks.number("max_t", max_t, above=0)
        self._grace_period = _checks.number("grace_period", grace_period, above=0)
        if grace_period > max_t:
            raise ValueError(f"grace_period ({grace_period}) must not be above max_t ({max_t})")
        self._reduction_factor = _checks.number("reduction_factor", reduction_factor, above=1)
        self._bracket_count = _checks.whole("brackets", brackets, least=1)
        self._stop_last_trials = bool(stop_last_trials)
        self._promote = bool(promote)

    def _spec(self) -> tuple[str, dict[str, Any]]:
        return "asha", {
            "max_t": self._max_t,
            "grace_period": self._grace_period,
            "reduction_factor": self._reduction_factor,
            "brackets": self._bracket_count,
            "stop_last_trials": self._stop_last_trials,
            "promote": self._promote,
        }


ASHAScheduler = AsyncHyperBandScheduler
