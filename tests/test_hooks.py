"""Callbacks, stoppers and schedulers that are written in Python and run in the driver."""

import os
import random
import threading
from pathlib import Path

import pytest
from trainables import climb, echo, listed, member, saving

from tunefork import tune
from tunefork.tune import stopper
from tunefork.tune.logger import LoggerCallback, pretty_print
from tunefork.tune.schedulers import (
    ASHAScheduler,
    FIFOScheduler,
    PopulationBasedTraining,
    PopulationBasedTrainingReplay,
)


def iterations(results):
    return [result.metrics["training_iteration"] for result in results]


class Diary(tune.Callback):
    def __init__(self):
        self.entries = []
        for hook in ("start", "restore", "save", "recover", "complete", "error"):
            setattr(self, f"on_trial_{hook}", lambda hook=hook, **info: self.entries.append(hook))

    def setup(self, total_num_samples, **info):
        self.entries.append(f"setup for {total_num_samples}")

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.entries.append(f"result {result['score']} after {trial.last_result.get('score')}")

    def on_checkpoint(self, checkpoint, **info):
        self.entries.append(Path(checkpoint.path).name)

    def on_experiment_end(self, trials, **info):
        self.trials = trials


def test_a_callback_hears_a_trials_whole_life_in_order(fit):
    diary = Diary()
    space = {"scores": [7, 8], "fail_at": tune.grid_search([2])}
    (result,) = fit(saving, space, callbacks=[diary], failure_config=tune.FailureConfig(1))

    first = ["start", "result 7 after None", "checkpoint_000000", "save"]
    second = ["restore", "start", "result 8 after 7", "checkpoint_000001", "save"]
    assert diary.entries == ["setup for 1", *first, "recover", *second, "complete"]
    (trial,) = diary.trials
    assert (trial.status, trial.path, trial.checkpoint) == ("TERMINATED", result.path, result.checkpoint)
    assert (str(trial), trial.evaluated_params) == (f"saving_{trial.trial_id}", {"fail_at": 2})
    assert trial.metric_analysis["score"].items() >= {"min": 7, "max": 8, "avg": 7.5}.items()


def test_trials_see_what_a_callback_has_set_up(fit, monkeypatch):
    class Preparing(tune.Callback):
        def setup(self, **info):
            monkeypatch.setenv("TRACKING_ID", "42")

    results = fit(lambda config: int(os.environ["TRACKING_ID"]), callbacks=[Preparing()])

    assert results[0].metrics["_metric"] == 42


def test_a_logger_is_told_how_each_trial_ended(fit):
    class Ends(LoggerCallback):
        def log_trial_end(self, trial, failed=False):
            ends[trial.config["x"]] = failed

    ends = {}
    fit(lambda config: 1 / config["x"], {"x": tune.grid_search([0, 1])}, callbacks=[Ends()])

    assert ends == {0: True, 1: False}


def test_pretty_print_gives_yaml_without_the_config():
    result = {"loss": 0.5, "eval": {"name": "a: b"}, "config": {"x": 1}, "pid": 3, "empty": None}

    assert pretty_print(result, exclude={"pid"}) == 'eval:\n  name: "a: b"\nloss: 0.5\n'


def test_a_stop_function_never_lets_a_trial_run_a_step_too_many(fit, tmp_path):
    def marking(config):
        for step in range(1, 100):
            (tmp_path / f"step-{step}").touch()
            tune.report({"nested": {"step": step}})

    (result,) = fit(marking, stop=lambda trial_id, result: result["nested"]["step"] == 3)

    assert len(list(tmp_path.glob("step-*"))) == 3
    assert list(result.metrics_dataframe["done"]) == [False, False, True]
    assert result.end_reason == "the stop function stopped it"


def test_the_built_in_stoppers_stop_single_trials(fit):
    plateau = stopper.TrialPlateauStopper(
        "score", num_results=2, grace_period=3, metric_threshold=5, mode="max"
    )
    scores = [[9] * 9, [1] * 9, [1, 2, 6, 7, 7, 8, 9], [None] * 9]

    results = fit(
        listed, {"scores": tune.grid_search(scores)}, stop=[plateau, stopper.MaximumIterationStopper(6)]
    )

    assert iterations(results) == [3, 6, 5, 6]


def test_a_plateau_of_the_experiment_ends_an_endless_search(fit):
    plateau = stopper.ExperimentPlateauStopper("score", top=3, mode="max", patience=2)
    results = fit(listed, {"scores": [1] * 50}, num_samples=-1, max_concurrent_trials=1, stop=plateau)

    assert iterations(results[:1]) == [4] and not any("score" in result.metrics for result in results[1:])


def test_stop_all_is_polled_while_no_trial_reports(fit):
    results = fit(lambda config: threading.Event().wait(), stop=stopper.TimeoutStopper(0.3))

    assert results[0].end_reason == "TimeoutStopper ended the experiment"


