"""`TuneConfig`, at the path from which some scripts import it."""

from tunefork.tune._configs import TuneConfig

__all__ = ["TuneConfig"]
