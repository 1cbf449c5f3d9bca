"""Owns the public `Checkpoint`: a handle on a folder of files."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

_METADATA = ".metadata.json"


class Checkpoint:
    """A folder that holds a trial's state.

    `tune.report` copies the folder before it returns, so it may be deleted right afterwards.
    """

    # Whether anything has asked where the files are. A resumed trial that never did has ignored them.
    _was_read = False

    def __init__(self, path: str | os.PathLike[str], filesystem: Any = None) -> None:
        location = os.fspath(path).removeprefix("file://")
        if "://" in location or getattr(filesystem, "type_name", "local") != "local":
            raise ValueError(
                f"a checkpoint must be a local folder, and {location!r} is not one\n\n"
                "hint: write it to a temporary folder; Tunefork moves it between machines"
            )
        self._path = os.path.abspath(location)

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> Checkpoint:
        """A checkpoint made of the files in a folder. Nothing is copied yet."""
        return cls(path)

    @property
    def path(self) -> str:
        """The folder."""
        self._was_read = True
        return self._path

    @property
    def filesystem(self) -> Any:
        """A `pyarrow.fs.LocalFileSystem`, if pyarrow is installed."""
        return local_filesystem()

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        """Gives the folder itself, for reading."""
        yield self.path

    def to_directory(self, path: str | os.PathLike[str] | None = None) -> str:
        """Copies the files into `path`, or into a new temporary folder, and returns that folder."""
        target = tempfile.mkdtemp(prefix="checkpoint_") if path is None else os.path.abspath(path)
        if os.path.realpath(target) != os.path.realpath(self.path):
            copy_folder(self.path, target)
        return target

    def get_metadata(self) -> dict[str, Any]:
        """What `set_metadata` stored, or an empty dict."""
        try:
            with open(os.path.join(self.path, _METADATA), encoding="utf-8") as file:
                return json.load(file)
        except FileNotFoundError:
            return {}

    def set_metadata(self, metadata: dict[str, Any]) -> None:
        """Stores a dict as JSON in the folder, in place of any earlier one."""
        text = json.dumps(metadata)
        final = os.path.join(self._path, _METADATA)
        # Replaced, not rewritten: the old file may share its bytes with another checkpoint's.
        with open(f"{final}.new", "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(file.name, final)

    def update_metadata(self, metadata: dict[str, Any]) -> None:
        """Adds to the stored dict."""
        self.set_metadata({**self.get_metadata(), **metadata})

    def __fspath__(self) -> str:
        return self.path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and self._path == other._path

    def __hash__(self) -> int:
        return hash(self._path)

    def __repr__(self) -> str:
        return f"Checkpoint(filesystem=local, path={self._path})"


def local_filesystem() -> Any:
    try:
        from pyarrow.fs import LocalFileSystem
    except ImportError:
        return None
    return LocalFileSystem()


def copy_folder(source: str, target: str) -> int:
    """Copies a folder's files, following links, into writable files. Returns how many bytes they hold."""
    with os.scandir(source) as listing:
        entries = list(listing)
    os.makedirs(target, exist_ok=True)
    size = 0
    for entry in entries:
        copy = os.path.join(target, entry.name)
        if entry.is_file():
            shutil.copyfile(entry, copy)
            status = entry.stat()
            size += status.st_size
            if status.st_mode & 0o100:
                os.chmod(copy, 0o755)
        elif entry.is_dir() and not _holds(entry.path, source) and not _holds(entry.path, target):
            size += copy_folder(entry.path, copy)
    return size


def _holds(outer: str, inner: str) -> bool:
    return os.path.join(os.path.realpath(inner), "").startswith(os.path.join(os.path.realpath(outer), ""))
