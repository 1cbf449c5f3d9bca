"""Thread pools and random seeds in forked trials."""

import pytest
from harness import environment
from trial_scripts import script

POOLS = script("""
    import numpy as np
    from threadpoolctl import threadpool_info

    def train(config):
        np.linalg.solve(np.eye(300) + 1, np.ones(300))
        return {"seen": [os.environ["OMP_NUM_THREADS"], *{pool["num_threads"] for pool in threadpool_info()}]}

    ray.init(num_cpus=2)
    show(column(fit(train, [0.5, 2], resources=lambda config: {"cpu": config["case"]}), "seen"))
""")


@pytest.fixture(autouse=True)
def nothing_exported(monkeypatch):
    for name in environment():
        if name.endswith("_THREADS"):
            monkeypatch.delenv(name)


def test_pools_match_the_cpus_that_a_trial_asked_for(run_script):
    assert run_script(POOLS).result == [["1", 1], ["2", 2]]


def test_a_thread_count_that_the_user_exported_wins(run_script):
    assert run_script(POOLS, env={"OMP_NUM_THREADS": "2"}).result == [["2", 2], ["2", 2]]


def test_forks_draw_different_numbers_and_the_users_own_seed_holds(run_script):
    source = script("""
        import random
        import numpy.random

        def train(config):
            free = [random.random(), numpy.random.rand()]
            numpy.random.seed(1)
            return {"free": free, "seeded": numpy.random.rand()}

        results = fit(train, samples=3)
        show([sum(column(results, "free"), []), column(results, "seeded")])
    """)
    free, seeded = run_script(source).result
    assert len(set(free)) == 6 and len(set(seeded)) == 1


@pytest.mark.full
def test_torch_is_reseeded_and_its_optimisers_imports_are_learned(run_script):
    source = script("""
        import torch

        def train(config):
            ahead = "torch._dynamo" in sys.modules
            weights = torch.rand(500, 500, requires_grad=True)
            (weights @ weights).sum().backward()
            torch.optim.Adam([weights]).step()
            time.sleep(0 if ahead else 1)
            return {"draw": weights[0, 0].item(), "threads": torch.get_num_threads(), "ahead": ahead}

        ray.init(num_cpus=2)
        results = fit(train, samples=6, resources={"cpu": 2})
        show([column(results, key) for key in ("draw", "threads", "ahead")])
    """)
    draws, threads, ahead = run_script(source, timeout=300).result
    assert len(set(draws)) == 6 and threads == [2] * 6 and (ahead[0], ahead[-1]) == (False, True)


@pytest.mark.full
def test_a_two_cpu_trial_with_scikit_learn_and_pandas_starts_from_a_template(run_script):
    source = script("""
        import pandas as pd
        from sklearn.datasets import load_iris
        from sklearn.ensemble import HistGradientBoostingClassifier

        def train(config):
            features, labels = load_iris(return_X_y=True)
            HistGradientBoostingClassifier(max_iter=5).fit(pd.DataFrame(features), labels)
            in_template = pathlib.Path(f"/proc/{os.getppid()}/maps").read_text()
            return {"ahead": "/pandas/" in in_template and "/sklearn/" in in_template}

        ray.init(num_cpus=2)
        show(column(fit(train, samples=2, resources={"cpu": 2}), "ahead"))
    """)
    done = run_script(source, timeout=300)
    assert done.result == [True, True] and "cannot be loaded ahead" not in done.output
