"""ASHA, HyperBand and median stopping through the Python SDK."""

import json
from collections import Counter

import pytest

# Each trial has a fixed score, and writes its number for each step that it runs.
SEARCH = """
import json, os, tempfile
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, HyperBandScheduler, MedianStoppingRule

HERE = os.getcwd()
nan, inf = float("nan"), float("inf")

def train(config):
    step = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder, open(os.path.join(folder, "step")) as file:
            step = int(file.read())
    while step < 20:
        step += 1
        with open(os.path.join(HERE, "steps"), "a") as file:
            file.write(f"{config['number']}\\n")
        with tempfile.TemporaryDirectory() as folder:
            with open(os.path.join(folder, "step"), "w") as file:
                file.write(str(step))
            checkpoint = tune.Checkpoint.from_directory(folder) if config["saves"] else None
            tune.report({"score": config["scores"][config["number"]]}, checkpoint=checkpoint)

def search(scheduler, scores, cpus=1, gpus=0, saves=False, **limits):
    ray.init(num_cpus=cpus, num_gpus=gpus)
    results = tune.Tuner(
        tune.with_resources(train, {"cpu": 1, "gpu": min(gpus, 1)}),
        param_space={"number": tune.grid_search(list(range(len(scores)))), "scores": scores, "saves": saves},
        tune_config=tune.TuneConfig(metric="score", mode="max", scheduler=scheduler, **limits),
        run_config=tune.RunConfig(name="search", storage_path=HERE),
    ).fit()
    assert results.num_errors == 0
    ends = {result.config["number"]: result.metrics["training_iteration"] for result in results}
    print("RESULT", json.dumps([ends[number] for number in range(len(scores))]))
"""


@pytest.fixture
def search(scripts):
    """Runs a search, checks that no step ran twice or in vain, and returns each trial's last iteration."""

    def run(arguments):
        ends = scripts.run(f"{SEARCH}search({arguments})").result
        steps = Counter(map(json.loads, (scripts.folder / "steps").read_text().split()))
        assert [steps[number] for number in range(len(ends))] == ends
        return ends

    return run


def test_asha_stops_poor_and_unusable_scores_at_the_first_rung_and_says_why(search, scripts):
    ends = search("ASHAScheduler(max_t=8, grace_period=2, reduction_factor=2), [nan, 5, 1, None, 7, -inf, 2]")
    assert ends == [2, 8, 2, 2, 8, 2, 2]
    explained = scripts.command("explain", scripts.folder / "search").output
    assert "its `score` of 1 missed the cut-off of 5" in explained
    assert "its `score` was nan, which ranks worst" in explained


def test_promotion_spends_nothing_on_an_early_trial_that_later_ones_beat(search):
    ends = search("ASHAScheduler(max_t=9, reduction_factor=3, promote=True), [1, 2, 9, 3, 4, 8, 5, 6, 7]")
    assert ends == [1, 1, 9, 1, 1, 3, 1, 1, 3]


@pytest.mark.parametrize("saves", [True, False], ids=["with checkpoints", "without"])
def test_promotion_ends_on_one_gpu(search, saves):
    scheduler = "ASHAScheduler(max_t=4, reduction_factor=2, promote=True)"
    ends = search(f"{scheduler}, [3, 1, 4, 2], cpus=2, gpus=1, saves={saves}")
    assert (ends[2], ends[1]) == (4, 1)


def test_hyperband_halves_each_bracket(search):
    ends = search("HyperBandScheduler(max_t=4, reduction_factor=2), [0, 0, 0, 1, 3, 2, 4, 1, 3, 2], cpus=2")
    assert ends == [4, 4, 4, 2, 4, 4, 4, 1, 2, 1]


def test_hyperband_ends_under_a_limit_that_keeps_a_bracket_from_gathering(search):
    scheduler = "HyperBandScheduler(max_t=4, reduction_factor=2)"
    ends = search(f"{scheduler}, [0, 0, 0, 3, 2, 1, 4, 3, 2, 1], max_concurrent_trials=2")
    assert ends == [4, 4, 4, 4, 2, 2, 4, 1, 1, 1]


def test_the_median_rule_stops_trials_below_the_median(search):
    ends = search("MedianStoppingRule('training_iteration', grace_period=3), [1, 2, 3, 1.5, 4, nan]")
    assert ends == [20, 20, 20, 3, 20, 3]


def test_the_soft_median_rule_lets_every_trial_finish(search):
    scheduler = "MedianStoppingRule('training_iteration', grace_period=3, hard_stop=False)"
    assert search(f"{scheduler}, [4, 3, 2, 1], saves=True") == [20] * 4
