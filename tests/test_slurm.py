"""The Slurm provider and `tunefork slurm`, against a real slurmctld and slurmd."""

import json
import textwrap

import pytest
from harness import ROOT, wait_until
from real_slurm import NODES, Slurm
from scaling import (
    GATED,
    QUICK,
    check_that_an_underestimate_ends_well,
    decisions,
    machine_type,
    small_and_big,
    started_trials,
    states,
    wait_for_error,
    wait_for_release,
)

# Counts to the given number, a step at a time, and continues where it left off.
RESUMING = """
    import json, os, sys, tempfile, time
    from pathlib import Path
    from ray import tune

    here, steps = Path.cwd(), int(sys.argv[1])

    def objective(config):
        done = 0
        if checkpoint := tune.get_checkpoint():
            with checkpoint.as_directory() as folder:
                done = int(Path(folder, "step").read_text())
        for step in range(done + 1, steps + 1):
            time.sleep(0.2)
            with open(here / "steps", "a") as log:
                print(step, os.environ["SLURM_JOB_ID"], file=log)
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "step").write_text(str(step))
                tune.report({"step": step}, checkpoint=tune.Checkpoint.from_directory(folder))

    if tune.Tuner.can_restore(here / "search"):
        tuner = tune.Tuner.restore(str(here / "search"), objective)
    else:
        tuner = tune.Tuner(objective, run_config=tune.RunConfig(name="search", storage_path=str(here)))
    results = tuner.fit()
    print("RESULT", json.dumps({"errors": results.num_errors, "step": results[0].metrics["step"]}))
"""


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    slurm = Slurm(tmp_path_factory.mktemp("slurm"))
    try:
        slurm.start()
        yield slurm
    finally:
        slurm.close()


@pytest.fixture
def slurm(daemons):
    yield daemons
    daemons.cancel_all()


