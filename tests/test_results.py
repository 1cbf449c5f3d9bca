"""What a ResultGrid and its Results give, and the files behind them."""

import json
import math
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from trainables import climb, echo, listed

from tunefork import tune


@pytest.fixture
def curves(fit):
    return lambda *scores, **settings: fit(listed, {"scores": tune.grid_search(scores)}, **settings)


def best(results, *arguments, **keywords):
    return list(results).index(results.get_best_result(*arguments, **keywords))


def test_each_scope_picks_its_own_best(curves):
    results = curves([0, 0, 5], [9, 0, 0], [4, 4, 4], [-20, 4.5, 4.5, 4.5, 4.5, 4.5], [0, 0, 5])

    scopes = ["last", "all", "avg", "last-5-avg", "last-10-avg"]
    assert [best(results, "score", "max", scope) for scope in scopes] == [0, 1, 2, 3, 2]
    assert best(results, "score", "min", "all") == 3


def test_nan_none_and_infinity_never_win_by_accident(curves):
    results = curves([math.nan], [None], [math.inf], [1], [2], metric="score", mode="max")

    assert (best(results), best(results, mode="min")) == (4, 3)
    assert best(results, filter_nan_and_inf=False) == 2
    assert best(results, mode="min", filter_nan_and_inf=False) == 3


def test_asking_for_the_best_says_what_is_lacking(curves):
    results = curves([1], [2])

    with pytest.raises(ValueError, match="no metric"):
        results.get_best_result()
    with pytest.raises(RuntimeError, match=r"`loss`[\s\S]*keys are: score"):
        results.get_best_result("loss", "min")
    assert curves([1]).get_best_result().metrics["score"] == 1


def test_a_pareto_front_keeps_ties_and_leaves_out_what_is_not_finite(fit):
    pairs = [(1, 1), (3, 5), (2, 5), (1, 1), (math.nan, 0), (math.inf, 0), (None, 0)]
    results = fit(
        lambda config: dict(zip("ab", config["pair"], strict=True)), {"pair": tune.grid_search(pairs)}
    )

    front = results.get_pareto_front(["a", "b"], ["max", "min"])

    assert [list(results).index(result) for result in front] == [1, 0, 3]


def test_the_last_result_has_rays_automatic_keys(fit):
    (result,) = fit(climb, {"x": tune.choice([2]), "steps": 3})

    assert result.metrics.items() >= {"score": 6, "training_iteration": 3, "done": True}.items()
    assert result.metrics.keys() >= {
        "time_total_s",
        "date",
        "pid",
        "hostname",
        "node_ip",
        "peak_memory_bytes",
    }
    assert (result.metrics["config"], result.metrics["experiment_tag"]) == ({"x": 2, "steps": 3}, "0_x=2")
    assert result.metrics[tune.result.TRAINING_ITERATION] == 3
    assert result.end_reason == "the trainable returned"
    assert result.usage.peak_memory_bytes > 0 and result.usage.wall_time_s > 0


def test_dataframes_keep_every_metric_and_its_type(fit):
    def varied(config):
        tune.report({"score": 5, "eval": {"loss": np.float32(0.5)}})
        tune.report({"score": 1, "late": "yes", "array": np.arange(3)})

    results = fit(varied, {"model": {"depth": 3}})

    rows = results[0].metrics_dataframe
    assert (rows["eval/loss"][0], rows["late"][1], rows["array"][1].dtype) == (0.5, "yes", np.arange(3).dtype)
    assert list(rows["config/model/depth"]) == [3, 3]
    last, highest = results.get_dataframe().iloc[0], results.get_dataframe("score", "max").iloc[0]
    assert (last["score"], highest["score"], last["logdir"]) == (1, 5, results[0].path)
    assert "late" in Path(results[0].path, "progress.csv").read_text().splitlines()[0]


def test_a_trial_that_never_reports_still_has_its_config(fit):
    results = fit(lambda config: None, {"x": 1})

    assert (results[0].config, results[0].checkpoint) == ({"x": 1}, None)
    assert results[0].metrics.keys() == {"trial_id", "config"}
    assert results[0].metrics["trial_id"] in results[0].path
    assert Path(results[0].path, "result.json").read_text() == ""
    assert results[0].metrics_dataframe.empty and results.get_dataframe().empty


def test_the_trial_folder_holds_the_config_and_the_error_as_pickles(fit):
    (result,) = fit(lambda config: {}["absent"], {"shape": (1, 2)})
    folder = Path(result.path)

    assert json.loads((folder / "params.json").read_text()) == {"shape": [1, 2]}
    assert pickle.loads((folder / "params.pkl").read_bytes()) == {"shape": (1, 2)}
    assert isinstance(pickle.loads((folder / "error.pkl").read_bytes()), KeyError)
    assert "KeyError" in (folder / "error.txt").read_text()


def test_results_can_be_read_again_after_the_folder_has_moved(fit, tmp_path):
    results = fit(
        echo, {"x": tune.grid_search([1, 2]), "data": np.arange(100_000)}, metric="score", mode="max"
    )
    moved = shutil.move(results.experiment_path, tmp_path / "moved")

    again = tune.Tuner.restore(moved).get_results().get_best_result()

    assert (again.metrics["score"], again.config["data"][-1], Path(again.path).parent) == (2, 99_999, moved)
    assert tune.Result.from_path(again.path).metrics["trial_id"] == again.metrics["trial_id"]


def test_last_results_outlive_their_folder(fit):
    results = fit(echo, {"x": tune.grid_search([1, 2])}, metric="score", mode="max")
    pickled = pickle.dumps(results)
    shutil.rmtree(results.experiment_path)

    assert results.get_best_result().config == pickle.loads(pickled).get_best_result().config == {"x": 2}
    assert list(results.get_dataframe()["score"]) == [1, 2]


def test_results_can_be_pickled(fit):
    results = pickle.loads(pickle.dumps(fit(climb, {"steps": 2})))

    assert list(results[0].metrics_dataframe["score"]) == [1, 2]


def test_a_tuner_has_results_only_after_fit(local_session, tmp_path):
    tuner = tune.Tuner(echo, run_config=tune.RunConfig(storage_path=tmp_path, verbose=0))
    with pytest.raises(RuntimeError, match="no results yet"):
        tuner.get_results()

    assert tuner.fit() is tuner.get_results()


def test_log_files_and_result_files_follow_their_settings(fit, monkeypatch):
    monkeypatch.setenv("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
    (result,) = fit(lambda config: print("said") or 1, log_to_file=True)

    assert Path(result.path, "stdout").read_text() == "said\n"
    assert not Path(result.path, "result.json").exists()
    assert list(result.metrics_dataframe["_metric"]) == [1]
