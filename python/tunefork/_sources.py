"""Which modules are the user's own and which are installed, and the files that the former consist of."""

from __future__ import annotations

import fnmatch
import functools
import importlib.util
import os
import site
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, all_suffixes

from tunefork import _alias

MAX_DATA_FILE_BYTES = 1 << 20
"""Inside a package, other files than code travel up to this size each."""

_MODULE_SUFFIXES = tuple(all_suffixes())
_NEVER = frozenset({"__pycache__", ".git", "node_modules", "site-packages"})


@dataclass(frozen=True)
class File:
    relative: str
    path: str
    size: int
    executable: bool


class TooLarge(Exception):
    pass


@dataclass
class Budget:
    """What a search for files may still take. `visits` counts the entries looked at, taken or not."""

    size: int
    files: int
    visits: int = 200_000

    def take(self, files: Iterator[File]) -> list[File]:
        """All of the files; or, as soon as they prove too many, none and `TooLarge`."""
        taken, size = [], 0
        for file in files:
            taken.append(file)
            size += file.size
            if size > self.size or len(taken) > self.files:
                raise TooLarge(max(taken, key=lambda file: file.size))
        self.size -= size
        self.files -= len(taken)
        return taken

    def entries(self, folder: str) -> list[os.DirEntry[str]]:
        """A folder's entries by name; none if it cannot be read."""
        found = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    self.visits -= 1
                    if self.visits < 0:
                        raise TooLarge(None)
                    found.append(entry)
        except OSError:
            return []
        return sorted(found, key=lambda entry: entry.name)


@functools.cache
def _holds_installs(folder: str) -> bool:
    """Whether a folder was the target of an installer, as with `pip install --target`."""
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def is_site_path(path: str) -> bool:
    """Whether a path belongs to an interpreter: its standard library, or the packages installed for it."""
    if not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)):
        return True
    roots = [os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, sys.platlibdir, "python")]
    roots += [_alias.PATH_ENTRY, *site.getsitepackages()]
    return path.startswith(tuple(roots))


def find(name: str) -> ModuleSpec | None:
    """Where a top-level module is or would be imported from. Imports nothing."""
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError, AttributeError):  # Such as a made-up module with no spec.
        return None


def local_paths(name: str) -> list[str]:
    """The file or folders of a top-level module, if it is the user's own."""
    if name in ("__main__", "__mp_main__", "tunefork", "sitecustomize", "usercustomize"):
        return []
    spec = find(name)
    if spec is None:
        return []
    paths = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return [
        path
        for path in map(os.path.abspath, paths)
        if not is_site_path(path) and os.path.exists(path) and not _holds_installs(os.path.dirname(path))
    ]


def local_path_entries() -> list[str]:
    """`sys.path` beyond the interpreter's own: the script's folder, PYTHONPATH, editable installs."""
    entries = dict.fromkeys(os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
    return [entry for entry in entries if not is_site_path(entry) and os.path.exists(entry)]


def importable_names(folder: str, budget: Budget) -> list[str]:
    """The top-level names that a folder offers, single files first."""
    entries = budget.entries(folder)
    files = [entry.name.partition(".")[0] for entry in entries if entry.name.endswith(_MODULE_SUFFIXES)]
    folders = [entry.name for entry in entries if os.path.isdir(entry.path)]
    return [name for name in files + folders if name.isidentifier() and name not in _NEVER]


def module_files(name: str, path: str, budget: Budget, data: bool = True) -> Iterator[File]:
    """A module's code and, with `data`, the small files that its regular packages keep beside it."""
    if not os.path.isdir(path):
        suffix = next((suffix for suffix in _MODULE_SUFFIXES if path.endswith(suffix)), ".py")
        yield from _file(name + suffix, path)
        return
    data = data and os.path.exists(os.path.join(path, "__init__.py"))

    def enter(relative: str, is_folder: bool) -> bool:
        last = os.path.basename(relative)
        if last.startswith("."):
            return False
        return data or (last.isidentifier() if is_folder else last.endswith(_MODULE_SUFFIXES))

    for file in walk(path, f"{name}/", budget, enter):
        if file.size <= MAX_DATA_FILE_BYTES or file.path.endswith(_MODULE_SUFFIXES):
            yield file


def walk(
    folder: str, prefix: str, budget: Budget, enter: Callable[[str, bool], bool], above: Sequence[str] = ()
) -> Iterator[File]:
    """The files under a folder that `enter` admits. Follows links, but for loops; skips environments."""
    real = os.path.realpath(folder)
    if any((outer + os.sep).startswith(real.rstrip(os.sep) + os.sep) for outer in above):
        return
    if above and any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta")):
        return
    for entry in budget.entries(folder):
        relative, is_folder = prefix + entry.name, os.path.isdir(entry.path)
        if entry.name in _NEVER or not entry.name.isprintable() or not enter(relative, is_folder):
            continue
        if is_folder:
            yield from walk(entry.path, relative + "/", budget, enter, [*above, real])
        else:
            yield from _file(relative, entry.path)


def _file(relative: str, path: str) -> Iterator[File]:
    if os.path.isfile(path) and os.access(path, os.R_OK):
        found = os.stat(path)
        yield File(relative, path, found.st_size, bool(found.st_mode & 0o100))


def is_excluded(relative: str, is_folder: bool, patterns: Sequence[str]) -> bool:
    """Matches a path as a .gitignore file does. The last pattern that matches decides."""
    for line in reversed(patterns):
        pattern = line.strip().removeprefix("!")
        if not pattern or pattern.startswith("#") or (pattern.endswith("/") and not is_folder):
            continue
        parts = pattern.rstrip("/").split("/")
        wanted = ["**", *parts] if len(parts) == 1 else [part for part in parts if part not in ("", ".")]
        if _matches(relative.split("/"), wanted):
            return not line.strip().startswith("!")
    return False


def _matches(parts: list[str], wanted: list[str]) -> bool:
    if not wanted or not parts:
        return not wanted and not parts
    if wanted[0] == "**":
        return len(wanted) == 1 or any(_matches(parts[at:], wanted[1:]) for at in range(len(parts)))
    return fnmatch.fnmatchcase(parts[0], wanted[0]) and _matches(parts[1:], wanted[1:])
