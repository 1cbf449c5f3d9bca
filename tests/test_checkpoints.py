"""Which checkpoints are kept, and how they are found again."""

import pickle
from importlib.util import find_spec
from pathlib import Path

import pytest
from trainables import climb, saving, state_of

from tunefork import tune


def steps_kept(result):
    on_disk = sorted(Path(result.path).glob("checkpoint_*"))
    assert on_disk == sorted(Path(checkpoint.path) for checkpoint, _ in result.best_checkpoints)
    return [state_of(checkpoint)["step"] for checkpoint, _ in result.best_checkpoints]


class Counter(tune.Trainable):
    def step(self):
        return {"score": self.iteration}

    def save_checkpoint(self, checkpoint_dir):
        Path(checkpoint_dir, "state.json").write_text(f'{{"step": {self.iteration}}}')


def test_the_newest_are_kept_by_default_order(fit):
    (result,) = fit(saving, {"scores": [5, 1, 2, 3]}, checkpoint_config=tune.CheckpointConfig(num_to_keep=2))

    assert steps_kept(result) == [3, 4]
    assert Path(result.checkpoint.path).name == result.metrics["checkpoint_dir_name"] == "checkpoint_000003"


def test_the_best_are_kept_and_the_latest_too(fit):
    keep = tune.CheckpointConfig(2, checkpoint_score_attribute="score", checkpoint_score_order="min")
    (result,) = fit(saving, {"scores": [2, 1, float("nan"), 7, 9]}, checkpoint_config=keep)

    assert steps_kept(result) == [5, 1, 2]
    assert state_of(result.get_best_checkpoint("score", "min"))["step"] == 2
    assert state_of(result.checkpoint)["step"] == 5


def test_the_best_step_comes_with_its_checkpoint_if_that_is_kept(fit):
    keep = tune.CheckpointConfig(num_to_keep=2)
    (result,) = fit(saving, {"scores": [0, 3, 9, 4]}, metric="score", mode="max", checkpoint_config=keep)

    metrics, checkpoint = result.get_best_step()
    assert (metrics["training_iteration"], state_of(checkpoint)["step"]) == (3, 3)
    worst = result.get_best_step("score", "min")
    assert (worst.metrics["score"], worst.checkpoint) == (0, None)


def test_a_budget_bounds_all_checkpoints_together(fit):
    space = {"scores": tune.grid_search([[1, 2, 3, 4], [5, 6, 7, 8]]), "ballast": 100_000}
    budget = tune.CheckpointConfig(max_total_size="350 KiB")
    results = fit(saving, space, metric="score", mode="max", checkpoint_config=budget)

    files = Path(results.experiment_path).glob("*/checkpoint_*/state.json")
    assert 0 < sum(file.stat().st_size for file in files) <= 350 << 10
    assert state_of(results.get_best_result().checkpoint)["step"] == 4


def test_a_class_saves_at_its_frequency_and_at_its_end(fit):
    every_second = tune.CheckpointConfig(checkpoint_frequency=2)
    (result,) = fit(Counter, stop={"training_iteration": 5}, checkpoint_config=every_second)

    assert steps_kept(result) == [2, 4, 5]
    assert state_of(result.get_best_step("score", "max").checkpoint) == {"step": 5}


def test_a_class_keeps_its_own_private_names_and_its_dict_is_in_rays_file(fit):
    class Private(tune.Trainable):
        def setup(self, config):
            self._counters = self._last_result = self._logdir = self._count_from = "mine"

        def step(self):
            return {"done": self.iteration == 1}

        def save_checkpoint(self, folder):
            return {"counters": self._counters, "last": self._last_result}

    (result,) = fit(Private)

    state = pickle.loads(Path(result.checkpoint.path, "_dict_checkpoint.pkl").read_bytes())
    assert (state, result.metrics["training_iteration"]) == ({"counters": "mine", "last": "mine"}, 2)


def test_a_checkpoint_has_a_filesystem_where_pyarrow_is_installed(tmp_path):
    filesystem = tune.Checkpoint(tmp_path).filesystem

    assert getattr(filesystem, "type_name", None) == ("local" if find_spec("pyarrow") else None)


def test_a_function_cannot_be_told_when_to_save(fit):
    with pytest.raises(ValueError, match="checkpoint_frequency needs a Trainable class"):
        fit(climb, checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1))


def test_asking_for_a_checkpoint_that_was_never_made_says_so(fit):
    with pytest.raises(RuntimeError, match="has no checkpoint"):
        fit(climb, {"steps": 1})[0].get_best_checkpoint("score", "max")
