"""How long TPE takes to choose 1,000 trials in 10 dimensions, beside Optuna's default sampler.

Both minimise the same sphere, one trial at a time, in one thread, with no trial processes or storage on disk.
The figures are CPU time; Tunefork's includes starting its program, Optuna's leaves out its import.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import time
from pathlib import Path

import search_examples

DIMENSIONS = 10
TRIALS = 1000
TARGET = 30


def time_tunefork(program: Path, seed: int) -> tuple[float, float]:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    best = subprocess.check_output([program, str(DIMENSIONS), str(TRIALS), str(seed)])
    return spent() - before, float(best)


def time_optuna(seed: int) -> tuple[float, float]:
    import optuna

    def sphere(trial: optuna.Trial) -> float:
        return sum((trial.suggest_float(f"x{dim}", -5, 5) - 1) ** 2 for dim in range(DIMENSIONS))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    before = time.process_time()
    study.optimize(sphere, n_trials=TRIALS)
    return time.process_time() - before, study.best_value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="take the median of five seeds, not one")
    search_examples.add_option(parser)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    program = search_examples.program("tpe_speed", arguments.examples)

    seeds = range(5 if arguments.full else 1)
    runs = {
        "tunefork": [time_tunefork(program, seed) for seed in seeds],
        "optuna": [time_optuna(seed) for seed in seeds],
    }
    result: dict[str, float] = {"dimensions": DIMENSIONS, "trials": TRIALS}
    print(f"{'TPE':10}{'CPU s':>10}{'best loss':>12}")
    for name, timings in runs.items():
        seconds, best = map(statistics.median, zip(*timings, strict=True))
        result |= {f"{name}_s": seconds, f"{name}_best": best}
        print(f"{name:10}{seconds:10.3f}{best:12.2g}")
    ratio = result["optuna_s"] / result["tunefork_s"]
    print(f"{ratio:.0f} times as fast; the target is {TARGET}")
    print("RESULT", json.dumps({**result, "ratio": round(ratio, 1), "met": ratio >= TARGET}))


if __name__ == "__main__":
    main()
