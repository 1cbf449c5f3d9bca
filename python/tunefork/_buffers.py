"""Arrays and tensors as runs of bytes: read out without a copy, and rebuilt on copy-on-write mappings.

NumPy and torch are imported only to rebuild values of theirs.
"""

from __future__ import annotations

import functools
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

CHUNK_BYTES = 4 << 20
"""The most that is copied at a time from an array that is not contiguous."""

_LEAST_TENSOR_BYTES = 64 << 10
"""Smaller tensors are left to torch, whose own copies can be resized in place."""

# Without it, Linux refuses a private mapping of a file larger than memory.
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0

_NOTABLE_BYTES = 8 << 20

before_unmapping: Callable[[], None] = lambda: None  # noqa: E731
"""Lets a trial measure itself while a large mapping's pages can still be told from its own memory.

It is called from a finaliser, so on any thread and in the middle of any code.
"""


@functools.cache
def _libc() -> Any:
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


def map_privately(path: str) -> memoryview:
    """A file's bytes, writable, yet shared with other processes until they are written to.

    Python's `mmap` would hold a descriptor for each mapping, and a few thousand arrays would use them up.
    """
    import ctypes

    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_NORESERVE
        address = _libc().mmap(None, size, access, flags, file.fileno(), 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    memory = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, _unmap, address, size).atexit = False
    return memoryview(memory).cast("B")


def _unmap(address: int, size: int) -> None:
    try:
        if size >= _NOTABLE_BYTES:
            before_unmapping()
    finally:
        _libc().munmap(address, size)


def view_chunks(view: memoryview) -> Iterator[memoryview]:
    return (view[at : at + CHUNK_BYTES] for at in range(0, len(view), CHUNK_BYTES))


def is_raw_array(value: Any) -> bool:
    """Whether a value is a NumPy array that its bytes, shape, dtype and class fully describe."""
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
    if ndarray is None or not issubclass(type(value), ndarray) or value.dtype.hasobject:
        return False
    hooks = ("__reduce__", "__reduce_ex__", "__setstate__")
    return all(getattr(type(value), hook) is getattr(ndarray, hook) for hook in hooks)


def split_array(array: Any) -> tuple[Any, tuple[Any, ...]]:
    """A view with its axes in memory order, and the arguments that `rebuild_array` needs beside its bytes."""
    numpy = sys.modules["numpy"]
    axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    view = numpy.asarray(array).transpose(axes)
    back = tuple(axes.index(axis) for axis in range(array.ndim))
    kind = numpy.ndarray if isinstance(array, numpy.memmap) else type(array)
    return view, (array.dtype, view.shape, back, kind)


def array_chunks(array: Any) -> Iterator[memoryview]:
    """An array's bytes in C order."""
    if array.flags.c_contiguous:
        yield from view_chunks(memoryview(array.reshape(-1).view("u1")))
        return
    rows = CHUNK_BYTES // (array.nbytes // len(array))
    for at in range(0, len(array), rows or 1):
        yield from array_chunks(array[at : at + rows].copy() if rows else array[at, ...])


def rebuild_array(memory: memoryview, dtype: Any, shape: tuple[int, ...], axes: Any, kind: type) -> Any:
    import numpy

    array = numpy.ndarray(shape, dtype, memory).transpose(axes)
    return array if kind is numpy.ndarray else array.view(kind)


def reduce_tensor(tensor: Any) -> tuple[Any, ...] | None:
    """Recasts a large, ordinary CPU tensor as a NumPy view. Parameters and modules consist of these."""
    torch = sys.modules.get("torch")
    if torch is None or "numpy" not in sys.modules or type(tensor) is not getattr(torch, "Tensor", None):
        return None
    ordinary = tensor.device.type == "cpu" and tensor.layout is torch.strided and not vars(tensor)
    if not ordinary or tensor.is_quantized or tensor.is_nested:
        return None
    if tensor.numel() * tensor.element_size() < _LEAST_TENSOR_BYTES:
        return None
    # NumPy lacks types such as bfloat16, but has some type of each width.
    carriers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
    plain = tensor.detach().resolve_conj().resolve_neg()
    array = plain.view(carriers[tensor.element_size()]).numpy()
    return rebuild_tensor, (array, tensor.dtype, tensor.requires_grad, torch.Tensor)


def rebuild_tensor(array: Any, dtype: Any, requires_grad: bool, _kind: type) -> Any:
    """`_kind` only shows the template that torch is needed."""
    import torch

    return torch.from_numpy(array).view(dtype).requires_grad_(requires_grad)
