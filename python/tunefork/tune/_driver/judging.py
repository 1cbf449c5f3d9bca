"""Calls Python stoppers and schedulers, and lets go of the trials that a scheduler paused."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from tunefork.tune import _flat
from tunefork.tune._driver.roster import Roster
from tunefork.tune._result import Stored
from tunefork.tune.experiment import Trial
from tunefork.tune.schedulers import TrialScheduler
from tunefork.tune.stopper import FunctionStopper, Stopper

_PATIENCE_S = 2.0
"""How long a scheduler may choose no trial while nothing else can run."""


@dataclass
class Ledger:
    """Saved with the hooks. Plain data only, as its fields are part of the stored format."""

    judged: dict[int, int] = field(default_factory=dict)
    """The trials that the hooks have not seen end, with how many of their results they have seen."""
    paused: set[int] = field(default_factory=set)
    next_trial: int = 0


class Judging:
    def __init__(
        self, stopper: Stopper | None, scheduler: TrialScheduler | None, ledger: Ledger, roster: Roster
    ) -> None:
        self._stopper = stopper
        self._scheduler = scheduler
        self._ledger = ledger
        self._roster = roster
        self._controller = roster.controller
        self._controller.scheduler_alg = scheduler
        self._released: Trial | None = None
        self._stall: tuple[str, float] | None = None
        self._rows_at_restore: dict[int, int] = {}
        self._wants_end = False
        self._has_stopped_all = False

    def judge(self, asked: dict[str, Any], result: dict[str, Any]) -> None:
        judgement = self._decide(self._roster.by_number[asked["trial"]], result)
        if self._stops_all() and judgement in ("continue", "pause"):
            judgement = {"stop": self._ending()}
        if judgement == "pause":
            self._ledger.paused.add(asked["trial"])
        answer = {key: asked[key] for key in ("trial", "attempt", "seq")}
        self._roster.instructions.append({"judged": {**answer, "judgement": judgement}})
        self._poll_stopper()

    def _decide(self, trial: Trial, result: dict[str, Any]) -> Any:
        judged = self._ledger.judged
        judged[trial._number] = judged.get(trial._number, 0) + 1
        if not self._roster.is_sound(result):
            return "continue"
        if self._stopper is not None and self._stopper(trial.trial_id, result):
            is_function = isinstance(self._stopper, FunctionStopper)
            return {
                "stop": f"{'the stop function' if is_function else type(self._stopper).__name__} stopped it"
            }
        if self._scheduler is None or result.get("done"):
            return "continue"
        name = type(self._scheduler).__name__
        decision = self._scheduler.on_trial_result(self._controller, trial, _flat.flatten(result))
        if decision not in (
            TrialScheduler.CONTINUE,
            TrialScheduler.PAUSE,
            TrialScheduler.STOP,
            TrialScheduler.NOOP,
        ):
            raise ValueError(
                f"{name}.on_trial_result must return CONTINUE, PAUSE, STOP or NOOP, not {decision!r}"
            )
        must_pause = trial._number in self._controller._to_pause
        self._controller._to_pause.discard(trial._number)
        if decision == TrialScheduler.STOP:
            return {"stop": f"{name} stopped it"}
        return "pause" if must_pause or decision == TrialScheduler.PAUSE else "continue"

    def on_trial(self, trial: Trial, previous: str | None) -> None:
        number, ledger = trial._number, self._ledger
        if trial.status != Trial.PAUSED:
            self._stall = None
        if trial is self._released:
            if trial.status in (Trial.PAUSED, Trial.PENDING):
                trial.status = Trial.PENDING
            else:
                self._released = None
        self._admit(trial, is_again=previous == Trial.ERROR and not trial.is_finished())
        if not trial.is_finished() or ledger.judged.pop(number, None) is None:
            return
        ledger.paused.discard(number)
        if self._scheduler is None:
            return
        if trial.status == Trial.ERROR:
            self._scheduler.on_trial_error(self._controller, trial)
        elif previous in (Trial.PENDING, Trial.PAUSED):
            self._scheduler.on_trial_remove(self._controller, trial)
        else:
            self._scheduler.on_trial_complete(self._controller, trial, _flat.flatten(trial.last_result))

    def _admit(self, trial: Trial, is_again: bool = False) -> None:
        if trial._number >= self._ledger.next_trial or is_again:
            self._ledger.next_trial = max(self._ledger.next_trial, trial._number + 1)
            self._ledger.judged[trial._number] = 0
            if self._scheduler is not None:
                self._scheduler.on_trial_add(self._controller, trial)

    def stalled(self, stall: str) -> None:
        self._stall = (stall, time.monotonic())

    def poll(self) -> None:
        self._poll_stopper()
        if self._scheduler is None or self._released:
            return
        paused = [trial for trial in self._roster.live.values() if trial.status == Trial.PAUSED]
        held = [trial for trial in paused if trial._number in self._ledger.paused]
        if not held:
            return
        # One at a time, so that each choice is made as late as it can be.
        chosen = self._scheduler.choose_trial_to_run(self._controller)
        if chosen in held:
            self._release(chosen)
        elif self._stall and time.monotonic() - self._stall[1] > _PATIENCE_S:
            self._break_stall(self._stall[0], held)

    def _release(self, trial: Trial) -> None:
        self._roster.instructions.append({"release": trial._number})
        self._ledger.paused.discard(trial._number)
        self._released, self._stall, trial.status = trial, None, Trial.PENDING

    def _break_stall(self, stall: str, held: list[Trial]) -> None:
        name = type(self._scheduler).__name__
        cause = f"{name}.choose_trial_to_run chose none of the paused trials while nothing else could run"
        if stall != "exhausted":
            self._roster.notice(
                "stalled-room", f"{cause}, so one went on to make way for those still to come."
            )
            self._release(held[0])
            return
        self._roster.notice("stalled", f"{cause}, so they were stopped.")
        self._roster.instructions += [
            {"stop_trial": {"trial": trial._number, "why": cause}} for trial in held
        ]
        self._stall = None

    def _stops_all(self) -> bool:
        self._wants_end = self._wants_end or (self._stopper is not None and bool(self._stopper.stop_all()))
        return self._wants_end

    def _ending(self) -> str:
        return f"{type(self._stopper).__name__} ended the experiment"

    def _poll_stopper(self) -> None:
        if not self._has_stopped_all and self._stops_all():
            self._has_stopped_all = True
            self._roster.instructions.append({"stop": self._ending()})

    def catch_up(self, stored: Stored) -> None:
        """Shows the hooks what the journal holds beyond their saved state, and ignores what they decide."""
        ledger = self._ledger
        for trial in self._roster.trials:
            self._admit(trial)
        for trial in [trial for trial in self._roster.trials if trial._number in ledger.judged]:
            if self._stopper is not None or self._scheduler is not None:
                rows = stored.rows(trial._number)
                for result in rows[ledger.judged[trial._number] :]:
                    self._decide(trial, result)
                self._rows_at_restore[trial._number] = len(rows)
            self.on_trial(trial, Trial.RUNNING)
        self._controller._to_pause.clear()
        live = self._roster.live.items()
        ledger.paused = {number for number, trial in live if trial.status == Trial.PAUSED}

    def on_result(self, trial: Trial, result: dict[str, Any]) -> None:
        """A result that awaited its verdict when the driver died is stored by the restore, unasked."""
        earlier = self._rows_at_restore.pop(trial._number, None)
        if earlier is not None and self._ledger.judged.get(trial._number) == earlier:
            self._decide(trial, result)
