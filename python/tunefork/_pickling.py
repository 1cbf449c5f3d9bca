"""Pickles that leave large data outside, in objects of its own, wherever in a value it hides.

A stored value is a tree: the file ``pickle``, the ``parts/`` that it points into, and under ``refs/`` the
objects of each `ObjectRef` in it.
"""

from __future__ import annotations

import io
import os
import pickle
import types
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from tunefork import _buffers, _objects, _script
from tunefork._objects import Draft, ObjectRef, Tree, TreeWriter

INLINE_BYTES = 4 << 10
"""A pickle up to this size, with nothing lifted out of it, may stay in the record that it belongs to."""

_OWN_OBJECT_BYTES = 1 << 20
"""From this size data is an object of its own, and so is stored once however many values hold it."""

_LEAST_BUFFER_BYTES = 512
_IN_BAND_BYTES = 64 << 10
"""Once a value has this much in small buffers, its further ones are packed into files that can be mapped."""

_PACK_BYTES = 64 << 20
_ALIGNMENT = 64
_LEAST_LIST_ITEMS = 100_000
_SCALARS = frozenset({int, float, str, bytes, bool, type(None)})

Chunks = Callable[[], Iterator[memoryview]]


class _Span:
    """Where lifted bytes lie."""

    __slots__ = ("place",)

    def __init__(self, part: str, offset: int, size: int) -> None:
        self.place = (part, offset, size)


_WATCHED = frozenset({bytes, bytearray, str, list, pickle.PickleBuffer, ObjectRef, _Span})


class Pickler(cloudpickle.Pickler):
    """Decides what is lifted. By itself it keeps nothing, which serves for looking a value over."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self._in_band = 0
        # Holds each value too, so that its id is not used again.
        self._lifted: dict[int, tuple[Any, tuple[Any, ...]]] = {}

    def keep(self, size: int, chunks: Chunks) -> _Span:
        return _Span("", 0, size)

    def keep_ref(self, ref: ObjectRef) -> None:
        pass

    def keep_list(self, items: list[Any]) -> _Span:
        return _Span("", 0, 0)

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        # The only hook that sees built-in types. It is called for every value, so it must decline quickly.
        kind = type(value)
        if kind not in _WATCHED:
            return None
        if kind is _Span:
            return ("memory", *value.place)
        if kind is ObjectRef:
            self.keep_ref(value)
            return ("ref", value._tree)
        if kind is pickle.PickleBuffer:
            view = value.raw()
            return ("memory", *self._keep_view(view).place) if self._worth_mapping(len(view)) else None
        if len(value) < (_LEAST_LIST_ITEMS if kind is list else _OWN_OBJECT_BYTES):
            return None
        if id(value) not in self._lifted:
            if kind is list and not _SCALARS.issuperset(map(type, value)):
                return None
            if kind is list:
                span = self.keep_list(value)
            else:
                span = self._keep_view(
                    memoryview(value.encode("utf-8", "surrogatepass") if kind is str else value)
                )
            self._lifted[id(value)] = (value, (kind.__name__, *span.place))
        return self._lifted[id(value)][1]

    def reducer_override(self, value: Any) -> Any:
        if type(value) is types.CodeType:
            return _with_file_name, (*self.dispatch_table[types.CodeType](value), value.co_filename)
        if _buffers.is_raw_array(value) and self._worth_mapping(value.nbytes):
            view, description = _buffers.split_array(value)
            span = self.keep(view.nbytes, lambda: _buffers.array_chunks(view))
            return _buffers.rebuild_array, (span, *description)
        return _buffers.reduce_tensor(value) or _script.reduce(value, self, super().reducer_override)

    def _keep_view(self, view: memoryview) -> _Span:
        return self.keep(len(view), lambda: _buffers.view_chunks(view))

    def _worth_mapping(self, size: int) -> bool:
        if size < _LEAST_BUFFER_BYTES:
            return False
        self._in_band += size
        return self._in_band > _IN_BAND_BYTES


def _with_file_name(make: Callable[..., types.CodeType], arguments: Any, name: str) -> types.CodeType:
    """cloudpickle leaves the file's name out of code, and tracebacks would show neither it nor any source."""
    return make(*arguments).replace(co_filename=name)


