"""A head over TLS with workers that come and go, and a head that does too."""

import contextlib
import json
import shutil
import signal
import subprocess

from harness import BIN, ROOT, Cluster, is_alive, wait_until

# Each trial takes steps with checkpoints, and stands at its third until the file `open` exists.
GATED = """
    import json, os, pathlib, sys, tempfile, time
    from ray import tune

    here = pathlib.Path.cwd()
    name, samples = sys.argv[1], int(sys.argv[2])

    def train(config):
        step = 0
        if checkpoint := tune.get_checkpoint():
            step = int(pathlib.Path(checkpoint.path, "step").read_text())
        while step < 6:
            if step == 3:
                (here / f"{name}-at-gate-{os.getpid()}").touch()
                while not (here / "open").exists():
                    time.sleep(0.01)
            step += 1
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "step").write_text(str(step))
                metrics = {"step": step, "worker": os.environ["WORKER"]}
                tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))
        (here / f"{name}-returned-{os.getpid()}").touch()

    results = tune.Tuner(
        train,
        tune_config=tune.TuneConfig(num_samples=samples),
        run_config=tune.RunConfig(name=name, storage_path=str(here), owner=name),
    ).fit()
    assert results.num_errors == 0, results.errors
    rows = [[json.loads(line) for line in open(f"{result.path}/result.json")] for result in results]
    print("RESULT", json.dumps([{k: [r[k] for r in rs] for k in ("step", "worker", "pid")} for rs in rows]))
"""

ALL_STEPS = [1, 2, 3, 4, 5, 6]


def add_worker(cluster, name, **options):
    return cluster.add_worker(env={"WORKER": name}, **options)


def at_gate(scripts, name="run"):
    return [int(path.name.rpartition("-")[2]) for path in scripts.folder.glob(f"{name}-at-gate-*")]


def start_gated(scripts, cluster, samples, standing, name="run"):
    run = scripts.start(GATED, name, samples, env=cluster.env, name=f"{name}.py")
    wait_until(lambda: len(at_gate(scripts, name)) >= standing or run.returncode is not None, "the gate")
    assert run.returncode is None, run.output
    return run


def checkpoints(scripts):
    return list(scripts.folder.glob("run/*/checkpoint_000002"))


def test_a_run_waits_for_its_first_worker_and_a_second_joins_in_the_middle(cluster, scripts):
    run = start_gated(scripts, cluster, samples=2, standing=0)
    waits = wait_until(lambda: [w for e in cluster.status()["experiments"] for w in e["waits"]], "a reason")
    assert "no workers yet" in waits[0][1]

    for count, name in enumerate("ab", 1):
        add_worker(cluster, name)
        wait_until(lambda count=count: len(at_gate(scripts)) == count, f"a trial on {name}")
    (scripts.folder / "open").touch()

    assert [set(trial["worker"]) for trial in run.wait().result] == [{"a"}, {"b"}]


def test_trials_run_on_while_the_head_is_down_and_no_report_is_lost_or_doubled(cluster, scripts):
    add_worker(cluster, "a", cpus=2)
    run = start_gated(scripts, cluster, samples=3, standing=2)

    cluster.head.kill()
    (scripts.folder / "open").touch()
    wait_until(lambda: len(list(scripts.folder.glob("run-returned-*"))) == 2, "the trials to return")
    cluster.restart_head()

    trials = run.wait().result
    assert [trial["step"] for trial in trials] == [ALL_STEPS] * 3
    assert [len(set(trial["pid"])) for trial in trials] == [1, 1, 1]


def test_a_silent_workers_trial_resumes_elsewhere_and_its_late_reports_are_dropped(start_cluster, scripts):
    cluster = start_cluster("--worker-timeout", "4")
    silent = add_worker(cluster, "a")
    run = start_gated(scripts, cluster, samples=1, standing=1)
    wait_until(lambda: checkpoints(scripts), "the third checkpoint")
    [stale] = at_gate(scripts)

    silent.signal(signal.SIGSTOP)
    try:
        add_worker(cluster, "b")
        wait_until(lambda: len(at_gate(scripts)) == 2, "the second attempt")
    finally:
        silent.signal(signal.SIGCONT)
    wait_until(lambda: not is_alive(stale), "the stale attempt to be killed")
    (scripts.folder / "open").touch()

    [trial] = run.wait().result
    assert (trial["step"], "".join(trial["worker"])) == (ALL_STEPS, "aaabbb")
    assert "was lost because its worker `worker-0` was silent" in run.output


def test_two_owners_run_at_once_and_share_new_room(cluster, scripts):
    add_worker(cluster, "a", cpus=2)
    first = start_gated(scripts, cluster, samples=4, standing=2, name="first")
    second = start_gated(scripts, cluster, samples=4, standing=0, name="second")
    wait_until(lambda: len(cluster.status()["experiments"]) == 2, "the second experiment")

    add_worker(cluster, "b", cpus=2)
    wait_until(lambda: len(at_gate(scripts, "second")) == 2, "the second owner's share")
    assert len(at_gate(scripts, "first")) == 2
    (scripts.folder / "open").touch()

    assert [len(run.wait().result) for run in (first, second)] == [4, 4]


def test_the_head_frees_a_runs_objects_once_its_folder_has_them(cluster, scripts):
    add_worker(cluster, "a")
    run = start_gated(scripts, cluster, samples=1, standing=1)

    def objects():
        return [path for path in (cluster.state / "objects").rglob("*") if len(path.name) >= 62]

    assert objects()
    (scripts.folder / "open").touch()
    run.wait()

    wait_until(lambda: not objects(), "the head to free its objects")


def test_the_trials_of_a_killed_driver_end(start_cluster, scripts):
    cluster = start_cluster("--driver-timeout", "1")
    add_worker(cluster, "a")
    run = start_gated(scripts, cluster, samples=1, standing=1)

    run.kill()

    wait_until(lambda: not any(map(is_alive, at_gate(scripts))), "the trial to end")
    assert "driver has gone" in json.dumps(cluster.status()["experiments"])


def test_a_second_head_cannot_take_a_state_folder_in_use(cluster):
    command = [BIN / "tunefork-head", "--state", cluster.state, "--listen", "127.0.0.1:0"]

    second = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert second.returncode == 1
    assert str(cluster.head.pid) in second.stderr


def test_a_format_1_state_folder_opens_and_its_experiment_runs_to_the_end(scripts):
    shutil.copytree(ROOT / "tests" / "format_1" / "stored_head", scripts.folder, dirs_exist_ok=True)

    with contextlib.closing(Cluster(scripts.folder, "--worker-timeout", "3")) as cluster:
        [experiment] = cluster.status()["experiments"]
        assert (experiment["name"], experiment["running"], experiment["paused"]) == ("population", 2, 2)
        cluster.add_worker(cpus=2)
        scripts.command("attach", "population", env=cluster.env)

    files = scripts.folder.glob("population/*/result.json")
    steps = [[json.loads(line)["step"] for line in file.read_text().splitlines()] for file in files]
    assert steps == [ALL_STEPS] * 4
