"""The error of an experiment as a whole."""


class TuneError(Exception):
    """The experiment could not start or go on."""
