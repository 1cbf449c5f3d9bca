"""Values through encoding, the store and back, in one process."""

import collections
import decimal
import enum
import functools
import hashlib
import json
import math
import os
import random
import resource
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tunefork import _objects, _values

MIB = 1 << 20


class FolderStore:
    def __init__(self, folder):
        self.folder, self.written = folder, 0
        (folder / "scratch").mkdir(parents=True)

    def scratch(self):
        return str(self.folder / "scratch")

    def adopt(self, path):
        digest = hashlib.sha256()
        for chunk in _objects.file_chunks(path):
            digest.update(chunk)
            self.written += len(chunk)
        os.replace(path, self.path(digest.hexdigest()))
        return digest.hexdigest()

    def locate(self, tree):
        os.stat(self.path(tree["manifest"]))

    def path(self, object_id):
        return str(self.folder / object_id)


@pytest.fixture(autouse=True)
def store(tmp_path):
    store = FolderStore(tmp_path / "objects")
    _objects.use_store(store)
    yield store
    _objects.use_store(None)
    assert not os.listdir(store.scratch())


def travel(value, encode=_values.encode):
    text = json.dumps(encode(value), allow_nan=False, ensure_ascii=False).encode()
    assert len(text) < 600_000
    return _values.decode(json.loads(text))


def is_mapped(array, store):
    address = array.__array_interface__["data"][0]
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(bound, 16) for bound in line.split()[0].split("-"))
        if low <= address < high:
            return str(store.folder) in line
    return False


class Colour(enum.IntEnum):
    RED = 1


Point = collections.namedtuple("Point", "x y")

LEAVES = [
    *[
        None,
        True,
        0,
        -(2**63),
        2**63,
        10**400,
        1.0,
        -0.0,
        math.inf,
        math.nan,
        1j,
        b"\xff",
        "",
        "é\0",
        "\ud800",
    ],
    *[np.float32(0.1), np.float64(2), np.int8(3), np.bool_(True), np.str_("a"), np.datetime64("2020-01-01")],
    *[
        Colour.RED,
        Point(1, 2),
        decimal.Decimal("1.5"),
        Path("a"),
        range(3),
        frozenset([1]),
        math.sqrt,
        "x" * 20_000,
    ],
]
KEYS = ["a", "a/b", "$tuple", "$$", "$opaque", "\x011", "\x01...", "\udc80", 1, 2.5, None, (1, "a"), b"k"]


def random_value(rng, depth):
    kind = rng.choice(["leaf", list, tuple, dict]) if depth else "leaf"
    if kind == "leaf":
        return rng.choice(LEAVES)
    if kind is dict:
        return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}
    return kind(random_value(rng, depth - 1) for _ in range(rng.randrange(4)))


def test_type_and_value_survive():
    for seed in range(300):
        value = random_value(random.Random(seed), 4)
        assert repr(travel(value)) == repr(value), f"seed {seed}"