@pytest.fixture
def start_head(slurm, start_cluster, tmp_path):
    """The harness hands on no SLURM_ variable, so these heads find the cluster through wrappers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(slurm.wrappers), prepend=":")
        patch.setenv("TMPDIR", str(node_scratch(tmp_path)))
        yield lambda config: start_cluster(config=QUICK + config)


def node_scratch(tmp_path):
    (tmp_path / "scratch").mkdir(exist_ok=True)
    return tmp_path / "scratch"


def submit(slurm, folder, source, *arguments):
    """Starts a batch job in `folder`, with its output in `job.log`, and gives its id."""
    (folder / "script.py").write_text(textwrap.dedent(source))
    env = {"HOME": str(folder), "TMPDIR": str(node_scratch(folder))}
    return slurm.run("sbatch", "--parsable", "--output=job.log", *arguments, cwd=folder, env=env)


def result_of(slurm, folder):
    wait_until(lambda: not slurm.jobs(), "the job to end", timeout=180)
    log = (folder / "job.log").read_text()
    assert "RESULT" in log, log
    return json.loads(log.rpartition("RESULT ")[2].splitlines()[0])


def steps_run(folder):
    path = folder / "steps"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def assert_resumed(folder, steps, interruptions):
    """Each interruption may cost the step that was under way."""
    counted = [int(step) for step, _ in steps_run(folder)]
    assert sorted(set(counted)) == list(range(1, steps + 1))
    assert len(counted) <= steps + 2 * interruptions


@pytest.mark.full
def test_trials_that_asked_for_too_little_get_a_bigger_job(slurm, start_head, scripts):
    check_that_an_underestimate_ends_well(start_head(small_and_big("slurm")), scripts)
    assert slurm.jobs() == []
    assert list(node_scratch(scripts.folder).glob("tunefork-*-[0-9].*")) == []


@pytest.mark.full
def test_a_killed_head_finds_its_jobs_again_and_leaves_other_jobs_alone(slurm, start_head, scripts):
    slurm.run("sbatch", "--job-name=tunefork-00000000-1", "--partition=closed", "--wrap=true")
    cluster = start_head(machine_type("small", "slurm", most=5))
    run = scripts.start(GATED, 2, env=cluster.env)
    wait_until(lambda: started_trials(scripts) == 2, "both trials")
    jobs = slurm.jobs("--states=running", columns="%i")

    cluster.restart_head()
    (scripts.folder / "gate").touch()

    assert sorted(run.wait().result["jobs"]) == sorted(jobs)
    wait_for_release(cluster)
    assert "starting" not in decisions(cluster)
    assert slurm.jobs() == ["tunefork-00000000-1"]


@pytest.mark.full
def test_a_job_has_the_size_of_its_type_and_odd_words_stay_words(slurm, start_head, tmp_path):
    logs = tmp_path / "it's $(touch oops) 100%j"
    worker = ["env", f"ODD={logs}; touch {tmp_path}/oops", "tunefork-worker"]
    provider = f"[providers.slurm]\nlogs = {json.dumps(str(logs))}\nworker = {json.dumps(worker)}\n"
    more = "min = 1\nwall_time = '90 min'\noptions = ['--comment=a b']"
    cluster = start_head(provider + machine_type("small", "slurm", "1.5G", cpus=2, more=more))

    wait_until(lambda: states(cluster) == ["running"], "the worker")

    assert slurm.jobs(columns="%C|%m|%l|%k") == ["2|1.50G|1:30:00|a b"]
    assert list(tmp_path.rglob("oops")) == []
    [job] = slurm.jobs(columns="%i")
    assert (cluster.state / "token").read_text().strip() not in slurm.run(
        "scontrol", "write", "batch_script", job, "-"
    )


@pytest.mark.full
def test_slurms_refusal_is_shown(start_head):
    cluster = start_head(machine_type("small", "slurm", more="min = 1\noptions = ['--partition=nowhere']"))
    wait_for_error(cluster, "Invalid partition name")


@pytest.mark.full
def test_a_job_that_fails_at_once_shows_its_log(start_head):
    types = machine_type("small", "slurm", more="min = 1")
    cluster = start_head(f"[providers.slurm]\nsetup = 'no-such-module load cuda'\n{types}")
    assert "FAILED" in wait_for_error(cluster, "no-such-module: command not found")


@pytest.mark.full
def test_a_queued_job_shows_why_and_is_cancelled_when_nobody_needs_it(slurm, start_head, scripts):
    cluster = start_head(machine_type("small", "slurm", most=5, more="options = ['--partition=closed']"))
    run = scripts.start(GATED, 1, env=cluster.env)
    wait_until(lambda: "PENDING: PartitionDown" in "".join(states(cluster)), "Slurm's reason")
    assert len(slurm.jobs()) == 1

    run.stop()

    wait_for_release(cluster)
    assert slurm.jobs() == []


@pytest.mark.full
def test_a_trial_that_outlasts_its_job_goes_on_in_the_next(start_head, scripts):
    cluster = start_head(machine_type("small", "slurm", more="wall_time = '15s'"))

    assert scripts.run(RESUMING, 90, env=cluster.env, timeout=240).result == {"errors": 0, "step": 90}

    jobs = {job for _, job in steps_run(scripts.folder)}
    assert len(jobs) > 1
    assert_resumed(scripts.folder, 90, len(jobs) - 1)


@pytest.mark.full
def test_one_command_uses_exactly_the_allocation(slurm, tmp_path):
    source = GATED + '    os.system("tunefork status --json > status.json")\n'
    shape = ["--nodes=2", "--ntasks-per-node=2", "--cpus-per-task=1", "--mem=1500M", "--time=30"]
    job = submit(slurm, tmp_path, source, *shape, "--wrap=tunefork slurm --listen 127.0.0.1:0 script.py 6")
    wait_until(lambda: len(list(tmp_path.glob("started/*"))) == 4 or not slurm.jobs(), "a trial on each CPU")
    (tmp_path / "gate").touch()

    assert result_of(slurm, tmp_path) == {"errors": 0, "jobs": [job] * 6}
    workers = json.loads((tmp_path / "status.json").read_text())["workers"]
    assert sorted(worker["name"] for worker in workers) == NODES
    for worker in workers:
        assert worker["capacity"]["cpu"] == 2
        assert 1200 <= worker["capacity"]["memory"] / 2**20 <= 1500
        assert worker["leaves_at"] is not None
    assert slurm.jobs("--states=all", f"--jobs={job}", columns="%T") == ["COMPLETED"]
    assert list(node_scratch(tmp_path).iterdir()) == []


@pytest.mark.full
def test_the_example_job_saves_and_requeues_itself_before_its_time_limit(slurm, tmp_path):
    shape = ["--nodes=1", "--cpus-per-task=1", "--mem=1G"]
    job = submit(slurm, tmp_path, RESUMING, *shape, ROOT / "deploy/slurm/tune.sbatch", "script.py", "40")
    wait_until(lambda: len(steps_run(tmp_path)) >= 5, "some progress")

    slurm.run("scancel", "--batch", "--signal=USR1", job)  # As Slurm does five minutes before the limit.
    wait_until(lambda: slurm.jobs(columns="%T") == ["PENDING"], "the job to be requeued")
    assert len(steps_run(tmp_path)) < 40

    assert result_of(slurm, tmp_path) == {"errors": 0, "step": 40}
    assert_resumed(tmp_path, 40, 1)


@pytest.mark.full
def test_a_cancelled_job_saves_and_the_next_one_continues(slurm, tmp_path):
    arguments = [
        "--nodes=1",
        "--cpus-per-task=1",
        "--mem=1G",
        ROOT / "deploy/slurm/tune.sbatch",
        "script.py",
        "30",
    ]
    submit(slurm, tmp_path, RESUMING, *arguments)
    wait_until(lambda: len(steps_run(tmp_path)) >= 5, "some progress")

    slurm.cancel_all()
    assert list(node_scratch(tmp_path).iterdir()) == []
    submit(slurm, tmp_path, RESUMING, *arguments)

    assert result_of(slurm, tmp_path) == {"errors": 0, "step": 30}
    assert_resumed(tmp_path, 30, 1)


@pytest.mark.full
def test_when_the_jobs_time_runs_out_the_workers_leave_and_the_script_saves(slurm, tmp_path):
    shape = ["--nodes=1", "--cpus-per-task=1", "--mem=1G", "--time=1"]
    submit(slurm, tmp_path, RESUMING, *shape, "--wrap=tunefork slurm script.py 10000")

    wait_until(lambda: not slurm.jobs(), "the job to end", timeout=180)

    log = (tmp_path / "job.log").read_text()
    assert "the job's workers have all ended" in log
    assert "Tuner.restore" in log
    [results] = tmp_path.glob("search/*/result.json")
    assert len(results.read_text().splitlines()) >= len(steps_run(tmp_path)) - 1 > 0


def test_outside_a_job_the_command_says_so(scripts):
    refused = scripts.command("slurm", "script.py", check=False)
    assert refused.returncode != 0
    assert "this is not a Slurm job" in refused.stderr
