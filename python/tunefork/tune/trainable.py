"""`Trainable`, at the path from which some scripts import it."""

from tunefork._trainable import Trainable
from tunefork.tune._wrappers import with_parameters

__all__ = ["Trainable", "with_parameters"]