class _Output:
    """One value's pickle and parts. Touches no store while the pickle is small and has no parts."""

    def __init__(self) -> None:
        self.head = bytearray()
        self._writer: TreeWriter | None = None
        self._drafts: dict[str, Draft] = {}
        self._pack = ""
        self._parts = 0

    @property
    def is_inline(self) -> bool:
        return self._writer is None

    @property
    def writer(self) -> TreeWriter:
        self._writer = self._writer or TreeWriter(_objects.current_store())
        return self._writer

    def write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        if "pickle" not in self._drafts and len(self.head) + len(view) <= INLINE_BYTES:
            self.head += view
        else:
            self._pickle().write(view)

    def keep(self, size: int, chunks: Chunks) -> _Span:
        if size >= _OWN_OBJECT_BYTES:
            part = self._new_part()
            if same := _find_recent(self.writer.folder, size, chunks):
                self.writer.add(part, same, size)
            else:
                _note_recent(size, self.writer.write(part, chunks()))
            return _Span(part, 0, size)

        if not self._pack:
            self._pack = self._new_part()
            self._drafts[self._pack] = Draft(self.writer.store)
        pack = self._drafts[self._pack]
        pack.write(bytes(-pack.size % _ALIGNMENT))
        span = _Span(self._pack, pack.size, size)
        for chunk in chunks():
            pack.write(chunk)
        if pack.size >= _PACK_BYTES:
            self._finish_draft(self._pack)
            self._pack = ""
        return span

    def finish(self) -> Tree:
        self._pickle()
        for path in list(self._drafts):
            self._finish_draft(path)
        return self.writer.finish()

    def discard(self) -> None:
        for draft in self._drafts.values():
            draft.discard()

    def _new_part(self) -> str:
        self._parts += 1
        return f"parts/{self._parts}"

    def _pickle(self) -> Draft:
        if "pickle" not in self._drafts:
            self._drafts["pickle"] = Draft(self.writer.store)
            self._drafts["pickle"].write(bytes(self.head))
        return self._drafts["pickle"]

    def _finish_draft(self, path: str) -> None:
        draft = self._drafts[path]
        self.writer.add(path, draft.finish(), draft.size)
        del self._drafts[path]


_recent: dict[int, list[str]] = {}
"""The last few large objects of each size that this process has written or read."""


def _note_recent(size: int, object_id: str) -> None:
    others = [other for other in _recent.get(size, []) if other != object_id]
    _recent[size] = [object_id, *others[:3]]


def _find_recent(folder: str, size: int, chunks: Chunks) -> str | None:
    """An object with exactly these bytes. Comparing is cheaper than storing again, and is never stale."""
    for object_id in _recent.get(size, []):
        try:
            with open(os.path.join(folder, object_id), "rb") as file:
                if all(file.read(len(chunk)).startswith(chunk) for chunk in chunks()):
                    return object_id
        except FileNotFoundError:
            continue
    return None


class _StoringPickler(Pickler):
    def __init__(self, output: _Output) -> None:
        super().__init__(output)
        self._output = output

    def keep(self, size: int, chunks: Chunks) -> _Span:
        return self._output.keep(size, chunks)

    def keep_ref(self, ref: ObjectRef) -> None:
        self._output.writer.include(ref)

    def keep_list(self, items: list[Any]) -> _Span:
        return self._keep_view(memoryview(pickle.dumps(items, protocol=5)))


def _dump(value: Any, name: str, inline: bool) -> bytes | Tree:
    output = _Output()
    try:
        _StoringPickler(output).dump(value)
        return bytes(output.head) if inline and output.is_inline else output.finish()
    except Exception:
        from tunefork import _survey

        # Fails too, and says why, if the fault lies with the value and not with the store.
        _survey.survey(value, name)
        raise
    finally:
        output.discard()


def dump(value: Any, name: str) -> bytes | Tree:
    """A small pickle, or else a stored one. TypeError, which calls the value `name`, if it has none."""
    return _dump(value, name, inline=True)


def store(value: Any, name: str) -> Tree:
    """Like `dump`, but always stored."""
    tree = _dump(value, name, inline=False)
    assert isinstance(tree, dict)
    return tree


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, folder: str, objects: dict[str, str]) -> None:
        super().__init__(file)
        self._folder = folder
        self._objects = objects
        self._mappings: dict[str, memoryview] = {}
        self._copies: dict[tuple[Any, ...], Any] = {}

    def persistent_load(self, key: tuple[Any, ...]) -> Any:
        if key[0] == "ref":
            return ObjectRef(key[1], self._folder)
        kind, part, offset, size = key
        if part not in self._mappings:
            self._mappings[part] = _buffers.map_privately(
                _objects.object_path(self._folder, self._objects[part])
            )
            if size >= _OWN_OBJECT_BYTES:
                _note_recent(size, self._objects[part])
        memory = self._mappings[part][offset : offset + size]
        if kind == "memory":
            return memory
        if key not in self._copies:
            self._copies[key] = _COPIERS[kind](memory)
        return self._copies[key]


_COPIERS: dict[str, Callable[[memoryview], Any]] = {
    "bytes": bytes,
    "bytearray": bytearray,
    "str": lambda memory: str(memory, "utf-8", "surrogatepass"),
    "list": pickle.loads,
}


def load_inline(data: bytes) -> Any:
    with _script.noting_source(["inline", data.hex()]):
        return pickle.load(io.BytesIO(data))


def load_stored(folder: str, manifest: str) -> Any:
    objects = {entry["path"]: entry["object"] for entry in _objects.read_manifest(folder, manifest)}
    with (
        _script.noting_source([folder, manifest]),
        open(_objects.object_path(folder, objects["pickle"]), "rb") as file,
    ):
        return _Unpickler(file, folder, objects).load()
