"""Small trainables for tests that drive Tunefork from their own process."""

import itertools
import json
import tempfile
from pathlib import Path

from tunefork import tune


def echo(config):
    return {"score": config.get("x", 0)}


def climb(config):
    """Reports `x` times the step, for ever or for `steps` steps."""
    for step in itertools.islice(itertools.count(1), config.get("steps")):
        tune.report({"score": config.get("x", 1) * step})


def listed(config):
    for score in config["scores"]:
        tune.report({"score": score})


def report_saving(metrics, state):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "state.json").write_text(json.dumps(state))
        tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


def state_of(checkpoint, default=None):
    return json.loads(Path(checkpoint.path, "state.json").read_text()) if checkpoint else default


def saving(config):
    """Reports `scores` with a checkpoint each, and goes on from the last. Fails once at step `fail_at`."""
    start = state_of(tune.get_checkpoint(), {"step": 0})["step"]
    for step, score in list(enumerate(config["scores"], 1))[start:]:
        if step == config.get("fail_at") and not start:
            raise OSError("a passing fault")
        report_saving(
            {"score": score, "start": start}, {"step": step, "ballast": "." * config.get("ballast", 0)}
        )


def member(config):
    """A PBT member, whose weight grows by `x` in each step."""
    weight = state_of(tune.get_checkpoint(), 0)
    while True:
        weight += config["x"]
        report_saving({"score": weight}, weight)
