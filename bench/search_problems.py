"""What the search benchmark minimises. Spaces are written as core's JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import cocoex
from sklearn import datasets
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

Json = dict[str, Any]


@dataclass
class Problem:
    space: Json
    loss: Callable[[Json], float]


def floats(low: float, high: float, log: bool = False) -> Json:
    return {"float": {"low": low, "high": high, "log": log}}


def integers(low: int, high: int, log: bool = False) -> Json:
    return {"int": {"low": low, "high": high, "log": log, "step": 1}}


def bbob(function: int, dimensions: int, seed: int) -> Problem:
    """Each seed has an instance of its own, so the optimum moves."""
    evaluate = cocoex.BareProblem("bbob", function, dimensions, seed + 1)
    keys = [f"x{dim}" for dim in range(dimensions)]
    space = {"map": dict.fromkeys(keys, floats(-5, 5))}
    return Problem(space, lambda config: float(evaluate([config[key] for key in keys])))


@cache
def split(data_set: str, train_size: int, seed: int) -> list[Any]:
    features, labels = getattr(datasets, f"load_{data_set}")(return_X_y=True)
    features = StandardScaler().fit_transform(features[:700])
    return train_test_split(features, labels[:700], train_size=train_size, random_state=seed)


def svm_on_digits(seed: int) -> Problem:
    """A conditional space: each kernel has its own parameters. The loss is the held-out error rate."""
    x_train, x_test, y_train, y_test = split("digits", 200, seed)
    gamma = floats(1e-5, 10, log=True)
    kernels = [
        {"kernel": {"const": "rbf"}, "gamma": gamma},
        {"kernel": {"const": "poly"}, "gamma": gamma, "degree": integers(2, 5), "coef0": floats(0, 2)},
        {"kernel": {"const": "sigmoid"}, "gamma": gamma, "coef0": floats(-2, 2)},
    ]
    space = {"C": floats(1e-3, 1e3, log=True), "kernel": {"choice": [{"map": kernel} for kernel in kernels]}}

    def loss(config: Json) -> float:
        return 1 - SVC(C=config["C"], **config["kernel"]).fit(x_train, y_train).score(x_test, y_test)

    return Problem({"map": space}, loss)


def boosting_on_diabetes(seed: int) -> Problem:
    """A mixed space of floats, integers and a choice. The loss is the held-out squared error."""
    x_train, x_test, y_train, y_test = split("diabetes", 220, seed)
    space = {
        "learning_rate": floats(1e-3, 1, log=True),
        "n_estimators": integers(3, 30),
        "max_depth": integers(1, 6),
        "min_samples_leaf": integers(1, 60, log=True),
        "subsample": floats(0.3, 1),
        "max_features": {"choice": [{"const": option} for option in ("sqrt", 0.6, 1.0)]},
    }

    def loss(config: Json) -> float:
        model = GradientBoostingRegressor(random_state=0, **config).fit(x_train, y_train)
        return float(mean_squared_error(y_test, model.predict(x_test)))

    return Problem({"map": space}, loss)
