"""What the tests of the autoscaler's providers share."""

import socket
from contextlib import ExitStack

from harness import wait_until

QUICK = """
idle_timeout = "1s"
poll_interval = "300ms"
end_without_head = "30s"
"""

# Each trial leaves a file in `started`, then waits for the file `gate`.
GATED = """
    import json, os, sys, time
    from pathlib import Path
    from ray import tune

    here = Path.cwd()
    (here / "started").mkdir(exist_ok=True)

    def objective(config):
        (here / "started" / str(os.getpid())).touch()
        while not (here / "gate").exists():
            time.sleep(0.02)
        return {"job": os.environ.get("SLURM_JOB_ID")}

    results = tune.Tuner(objective, tune_config=tune.TuneConfig(num_samples=int(sys.argv[1]))).fit()
    print("RESULT", json.dumps({"errors": results.num_errors, "jobs": [r.metrics["job"] for r in results]}))
"""

UNDERESTIMATE = """
    import json, time
    from ray import tune

    MIB = 2**20

    def objective(config):
        held = []
        for _ in range(24):
            held.append(b"x" * (50 * MIB))
            time.sleep(0.02)
        time.sleep(0.5)
        return {"held_mib": 50 * len(held)}

    trainable = tune.with_resources(objective, {"cpu": 1, "memory": 300 * MIB})
    results = tune.Tuner(trainable, tune_config=tune.TuneConfig(num_samples=2)).fit()
    held = [result.metrics.get("held_mib") for result in results]
    print("RESULT", json.dumps({"errors": results.num_errors, "held": held}))
"""


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def machine_type(name, provider, memory="1 GiB", cpus=1, most=1, more=""):
    sizes = f"cpus = {cpus}\nmemory = '{memory}'\nmax = {most}"
    return f"[machines.{name}]\nprovider = '{provider}'\n{sizes}\n{more}\n"


def small_and_big(provider):
    return machine_type("small", provider, "1 GiB", most=2) + machine_type("big", provider, "4 GiB")


def view(cluster):
    return cluster.status()["autoscaler"] or {"machines": [], "decisions": [], "errors": []}


def states(cluster):
    return [machine["state"] for machine in view(cluster)["machines"]]


def decisions(cluster):
    return "\n".join(text for _, text in view(cluster)["decisions"])


def wait_for_error(cluster, words):
    return wait_until(lambda: next((e for e in view(cluster)["errors"] if words in e), None), f"`{words}`")


def wait_for_release(cluster):
    wait_until(lambda: "is gone" in decisions(cluster) and not states(cluster), "the machines to be released")
    assert cluster.status()["workers"] == []


def started_trials(scripts):
    return len(list(scripts.folder.glob("started/*")))


def check_that_an_underestimate_ends_well(cluster, scripts):
    """Trials ask for 300 MiB and need 1.2 GiB, on the types of `small_and_big`."""
    run = scripts.run(UNDERESTIMATE, env=cluster.env, timeout=240)

    assert run.result == {"errors": 0, "held": [1200] * 2}
    first, *_, last = [line for line in decisions(cluster).splitlines() if line.startswith("starting")]
    assert "of type `small`" in first
    assert "of type `big`" in last
    assert "not `small`, since a trial needs" in last
    assert "with_resources" in run.output
    wait_for_release(cluster)
