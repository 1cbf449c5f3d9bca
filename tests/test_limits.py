"""Stop criteria, budgets, time-outs and retries, and the reason that each leaves behind."""

import datetime
import signal
import time

import pytest
from trainables import climb, echo, saving

from tunefork import tune
from tunefork.tune.schedulers import ASHAScheduler, PopulationBasedTraining


def test_a_stop_dict_ends_a_trial_without_a_step_too_many(fit):
    results = fit(climb, {"x": tune.grid_search([1, 5])}, stop={"training_iteration": 4, "score": 10})

    assert [len(result.metrics_dataframe) for result in results] == [4, 2]
    assert "`score` reached" in results[1].end_reason


def test_a_stop_key_that_is_never_reported_is_pointed_out(fit):
    results = fit(climb, {"steps": 2}, stop={"scoer": 1})

    assert "scoer" in results.notices[0]


def test_a_time_budget_ends_an_endless_search(fit):
    budget = datetime.timedelta(seconds=1)
    results = fit(lambda config: time.sleep(600), num_samples=-1, time_budget_s=budget)

    assert len(results) == results.num_terminated >= 2
    assert all("time budget" in result.end_reason for result in results)


def test_a_time_out_ends_a_hung_trial_alone(fit):
    def hanging(config):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(config["x"])

    quick, hung = fit(hanging, {"x": tune.grid_search([0, 600])}, trial_timeout_s=2)

    assert quick.error is None and "time-out" in str(hung.error)


def test_a_retry_goes_on_from_the_checkpoint(fit):
    (result,) = fit(saving, {"scores": [1, 2, 3], "fail_at": 3}, failure_config=tune.FailureConfig(1))

    assert result.error is None
    assert result.metrics_dataframe[["training_iteration", "start"]].values.tolist() == [
        [1, 0],
        [2, 0],
        [3, 2],
    ]


def test_retries_run_out(fit):
    def failing(config):
        tune.report({"tried": 1})
        raise KeyError("always")

    (result,) = fit(failing, failure_config=tune.FailureConfig(max_failures=2))

    assert isinstance(result.error, KeyError) and len(result.metrics_dataframe) == 3


def test_fail_fast_ends_the_others_or_raises(fit):
    def first_fails(config):
        time.sleep(600 / config["x"])

    space = {"x": tune.grid_search([0, 1, 1, 1])}

    results = fit(first_fails, space, failure_config=tune.FailureConfig(fail_fast=True))
    assert results.num_errors == 1 and "fail_fast" in results[1].end_reason
    with pytest.raises(ZeroDivisionError):
        fit(first_fails, space, failure_config=tune.FailureConfig(fail_fast="raise"))


def test_max_concurrent_trials_keeps_trials_apart(fit):
    def timed(config):
        began = time.monotonic()
        time.sleep(0.05)
        return {"span": (began, time.monotonic())}

    moments = [
        at for result in fit(timed, num_samples=3, max_concurrent_trials=1) for at in result.metrics["span"]
    ]

    assert moments == sorted(moments)


def test_a_missing_metric_names_the_keys_that_were_reported(fit, monkeypatch):
    with pytest.raises(ValueError, match="without `loss`; its keys are: score"):
        fit(echo, metric="loss", mode="min")
    with pytest.raises(ValueError, match="without `loss`"):
        fit(echo, scheduler=ASHAScheduler(metric="loss", mode="min"))

    monkeypatch.setenv("TUNE_DISABLE_STRICT_METRIC_CHECKING", "1")
    assert fit(echo, metric="loss", mode="min").num_terminated == 1


def test_pbt_needs_its_time_attribute(fit):
    scheduler = PopulationBasedTraining("epoch", "score", "max", hyperparam_mutations={"x": [1, 2]})
    with pytest.raises(RuntimeError, match="without `epoch`"):
        fit(echo, scheduler=scheduler)


def test_the_metric_may_be_given_twice_only_if_it_is_the_same(fit):
    scheduler = ASHAScheduler(metric="score", mode="max")

    assert fit(echo, metric="score", mode="max", scheduler=scheduler).num_terminated == 1
    with pytest.raises(ValueError, match="mode='max', but TuneConfig has mode='min'"):
        fit(echo, metric="score", mode="min", scheduler=scheduler)
    with pytest.raises(ValueError, match="no metric and mode"):
        fit(echo, scheduler="async_hyperband")
