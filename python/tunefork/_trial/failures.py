"""Owns turning an exception into the outcome that the worker is sent, with the hints that apply."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import socket
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from tunefork import _values
from tunefork._trial.channel import printable
from tunefork.exceptions import _portable

_MAX_CHARACTERS = 32_000
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


def of_running(error: BaseException, settings: dict[str, Any]) -> dict[str, Any]:
    message = _traceback(error)
    if path := _path_under_launch_folder(error, settings):
        message += (
            f"\n\nhint: {path!r} exists under {settings['launch_dir']}, where the script was started, but "
            "each trial runs in a folder of its own. Use an absolute path, or set RAY_CHDIR_TO_TRIAL_DIR=0 "
            "to run trials there."
        )
    exception = None
    with contextlib.suppress(Exception):  # One that cannot be pickled still has its traceback.
        exception = _values.encode(_portable(error))
    return {"failed": {"message": printable(message), "exception": exception}}


def of_exit(exit: SystemExit) -> dict[str, Any]:
    how = f"status {exit.code}" if isinstance(exit.code, int) else "an error"
    return {"failed": {"message": f"the trial exited with {how}\n{_traceback(exit)}"}}


def of_loading(error: Exception, settings: dict[str, Any]) -> dict[str, Any]:
    """A missing library is this worker's lack. Anything else, such as an error in the user's own module,
    would happen anywhere."""
    if not isinstance(error, ImportError):
        return of_running(error, settings)
    python = f"Python {platform.python_version()} at {sys.executable} on {socket.gethostname()}"
    missing = (
        f"the module {error.name!r} is missing"
        if isinstance(error, ModuleNotFoundError)
        else "an import fails"
    )
    return {
        "unloadable": printable(
            f"{python} cannot load the trainable: {missing}\n{_traceback(error)}\n\n"
            "hint: install it there, or name an interpreter that has it with `tunefork worker --python` "
            "or with runtime_env's py_executable"
        )
    }


def _traceback(error: BaseException) -> str:
    """From the first frame that is not ours."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    if len(text) > _MAX_CHARACTERS:
        half = _MAX_CHARACTERS // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
    return printable(text)


def _path_under_launch_folder(error: BaseException, settings: dict[str, Any]) -> str | None:
    if not settings.get("chdir"):
        return None
    for path in _paths_in(error):
        is_there = os.path.exists(os.path.join(settings["launch_dir"], path))
        if is_there and not os.path.isabs(path) and not os.path.exists(path):
            return path
        # A file that was to be written, into a folder that is there.
        folder = os.path.dirname(path)
        if (
            folder
            and os.path.isdir(os.path.join(settings["launch_dir"], folder))
            and not os.path.exists(folder)
        ):
            return folder
    return None


def _paths_in(error: BaseException | None) -> Iterator[str]:
    """What an error or its causes may be about. Many libraries name the file only in their text."""
    for _ in range(8):
        if error is None:
            return
        if isinstance(error, OSError) and isinstance(error.filename, str | bytes | os.PathLike):
            yield os.fsdecode(error.filename)
        else:
            text = traceback.format_exception_only(error)[-1][:1000]
            if isinstance(error, OSError) or re.search(r"no such|not found|not exist", text, re.IGNORECASE):
                yield from re.findall(r"[\w./-]*[\w-]", text)
        error = error.__cause__ or error.__context__
