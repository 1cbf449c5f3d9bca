"""Hooks that watch an experiment from the script's own process."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunefork._checkpoint import Checkpoint
    from tunefork.tune.experiment import Trial


class Callback:
    """Override the hooks that you need. They are called by keyword, on the thread that called `fit`, once
    the experiment folder holds what they tell of. Trials do not wait for them.

    `iteration` counts the driver's rounds, and `trials` is every trial so far.
    """

    def setup(
        self,
        stop: Any = None,
        num_samples: int | None = None,
        total_num_samples: int | None = None,
        **info: Any,
    ) -> None:
        """Before the first trial."""

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """A round of the driver begins."""

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """A round of the driver has ended."""

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A trial has started, for the first time or again."""

    def on_trial_restore(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A trial has started from a checkpoint."""

    def on_trial_save(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A trial has saved a checkpoint."""

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        """A trial has reported. `trial.last_result` is still the result before this one."""

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A trial has ended without an error."""

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A trial has failed, and will be tried again."""

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A trial has failed for good."""

    def on_checkpoint(
        self, iteration: int, trials: list[Trial], trial: Trial, checkpoint: Checkpoint, **info: Any
    ) -> None:
        """A trial has saved this checkpoint."""

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        """The experiment has ended, or was interrupted."""

    def get_state(self) -> Any:
        """What `set_state` gets after a restore. Without these two, the callback is pickled whole."""
        return None

    def set_state(self, state: Any) -> None:
        """Takes back what `get_state` gave."""
