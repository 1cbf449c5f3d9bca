"""Searchers as a script uses them: the built-in ones, its own, and the wrappers around both."""

import statistics

import pytest
from trainables import climb, echo

from tunefork import tune
from tunefork.tune.search import (
    BasicVariantGenerator,
    ConcurrencyLimiter,
    GPSearch,
    Repeater,
    Searcher,
    SobolSearch,
    TPESearch,
)

UNIT = {"x": tune.uniform(0, 1)}
HIGHEST = {"metric": "score", "mode": "max"}


def xs(results):
    return [result.config["x"] for result in results]


class Counting(Searcher):
    """Suggests x = 0, 1, 2 and so on, and notes what it is told."""

    def __init__(self, last=99):
        super().__init__()
        self.last, self.given, self.results, self.ends, self.most_live = last, {}, [], {}, 0

    def suggest(self, trial_id):
        if len(self.given) > self.last:
            return self.FINISHED
        self.given[trial_id] = len(self.given)
        self.most_live = max(self.most_live, len(self.given) - len(self.ends))
        return {"x": self.given[trial_id], "model": {"chosen": True}}

    def on_trial_result(self, trial_id, result):
        self.results.append((self.given[trial_id], result["training_iteration"]))

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.ends[self.given[trial_id]] = "error" if error else result[self.metric]


@pytest.mark.parametrize("kind", [TPESearch, GPSearch])
def test_a_model_closes_in_on_the_best_and_repeats_with_its_seed(fit, kind):
    def search():
        searcher = ConcurrencyLimiter(kind(seed=1, n_startup_trials=4), max_concurrent=1)
        return xs(
            fit(lambda config: -abs(config["x"] - 0.3), UNIT, mode="max", num_samples=14, search_alg=searcher)
        )

    tried = search()

    assert min(abs(x - 0.3) for x in tried) < 0.05
    assert tried == search()


def test_sobol_leaves_no_part_of_the_range_out(fit):
    results = fit(echo, num_samples=8, search_alg=SobolSearch(UNIT, seed=0))

    assert sorted(int(x * 8) for x in xs(results)) == list(range(8))


def test_several_objectives_give_a_pareto_front(fit):
    def trade(config):
        return {"gain": config["x"], "cost": config["x"] + config["waste"]}

    searcher = TPESearch(metric=["gain", "cost"], mode=["max", "min"], seed=0)
    results = fit(
        trade, {"x": tune.choice([1, 2, 3]), "waste": tune.choice([0, 5])}, num_samples=6, search_alg=searcher
    )

    assert [result.config for result in results.get_pareto_front()] == [
        {"x": x, "waste": 0} for x in (3, 2, 1)
    ]
    with pytest.raises(ValueError, match="get_pareto_front"):
        results.get_best_result()


@pytest.mark.parametrize("kind", [BasicVariantGenerator, TPESearch])
def test_points_to_evaluate_run_first_and_count_as_samples(fit, kind):
    searcher = kind(points_to_evaluate=[{"x": 0.5}, {"x": 7, "y": "b"}])
    results = fit(echo, {**UNIT, "y": tune.choice("ab")}, num_samples=3, search_alg=searcher, **HIGHEST)

    assert xs(results)[:2] == [0.5, 7] and len(results) == 3
    assert "`x`" in results.notices[0]
    assert results[0].config["y"] in "ab" and results[1].config["y"] == "b"


def test_a_constant_grid_shares_its_random_values(fit):
    searcher = BasicVariantGenerator(constant_grid_search=True)
    first, second, third, fourth = xs(
        fit(echo, {**UNIT, "g": tune.grid_search("ab")}, num_samples=2, search_alg=searcher)
    )

    assert first == second != third == fourth


def test_a_new_search_learns_from_an_earlier_one(fit):
    earlier = fit(echo, UNIT, num_samples=16, search_alg="sobol")

    for prior in (earlier, earlier.experiment_path):
        results = fit(echo, UNIT, num_samples=1, search_alg=GPSearch(seed=0, prior=prior), **HIGHEST)
        assert xs(results)[0] > 0.85
    with pytest.raises(ValueError, match=r"no finished trial with `loss`[\s\S]*score"):
        fit(echo, UNIT, search_alg=TPESearch(metric="loss", mode="min", prior=earlier))


