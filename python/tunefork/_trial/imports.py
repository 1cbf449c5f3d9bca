"""Owns noting which installed modules a trial imports, for its template to import for later trials."""

from __future__ import annotations

import os
import sys
from typing import Any

from tunefork import _sources

_MAX_MODULES = 10_000


def installed_folders() -> tuple[str, ...]:
    """Where the standard library and installed packages are, each with a closing slash."""
    folders = (entry for entry in sys.path if _sources.is_site_path(entry) or _sources._holds_installs(entry))
    return tuple(os.path.join(folder, "") for folder in folders)


class Recorder:
    """A finder that finds nothing. It sees imports as they begin, which is the order that is safe to repeat:
    `sys.modules` has them as they ended, and starting inside a package can trip over its import cycles."""

    def __init__(self, folders: tuple[str, ...]) -> None:
        self._folders = folders
        self._names: list[str] = []
        self._is_recording = False
        self._environment: dict[Any, Any] = {}

    def start(self) -> None:
        self._is_recording = True
        self._environment = dict(_raw_environment())
        sys.meta_path.insert(0, self)

    def stop(self) -> None:
        self._is_recording = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if not self._is_recording:
            return
        if (now := _raw_environment()) != self._environment:
            changed = (os.fsdecode(variable) for variable, _ in now.items() ^ self._environment.items())
            # A library may set variables for itself. But what the user's code sets before an import, such as
            # KERAS_BACKEND, is meant for that import, and a template would make it without.
            if not all(variable.startswith("TUNEFORK_") for variable in changed):
                self._is_recording = self._is_inside_a_library()
            self._environment = dict(now)
        if self._is_recording and len(self._names) < _MAX_MODULES:
            self._names.append(name)

    def take(self) -> list[str]:
        """The installed modules imported since the last call."""
        names, self._names = self._names, []
        return [name for name in names if self._is_installed(sys.modules.get(name))]

    def _is_installed(self, module: Any) -> bool:
        try:
            # Not `getattr`, which would make a lazy module load.
            origin = object.__getattribute__(module, "__spec__").origin
        except AttributeError:
            return False
        return isinstance(origin, str) and origin.startswith(self._folders)

    def _is_inside_a_library(self) -> bool:
        frame: Any = sys._getframe()
        while frame is not None:
            if frame.f_code.co_name == "<module>" and frame.f_code.co_filename.startswith(self._folders):
                return True
            frame = frame.f_back
        return False


def _raw_environment() -> Any:
    # Comparing `os.environ` itself would decode every variable, for each of thousands of imports.
    return getattr(os.environ, "_data", os.environ)