def test_plain_data_stays_readable_and_touches_no_store(store):
    value = {"lr": 0.1, "layers": (1, [2]), 3: math.nan, "$": None}
    assert _values.encode(value) == {
        "lr": 0.1,
        "layers": {"$tuple": [1, [2]]},
        "\x013": {"$float": "nan"},
        "$$": None,
    }
    assert store.written == 0


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (np.float32(0.5), 0.5),
        (np.array([1, 2]), [1, 2]),
        (np.zeros((100, 100), "float32"), "<ndarray (100, 100) float32>"),
        (list(range(10_000)), "<list of 10000 items>"),
        (random_value, "random_value"),
        (Colour.RED, "Colour.RED"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_opaque_value_has_a_useful_stand_in(value, shown):
    assert _values.encode(value)["$opaque"]["shown"] == shown


def test_metrics_have_plain_numbers_wherever_they_are():
    metrics = {
        "a": np.float32(0.5),
        "b": collections.OrderedDict(c=[np.int64(1)]),
        np.int64(2): np.bool_(True),
    }
    assert json.dumps(_values.encode_metrics(metrics)) == json.dumps(
        {"a": 0.5, "b": {"c": [1]}, "\x012": True}
    )


@pytest.mark.parametrize(
    "extra",
    [
        {"text": "é" * 5 * MIB},
        {f"curve{n}": [0.5] * 5000 for n in range(100)},
        {f"class{n}": "x" * 100 for n in range(20_000)},
        {"k" * MIB: 1, Colour.RED: 2},
        {"nested": {"inner": list(range(500_000)), "score": 1}},
    ],
    ids=["long text", "many lists", "many keys", "odd keys", "nested"],
)
def test_a_huge_report_stays_small_and_its_score_readable(extra):
    metrics = {**extra, "loss": 0.25}
    assert _values.encode_metrics(metrics)["loss"] == 0.25
    assert travel(metrics, _values.encode_metrics) == metrics


def test_deep_cyclic_and_endlessly_shared_values_arrive():
    deep, shared, cyclic = [], {}, {"lr": 1, "list": []}
    for _ in range(60):
        deep, shared = [deep], {"a": shared, "b": shared}
    cyclic["list"].append(cyclic["list"])

    assert travel(deep) == deep
    assert set(travel(shared)["a"]["b"]["a"]) == {"a", "b"}
    loop = travel(cyclic)["list"]
    assert loop[0] is loop


def cube():
    return np.arange(120 * 100 * 50).reshape(120, 100, 50)


@pytest.mark.parametrize(
    "make",
    [
        cube,
        lambda: cube().T,
        lambda: cube().transpose(1, 0, 2)[::-1, :, 1:],
        lambda: np.arange(4 * MIB, dtype="f4").reshape(1, -1)[:, ::2],
        lambda: np.broadcast_to(np.arange(1000), (300, 1000)),
        lambda: cube().astype("datetime64[s]"),
        lambda: cube().astype(">i4"),
        lambda: np.rec.fromarrays([np.arange(50_000), np.full(50_000, "text")], names="n,t"),
        lambda: np.frombuffer(bytes(MIB), "u1"),
    ],
    ids=["C", "Fortran", "strided", "long row", "broadcast", "dates", "big-endian", "records", "read-only"],
)
def test_an_array_of_any_layout_is_mapped_writable_and_private(make, store):
    array = make()
    encoded = _values.encode(array)
    first, second = _values.decode(encoded), _values.decode(encoded)

    assert (type(first), first.dtype) == (type(array), array.dtype)
    assert np.array_equal(first, array)
    assert is_mapped(first, store)
    first.view("u1" if first.flags.c_contiguous else first.dtype)[...] = 7
    assert np.array_equal(second, array)


def test_the_columns_of_a_frame_are_mapped(store):
    frame = pd.DataFrame({"x": np.arange(200_000.0), "n": np.arange(200_000), "label": "cat"})
    copy = travel(frame)

    pd.testing.assert_frame_equal(copy, frame)
    assert is_mapped(copy["x"].to_numpy(), store)
    copy.loc[0, "x"] = -1
    assert copy["x"].min() == -1


def test_arrays_that_bytes_do_not_describe_still_arrive():
    masked = np.ma.masked_less(np.arange(300_000), 10)
    objects = np.array([{"n": n} for n in range(20_000)])
    assert travel(masked).count() == masked.count()
    assert travel(objects)[-1] == {"n": 19_999}


def test_thousands_of_small_arrays_share_a_file_and_hold_no_descriptors(store):
    images = [np.full(1001, n, "i4") for n in range(3000)]
    encoded = _values.encode(collections.deque(images))
    before = len(os.listdir("/proc/self/fd"))
    copies = _values.decode(encoded)

    assert len(os.listdir("/proc/self/fd")) == before
    assert len(os.listdir(store.folder)) == 4
    assert all(np.array_equal(*pair) and pair[0].flags.aligned for pair in zip(copies, images, strict=True))
    assert is_mapped(copies[-1], store)


def test_storing_makes_no_copy_of_the_data():
    array = np.ones((64, MIB), "u1")
    data = [array, array.T, array[:, ::2], bytes(32 * MIB)]
    tracemalloc.start()
    _objects.put(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * MIB


@pytest.mark.parametrize("data", [np.arange(MIB), list(range(MIB)), b"x" * 2 * MIB, "é" * MIB], ids=type)
def test_large_data_is_written_once_however_it_is_held(data, store):
    _values.encode({"data": data})
    once = store.written
    held = travel([lambda: data, functools.partial(print, data), Point(data, data)])

    assert store.written < once + 10_000
    assert held[2].x is held[2].y and len(held[0]()) == len(data)


def test_a_changed_array_is_never_taken_for_the_stored_one():
    array = np.zeros(MIB)
    before = _values.encode(array)
    array[MIB // 3] = 1
    assert (_values.decode(before).sum(), travel(array).sum()) == (0, 1)


def test_a_nested_reference_brings_its_value_to_another_store(tmp_path):
    outer = _objects.put({"inner": _objects.put(np.arange(MIB))})
    other = FolderStore(tmp_path / "other")
    _objects.use_store(other)
    encoded = _values.encode([outer])
    (tmp_path / "objects").rename(tmp_path / "gone")
    (tmp_path / "objects/scratch").mkdir(parents=True)

    assert _objects.get(_objects.get(_values.decode(encoded))[0]["inner"])[-1] == MIB - 1
    with pytest.raises(RuntimeError, match="no longer stored"):
        _objects.use_store(None)
        _objects.get(outer)
    with pytest.raises(ValueError, match="given int"):
        _objects.get([1])


def test_an_unpicklable_trainable_shows_the_way_to_the_cause():
    class Loader:
        def __init__(self):
            self.me, self.state = self, {"rows": np.zeros(MIB), "guard": threading.Lock()}

    def read(loader=Loader()):  # noqa: B008
        return loader

    def objective(config):
        return read()

    with pytest.raises(TypeError) as raised:
        _values.encode_trainable(functools.partial(objective))
    assert str(raised.value).split("\n")[:6] == [
        "the trainable cannot be pickled, because it refers to a _thread.lock "
        "(TypeError: cannot pickle '_thread.lock' object):",
        "  -> the function of a partial",
        "  -> the variable `read`, captured by objective()",
        "  -> the default of the argument `loader` of read()",
        "  -> attribute `state` of Loader",
        "  -> item ['guard']",
    ]


def test_an_unpicklable_metric_is_named():
    with pytest.raises(TypeError, match=r"the value of 'rows' cannot be pickled .*generator"):
        _values.encode_metrics({"loss": 1, "rows": (row for row in [])})


def test_a_failed_write_is_not_blamed_on_the_value():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            _objects.put(np.ones(MIB))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.full
def test_tensors_and_models_are_mapped_and_cannot_be_reported(store):
    import torch

    model = torch.nn.Linear(600, 600)
    tensors = [
        torch.rand(500, 500).T[::2],
        torch.rand(99_999).bfloat16(),
        torch.rand(99_999) > 0.5,
        torch.ones(2),
    ]
    model_copy, *copies = travel([model, *tensors])

    assert all(torch.equal(a, b) and a.dtype == b.dtype for a, b in zip(copies, tensors, strict=True))
    assert is_mapped(model_copy.weight.detach().numpy(), store) and is_mapped(copies[0].numpy(), store)
    model_copy(torch.ones(600)).sum().backward()
    torch.optim.SGD(model_copy.parameters(), lr=1).step()
    assert torch.allclose(model_copy.weight, model.weight - 1)
    with pytest.raises(ValueError, match="'loss' is a torch tensor"):
        _values.encode_metrics({"loss": torch.tensor(1.0)})
