"""What the scripts that test trials and workers share."""

import subprocess
import textwrap

from harness import wait_until

_PRELUDE = '''
import json, os, pathlib, signal, subprocess, sys, tempfile, time
import ray
from ray import tune

HERE = pathlib.Path.cwd()
MIB = 2**20


def fit(trainable, cases=None, *, samples=1, resources=None, run=None, **settings):
    """One trial for each of `cases`, which it finds as config["case"]."""
    return tune.Tuner(
        tune.with_resources(trainable, resources) if resources else trainable,
        param_space={"case": tune.grid_search(cases)} if cases else {},
        tune_config=tune.TuneConfig(num_samples=samples, **settings),
        run_config=tune.RunConfig(storage_path=str(HERE / "results"), verbose=0, **(run or {})),
    ).fit()


def column(results, key):
    assert not results.errors, results.errors
    return [result.metrics[key] for result in results]


def show(value):
    print("RESULT", json.dumps(value), flush=True)


def note(name, value=""):
    with open(HERE / name, "a") as file:
        file.write(f"{value}\\n")


def notes(name):
    return (HERE / name).read_text().splitlines() if (HERE / name).exists() else []


def wait_for(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def report_saving(step, **metrics):
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "step").write_text(str(step))
        tune.report({"step": step, **metrics}, checkpoint=tune.Checkpoint.from_directory(folder))


def step_in(checkpoint):
    return int(pathlib.Path(checkpoint.path, "step").read_text()) if checkpoint else 0


def saved_step():
    return step_in(tune.get_checkpoint())

'''


def script(body):
    return _PRELUDE + textwrap.dedent(body)


def notes(folder, name):
    """The lines that a script has written with `note`."""
    return (folder / name).read_text().splitlines() if (folder / name).exists() else []


def wait_for_notes(folder, name, count=1):
    wait_until(lambda: len(notes(folder, name)) >= count, f"{count} lines in {name}")
    return notes(folder, name)


def install(folder, **modules):
    """Makes modules that count as installed libraries, and returns the environment that finds them."""
    packages = folder / "site-packages"
    packages.mkdir(parents=True, exist_ok=True)
    for name, source in modules.items():
        (packages / f"{name}.py").write_text(textwrap.dedent(source))
    return {"PYTHONPATH": str(packages), "PYTHONDONTWRITEBYTECODE": "1"}


def build_library(path, source):
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def worker_view(cluster, worker):
    return next(view for view in cluster.status()["workers"] if view["name"] == worker.name)
