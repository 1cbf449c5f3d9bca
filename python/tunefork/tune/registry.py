"""`register_trainable`, at the path from which some scripts import it."""

from tunefork.tune._wrappers import register_trainable

__all__ = ["register_trainable"]
