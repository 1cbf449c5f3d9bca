"""Ray Tune's API, and Tunefork's additions beside it."""

from tunefork._checkpoint import Checkpoint
from tunefork._trainable import Trainable
from tunefork._trial.session import TuneContext, get_checkpoint, get_context, report
from tunefork.tune import experiment, logger, schedulers, search, stopper
from tunefork.tune._configs import CheckpointConfig, FailureConfig, RunConfig, SyncConfig, TuneConfig
from tunefork.tune._estimate import Estimate, estimate
from tunefork.tune._result import Result
from tunefork.tune._wrappers import register_trainable, with_parameters, with_resources
from tunefork.tune.callback import Callback
from tunefork.tune.error import TuneError
from tunefork.tune.execution.placement_groups import PlacementGroupFactory
from tunefork.tune.result_grid import ResultGrid
from tunefork.tune.schedulers import create_scheduler
from tunefork.tune.search import create_searcher
from tunefork.tune.search.sample import (
    choice,
    grid_search,
    lograndint,
    loguniform,
    qlograndint,
    qloguniform,
    qrandint,
    qrandn,
    quniform,
    randint,
    randn,
    sample_from,
    uniform,
)
from tunefork.tune.stopper import Stopper
from tunefork.tune.tuner import Tuner

__all__ = [
    "Callback",
    "Checkpoint",
    "CheckpointConfig",
    "Estimate",
    "FailureConfig",
    "PlacementGroupFactory",
    "Result",
    "ResultGrid",
    "RunConfig",
    "Stopper",
    "SyncConfig",
    "Trainable",
    "TuneConfig",
    "TuneContext",
    "TuneError",
    "Tuner",
    "choice",
    "create_scheduler",
    "create_searcher",
    "estimate",
    "experiment",
    "get_checkpoint",
    "get_context",
    "grid_search",
    "logger",
    "lograndint",
    "loguniform",
    "qlograndint",
    "qloguniform",
    "qrandint",
    "qrandn",
    "quniform",
    "randint",
    "randn",
    "register_trainable",
    "report",
    "sample_from",
    "schedulers",
    "search",
    "stopper",
    "uniform",
    "with_parameters",
    "with_resources",
]
