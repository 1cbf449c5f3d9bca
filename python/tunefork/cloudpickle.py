"""A stand-in for `pickle` that also stores functions and classes, as scripts import it from Ray."""

from pickle import HIGHEST_PROTOCOL, PickleError, PicklingError, Unpickler, UnpicklingError, load, loads

from cloudpickle import (
    CloudPickler,
    Pickler,
    dump,
    dumps,
    register_pickle_by_value,
    unregister_pickle_by_value,
)

__all__ = [
    "HIGHEST_PROTOCOL",
    "CloudPickler",
    "PickleError",
    "Pickler",
    "PicklingError",
    "Unpickler",
    "UnpicklingError",
    "dump",
    "dumps",
    "load",
    "loads",
    "register_pickle_by_value",
    "unregister_pickle_by_value",
]
