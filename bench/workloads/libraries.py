"""Trials with two CPUs that use scikit-learn and pandas: does each pay for importing them?

usage: libraries.py TRIALS
"""

import itertools
import statistics
import subprocess
import sys
import time

import common
from ray import tune

IMPORTS = "import pandas, sklearn.linear_model"


def objective(config):
    import pandas as pd
    from sklearn.linear_model import Ridge

    frame = pd.DataFrame({"x": range(100), "y": range(100)})
    score = Ridge(config["alpha"]).fit(frame[["x"]], frame["y"]).score(frame[["x"]], frame["y"])
    return {"score": score, "at": time.time()}


scratch = common.start(num_cpus=2)
results = tune.Tuner(
    tune.with_resources(objective, {"cpu": 2}),
    param_space={"alpha": tune.loguniform(1e-3, 1)},
    tune_config=tune.TuneConfig(num_samples=int(sys.argv[1])),
    run_config=tune.RunConfig(storage_path=scratch, verbose=0),
).fit()

assert results.num_errors == 0
ends = sorted(result.metrics["at"] for result in results)
began = time.time()
subprocess.run([sys.executable, "-c", IMPORTS], check=True)
common.finish(
    trial_s=statistics.median(later - earlier for earlier, later in itertools.pairwise(ends)),
    import_s=time.time() - began,
)
