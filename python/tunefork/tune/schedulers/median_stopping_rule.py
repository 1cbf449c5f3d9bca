"""The median stopping rule."""

from __future__ import annotations

from typing import Any

from tunefork.tune import _checks
from tunefork.tune.schedulers.trial_scheduler import _BuiltinScheduler


class MedianStoppingRule(_BuiltinScheduler):
    """Stops a trial whose best value is worse than the median of the others' averages up to that time."""

    def __init__(
        self,
        time_attr: str = "time_total_s",
        metric: str | None = None,
        mode: str | None = None,
        grace_period: float = 60.0,
        min_samples_required: int = 3,
        min_time_slice: float = 0,
        hard_stop: bool = True,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        self._grace_period = _checks.number("grace_period", grace_period, least=0)
        self._min_samples_required = _checks.whole("min_samples_required", min_samples_required, least=0)
        self._min_time_slice = _checks.number("min_time_slice", min_time_slice, least=0)
        self._hard_stop = bool(hard_stop)

    def _spec(self) -> tuple[str, dict[str, Any]]:
        return "median", {
            "grace_period": self._grace_period,
            "min_samples_required": self._min_samples_required,
            "min_time_slice": self._min_time_slice,
            "hard_stop": self._hard_stop,
        }
