"""How good a result TPE and the Gaussian process find, beside Optuna's default sampler at equal trials.

For each problem and seed the searchers are ranked by their best loss so far (1 is best, ties share), and the
ranks are averaged. The searchers' settings were tuned on BBOB's odd-numbered functions and on synthetic mixed
spaces. This reports on the even-numbered functions and on two scikit-learn tasks, which had no part in that.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # Read when NumPy loads.

import argparse
import json
import subprocess
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import search_examples
import search_problems
from scipy.stats import rankdata
from search_problems import Json, Problem

SMALL_BUDGET = 50
ALGORITHMS = {"tpe": {"tpe": {"startup": None}}, "gp": {"gaussian_process": {"startup": None}}}


def run_tunefork(program: Path, problem: Problem, algorithm: Json, seed: int, trials: int) -> list[float]:
    request = {"search": {"algorithm": algorithm, "seed": seed}, "space": problem.space, "trials": trials}
    losses = []
    pipe = subprocess.PIPE
    with subprocess.Popen([program], stdin=pipe, stdout=pipe, text=True, bufsize=1) as searcher:
        assert searcher.stdin and searcher.stdout
        searcher.stdin.write(json.dumps(request) + "\n")
        for line in searcher.stdout:
            losses.append(problem.loss(json.loads(line)))
            searcher.stdin.write(f"{losses[-1]}\n")
    if len(losses) != trials:
        raise RuntimeError(f"{program} stopped after {len(losses)} of {trials} trials")
    return losses


def suggest(trial: optuna.Trial, space: Json, name: str = "") -> Any:
    """Asks Optuna for a config of the same space."""
    [(kind, body)] = space.items()
    if kind == "map":
        return {key: suggest(trial, part, f"{name}/{key}") for key, part in body.items()}
    if kind == "choice":
        index = trial.suggest_categorical(name, range(len(body)))
        return suggest(trial, body[index], f"{name}/{index}")
    if kind == "const":
        return body
    return {"float": trial.suggest_float, "int": trial.suggest_int}[kind](name, **body)


def run_optuna(problem: Problem, seed: int, trials: int) -> list[float]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(lambda trial: problem.loss(suggest(trial, problem.space)), n_trials=trials)
    return [trial.value for trial in study.trials]


def compete(program: Path, make: partial[Problem], trials: int, seed: int) -> dict[str, list[float]]:
    problem = make(seed)
    return {
        "gp": run_tunefork(program, problem, ALGORITHMS["gp"], seed, SMALL_BUDGET),
        "tpe": run_tunefork(program, problem, ALGORITHMS["tpe"], seed, trials),
        "optuna": run_optuna(problem, seed, trials),
    }


def mean_ranks(runs: list[dict[str, list[float]]], trials: int) -> dict[str, float]:
    """Among the searchers that ran so many trials."""
    names = [name for name, losses in runs[0].items() if len(losses) >= trials]
    ranks = rankdata([[min(run[name][:trials]) for name in names] for run in runs], axis=1)
    return dict(zip(names, np.round(ranks.mean(axis=0), 2).tolist(), strict=True))


def suites(full: bool) -> dict[str, tuple[list[partial[Problem]], int]]:
    """Each row of the table: its problems and its budget. The quick run gives each function one size."""
    sizes = (2, 3, 5, 10) if full else (2, 5, 10)
    functions = range(2, 25, 2)
    rows = {}
    for place, size in enumerate(sizes):
        chosen = functions if full else functions[place :: len(sizes)]
        problems = [partial(search_problems.bbob, function, size) for function in chosen]
        rows[f"BBOB, {size} dimensions"] = (problems, 200 if full else 100)
    budget = 100 if full else SMALL_BUDGET
    rows["SVM on digits"] = ([partial(search_problems.svm_on_digits)], budget)
    rows["boosting on diabetes"] = ([partial(search_problems.boosting_on_diabetes)], budget)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="every size of every function, more trials")
    parser.add_argument("--seeds", type=int, default=10)
    search_examples.add_option(parser)
    arguments = parser.parse_args()
    program = search_examples.program("ask_tell", arguments.examples)

    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        seeds = range(arguments.seeds)
        started = {
            name: [pool.submit(compete, program, make, trials, seed) for make in problems for seed in seeds]
            for name, (problems, trials) in suites(arguments.full).items()
        }
        rows = {name: [job.result() for job in jobs] for name, jobs in started.items()}
    rows["all"] = [run for runs in rows.values() for run in runs]

    print(f"{'mean rank':28}{f'at {SMALL_BUDGET} trials':>24}{'at the last trial':>27}")
    print(f"{'':22}{'runs':>6}{'GP':>8}{'TPE':>8}{'Optuna':>8}{'trials':>11}{'TPE':>8}{'Optuna':>8}")
    table = {}
    for name, runs in rows.items():
        budgets = sorted({len(run["tpe"]) for run in runs})
        early = mean_ranks(runs, SMALL_BUDGET)
        last = mean_ranks([{key: [min(run[key])] for key in ("tpe", "optuna")} for run in runs], 1)
        table[name] = {"runs": len(runs), f"at_{SMALL_BUDGET}": early, "at_last": last}
        cells = ["".join(f"{rank:8.2f}" for rank in ranks.values()) for ranks in (early, last)]
        print(f"{name:22}{len(runs):6}{cells[0]}{'/'.join(map(str, budgets)):>11}{cells[1]}")

    # The last row is that of all runs.
    tpe_no_worse = early["tpe"] <= early["optuna"] and last["tpe"] <= last["optuna"]
    gp_ahead = early["gp"] < min(early["tpe"], early["optuna"])
    verdicts = {"tpe_no_worse": tpe_no_worse, "gp_ahead": gp_ahead, "met": tpe_no_worse and gp_ahead}
    print(
        "RESULT", json.dumps({"optuna": optuna.__version__, "seeds": len(seeds), **verdicts, "ranks": table})
    )


if __name__ == "__main__":
    main()