def test_a_custom_searcher_hears_each_result_and_each_end(fit):
    def failing_at_one(config):
        assert config["x"] != 1
        climb(config)

    searcher = Counting(last=2)
    space = {"model": {"fixed": 1}, "twice": tune.sample_from(lambda config: 2 * config["x"])}
    results = fit(
        failing_at_one, space, num_samples=-1, search_alg=searcher, stop={"training_iteration": 3}, **HIGHEST
    )

    assert results[2].config == {"x": 2, "twice": 4, "model": {"fixed": 1, "chosen": True}}
    assert sorted(searcher.results) == [(0, 1), (0, 2), (2, 1), (2, 2)]
    assert searcher.ends == {0: 0, 1: "error", 2: 6}
    assert [searcher.given[result.metrics["trial_id"]] for result in results if not result.error] == [0, 2]


def test_a_missing_metric_is_not_hidden_by_the_searchers_own_error(fit):
    class Reading(Counting):
        def on_trial_result(self, trial_id, result):
            self.results.append(result["loss"])

    with pytest.raises(ValueError, match="without `loss`; its keys are: score"):
        fit(climb, search_alg=Reading(), metric="loss", mode="min")


def test_a_searcher_that_says_later_is_asked_again(fit):
    class Hesitant(Counting):
        is_ready = False

        def suggest(self, trial_id):
            was_ready, self.is_ready = self.is_ready, True
            return super().suggest(trial_id) if was_ready else None

    assert xs(fit(echo, num_samples=2, search_alg=Hesitant(), **HIGHEST)) == [0, 1]


def test_a_limiter_holds_back_a_custom_searcher(fit):
    searcher = Counting()
    results = fit(echo, num_samples=4, search_alg=ConcurrencyLimiter(searcher, 1), **HIGHEST)

    assert (xs(results), searcher.most_live) == ([0, 1, 2, 3], 1)


def test_a_repeater_tells_a_custom_searcher_the_mean(fit):
    def noisy(config):
        return {"score": [config["x"], float("nan"), config["x"] + 10][config["__trial_index__"]]}

    searcher = Counting()
    results = fit(noisy, num_samples=6, search_alg=Repeater(searcher, repeat=3), **HIGHEST)

    assert xs(results) == [0, 0, 0, 1, 1, 1]
    assert searcher.ends == {0: statistics.mean([0, 10]), 1: statistics.mean([1, 11])}


def test_a_repeater_repeats_a_built_in_searchers_configs(fit):
    results = fit(echo, UNIT, num_samples=4, search_alg=Repeater(TPESearch(), repeat=2), **HIGHEST)

    assert [result.config["__trial_index__"] for result in results] == [0, 1, 0, 1]
    assert xs(results)[0] == xs(results)[1] != xs(results)[2] == xs(results)[3]


def test_a_subclass_of_a_built_in_searcher_hears_of_its_trials(fit):
    class Listening(SobolSearch):
        def on_trial_complete(self, trial_id, result=None, error=False):
            heard.append(result["score"])

    heard = []
    assert sorted(xs(fit(echo, UNIT, num_samples=3, search_alg=Listening()))) == sorted(heard)


def test_a_custom_searcher_can_take_over_from_an_earlier_experiment(fit):
    earlier = fit(echo, num_samples=2, search_alg=Counting(), **HIGHEST)
    searcher = Counting()
    searcher.restore_from_dir(earlier.experiment_path)

    assert xs(fit(echo, num_samples=2, search_alg=searcher, **HIGHEST)) == [2, 3]


@pytest.mark.parametrize(
    ("space", "searcher", "message"),
    [
        (UNIT, "optimal", "no searcher named"),
        (UNIT, TPESearch(UNIT), "in one place"),
        ({"x": tune.grid_search([1])}, TPESearch(), "grid"),
        ({"x": tune.grid_search([1])}, Counting(), "cannot search the grid of `x`"),
        (UNIT, Counting(), "does not take its space from param_space"),
    ],
)
def test_a_searcher_that_does_not_suit_the_space_is_refused(fit, space, searcher, message):
    with pytest.raises(ValueError, match=message):
        fit(echo, space, search_alg=searcher, **HIGHEST)
