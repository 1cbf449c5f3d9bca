"""Owns judging whether this process is still safe to fork after an import."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable

_PROBE_TIMEOUT_S = 20
_CUDA_NOT_INITIALISED = 3
_probed: set[str] = set()


def hazard() -> str | None:
    """What the last import did that forks cannot live with, as a phrase, or None."""
    if _cuda_is_initialised():
        return "initialises CUDA"
    if _threads() > 1:
        # OpenBLAS starts its pool as it loads, but stops it at the first fork.
        _succeeds_in_a_fork(lambda: None)
        if not _becomes_true(lambda: _threads() == 1):
            return "starts threads"
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        for name in {"numpy.linalg", "scipy.linalg"}.intersection(sys.modules) - _probed:
            _probed.add(name)
            if not _succeeds_in_a_fork(lambda: _factorise(name)):  # noqa: B023 (called at once)
                return "loads a BLAS library that hangs or crashes after a fork"
    return None


def _threads() -> int:
    return len(os.listdir("/proc/self/task"))


def _becomes_true(condition: Callable[[], bool]) -> bool:
    """A thread that has been joined may be listed for a moment more."""
    deadline = time.monotonic() + 0.25
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def _cuda_is_initialised() -> bool:
    """Asks the driver itself, which knows of every library's use, and only if it is loaded already."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALISED


def _factorise(linalg: str) -> None:
    """An LU factorisation that is large enough to use the thread pool."""
    sys.modules[linalg].det(sys.modules["numpy"].eye(256) + 0.001)


def _succeeds_in_a_fork(work: Callable[[], None]) -> bool:
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_PROBE_TIMEOUT_S)
        work()
        os._exit(0)
    finally:
        os._exit(1)
