"""Data of any size reaches trials, however the script holds it, and comes back."""

import re

import pytest

LARGE_ARRAY = """
    import functools, json, sys
    import numpy as np
    import ray
    from ray import tune

    data = np.arange(int(sys.argv[1]) * 2**20 // 8)

    def status_mb(key):
        return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(key)) / 1024

    def summarise(array):
        seen = {"total": int(array.sum()), "private_mb": status_mb("RssAnon")}
        array[:1000] = -1
        return seen

    def capturing(array):
        return lambda config: summarise(array)

    def from_references(config):
        return summarise(ray.get(ray.get(config["outer"])[0]))

    class Holder:
        def __init__(self):
            self.parts = {"train": data}

        def objective(self, config):
            return summarise(self.parts["train"])

    ways = {
        "global": lambda: (lambda config: summarise(data), {}),
        "closure": lambda: (capturing(data), {}),
        "attribute": lambda: (Holder().objective, {}),
        "partial": lambda: (functools.partial(lambda config, array: summarise(array), array=data), {}),
        "parameters": lambda: (tune.with_parameters(lambda config, array: summarise(array), array=data), {}),
        "config": lambda: (lambda config: summarise(config["a"]["b"]), {"a": {"b": data}}),
        "put": lambda: (from_references, {"outer": ray.put([ray.put(data)])}),
    }
    found = {}
    for way in sys.argv[2:] or ways:
        trainable, space = ways[way]()
        results = tune.Tuner(trainable, param_space=space, tune_config=tune.TuneConfig(num_samples=3)).fit()
        assert [result.metrics["total"] for result in results] == [int(data.sum())] * 3, way
        found[way] = max(result.metrics["private_mb"] for result in results)
    print("RESULT", json.dumps({"private_mb": found, "driver_peak_mb": status_mb("VmHWM")}))
"""


def test_a_large_array_is_shared_and_writable_however_it_is_held(run_script):
    private_mb = run_script(LARGE_ARRAY, 80).result["private_mb"]
    assert len(private_mb) == 7
    assert max(private_mb.values()) < 60, private_mb


@pytest.mark.full
def test_two_gigabytes_in_a_closure_are_never_copied(run_script):
    result = run_script(LARGE_ARRAY, 2048, "closure", timeout=600).result
    assert result["private_mb"]["closure"] < 60
    assert result["driver_peak_mb"] < 2048 + 200


def test_a_second_fit_sees_the_data_as_it_is_then(run_script):
    run = run_script("""
        import json
        import numpy as np
        from ray import tune

        array, numbers = np.zeros(2**18), [0] * 200_000

        def objective(config):
            return {"seen": [array.sum(), sum(numbers), config["array"].sum()]}

        def fit():
            return tune.Tuner(objective, param_space={"array": array}).fit()[0]

        first = fit()
        array[70_000] = numbers[70_000] = 1
        second = fit()
        print("RESULT", json.dumps([[*r.metrics["seen"], r.config["array"].sum()] for r in (first, second)]))
    """)
    assert run.result == [[0, 0, 0, 0], [1, 1, 1, 1]]


def test_an_unpicklable_trainable_fails_at_once_and_names_the_variable(run_script):
    run = run_script(
        """
        import sqlite3
        from ray import tune

        database = sqlite3.connect(":memory:")

        def rows():
            return database.execute("select 1")

        tune.Tuner(lambda config: rows()).fit()
        """,
        check=False,
    )
    assert run.returncode == 1
    assert "the global variable `database`, used by rows()" in run.stderr


def test_nothing_is_too_large_for_the_message_cap(run_script, cluster):
    """Head, worker and driver all refuse a gRPC message over 4 MiB, so what arrives came in smaller ones."""
    cluster.add_worker()
    run = run_script(
        """
        import json, os, pathlib, tempfile
        from ray import tune

        SIZE = 6 * 2**20
        many = {str(n): "m" * 3000 for n in range(2000)}
        space = {"text": "c" * SIZE, "list": list(range(SIZE // 5)), "many": many}

        def objective(config):
            print("<" + "o" * SIZE + ">")
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "weights").write_bytes(b"w" * SIZE)
                metrics = {"echo": dict(config), "score": 1, **{f"key{n}": "k" * 3000 for n in range(2000)}}
                tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))
            raise ValueError("e" * SIZE)

        result = tune.Tuner(objective, param_space=space).fit()[0]
        with result.checkpoint.as_directory() as folder:
            weights = pathlib.Path(folder, "weights").read_bytes()
        arrived = {
            "config": result.config == space,
            "metrics": result.metrics["echo"] == space and result.metrics["key1999"] == "k" * 3000,
            "checkpoint": weights == b"w" * SIZE,
            "error": isinstance(result.error, ValueError),
        }
        print("\\nRESULT", json.dumps(arrived))
        """,
        env=cluster.env,
    )
    assert run.result == dict.fromkeys(["config", "metrics", "checkpoint", "error"], True)
    assert sum(map(len, re.findall("o{100,}", run.output))) > 6 * 2**20 - 10_000


def test_each_worker_fetches_an_object_once(run_script, cluster, tmp_path):
    workers = [cluster.add_worker(), cluster.add_worker()]
    run = run_script(
        """
        import json, os, pathlib, sys, time
        import numpy as np
        from ray import tune

        data, met = np.arange(2**20), pathlib.Path(sys.argv[1])

        def objective(config):
            # The file behind the array: a second fetch would make another.
            start = f"{data.ctypes.data:x}-"
            path = next(line.split()[-1] for line in open("/proc/self/maps") if line.startswith(start))
            (met / pathlib.Path(path).parent.parent.name).touch()
            while len(os.listdir(met)) < 2:
                time.sleep(0.01)
            return {"file": f"{path} {os.stat(path).st_ino}"}

        met.mkdir()
        fits = [tune.Tuner(objective, tune_config=tune.TuneConfig(num_samples=4)).fit() for _ in range(2)]
        print("RESULT", json.dumps(sorted({result.metrics["file"] for fit in fits for result in fit})))
        """,
        tmp_path / "met",
        env=cluster.env,
    )
    assert [file.split("/objects/")[0] for file in run.result] == [str(worker.state) for worker in workers]


def test_a_reference_made_in_a_trial_outlives_it(run_script, cluster):
    cluster.add_worker()
    run = run_script(
        """
        import numpy as np
        import ray
        from ray import tune

        made = tune.Tuner(lambda config: {"ref": ray.put(np.ones(2**18))}).fit()[0].metrics["ref"]
        used = tune.Tuner(lambda config: {"sum": ray.get(made).sum()}).fit()[0].metrics["sum"]
        print("RESULT", [float(ray.get(made).sum()), used])
        """,
        env=cluster.env,
    )
    assert run.result == [2**18, 2**18]
