"""HyperBand."""

from __future__ import annotations

from typing import Any

from tunefork.tune import _checks
from tunefork.tune.schedulers.trial_scheduler import _BuiltinScheduler


class HyperBandScheduler(_BuiltinScheduler):
    """Pauses a bracket's trials at each milestone until all are there, and lets the best go on."""

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        max_t: float = 81,
        reduction_factor: float = 3,
        stop_last_trials: bool = True,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        self._max_t = _checks.number("max_t", max_t, above=0)
        self._reduction_factor = _checks.number("reduction_factor", reduction_factor, above=1)
        self._stop_last_trials = bool(stop_last_trials)

    def _spec(self) -> tuple[str, dict[str, Any]]:
        return "hyper_band", {
            "max_t": self._max_t,
            "reduction_factor": self._reduction_factor,
            "stop_last_trials": self._stop_last_trials,
        }