class Knockout(FIFOScheduler):
    """Pauses all trials at their second result, and lets only the best go on."""

    def __init__(self, size):
        self.size, self.scores, self.calls = size, {}, []

    def on_trial_add(self, controller, trial):
        self.calls.append("add")

    def on_trial_result(self, controller, trial, result):
        if result["training_iteration"] != 2:
            return self.CONTINUE
        self.scores[trial] = result[self.metric]
        return self.PAUSE

    def choose_trial_to_run(self, controller):
        if len(self.scores) < self.size or any(trial.status != "PAUSED" for trial in self.scores):
            return None
        *losers, winner = sorted(self.scores, key=self.scores.get)
        for trial in losers:
            controller.stop_trial(trial)
        return winner

    def on_trial_remove(self, controller, trial):
        self.calls.append("remove")

    def on_trial_complete(self, controller, trial, result):
        self.calls.append(f"complete {result['config/x']}")


def test_a_custom_scheduler_pauses_stops_and_chooses(fit):
    scheduler = Knockout(4)
    space = {"x": tune.grid_search([1, 9, 2, 3]), "steps": 5}
    results = fit(climb, space, metric="score", mode="max", scheduler=scheduler)

    assert iterations(results) == [2, 5, 2, 2]
    assert sorted(scheduler.calls) == [*["add"] * 4, "complete 9", *["remove"] * 3]
    assert results[0].end_reason == "Knockout stopped it"


def test_paused_trials_go_on_by_default(fit):
    class TakingTurns(FIFOScheduler):
        def on_trial_result(self, controller, trial, result):
            controller.pause_trial(trial)
            return self.NOOP

    assert iterations(fit(climb, {"steps": 3}, num_samples=4, scheduler=TakingTurns())) == [3] * 4


def test_a_scheduler_that_chooses_nothing_does_not_hang_the_run(fit):
    results = fit(climb, metric="score", mode="max", scheduler=Knockout(size=2))

    assert "chose none" in results.notices[0] and "chose none" in results[0].end_reason


def test_a_subclass_of_a_built_in_scheduler_adds_to_its_rule(fit):
    class Wary(ASHAScheduler):
        def on_trial_result(self, controller, trial, result):
            return self.STOP if result["score"] > 50 else super().on_trial_result(controller, trial, result)

    space = {"x": tune.grid_search([5, 1, 30])}
    scheduler = Wary(max_t=4, reduction_factor=2)
    results = fit(climb, space, metric="score", mode="max", scheduler=scheduler, max_concurrent_trials=1)

    assert iterations(results) == [4, 1, 2]


def test_pbt_asks_the_driver_for_functions_and_its_lineage_can_be_replayed(fit):
    scheduler = PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"x": [1, 2, 3, 4], "extra": {"noise": lambda: random.uniform(5, 6)}},
        resample_probability=1,
        custom_explore_fn=lambda config: {**config, "generation": config["generation"] + 1},
        synch=True,
    )
    space = {"x": tune.grid_search([1, 4]), "generation": 0, "shape": (2, 3)}
    stop = {"training_iteration": 5}
    results = fit(member, space, metric="score", mode="max", scheduler=scheduler, stop=stop)

    assert iterations(results) == [5, 5] and results.lineage
    for clone in results.lineage:
        assert clone["config"]["generation"] == clone["donor_config"]["generation"] + 1
        assert 5 <= clone["config"]["extra"]["noise"] != clone["donor_config"]["extra"]["noise"]

    trial_id = results.lineage[-1]["trial_id"]
    (original,) = [result for result in results if result.metrics["trial_id"] == trial_id]
    replay = PopulationBasedTrainingReplay(Path(results.experiment_path, f"pbt_policy_{trial_id}.txt"))
    (replayed,) = fit(member, space, scheduler=replay, stop=stop)
    assert (replayed.metrics["score"], replayed.config) == (original.metrics["score"], original.config)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "nothing to mutate"),
        ({"hyperparam_mutations": {"x": tune.sample_from(lambda: 1)}}, "`x` cannot be a sample_from"),
        ({"hyperparam_mutations": {"x": [1]}, "quantile_fraction": 0.6}, "from 0 to 0.5"),
    ],
)
def test_pbt_checks_its_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        PopulationBasedTraining(**settings)


def test_a_hook_that_cannot_be_pickled_still_runs_and_says_so(fit):
    guard = threading.Lock()
    results = fit(climb, stop=lambda trial_id, result: not guard.locked())

    assert iterations(results) == [1]
    assert "stop" in results.notices[0] and "cannot be pickled" in results.notices[0]


def test_a_wrong_answer_from_a_hook_is_named(fit):
    class Silent(FIFOScheduler):
        def on_trial_result(self, controller, trial, result):
            pass

    with pytest.raises(ValueError, match=r"Silent\.on_trial_result must return"):
        fit(echo, scheduler=Silent())
    with pytest.raises(ValueError, match="trial_name_creator must return a name"):
        fit(echo, trial_name_creator=lambda trial: None)
