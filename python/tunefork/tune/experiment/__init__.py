"""The parts of a running experiment that hooks are given."""

from tunefork.tune.experiment.trial import Trial

__all__ = ["Trial"]
