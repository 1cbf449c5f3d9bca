"""A worker's own life: what it detects, how it refuses to start, and how it leaves."""

import os
import signal
import subprocess
import time

import pytest
from harness import BIN, Process, environment, is_alive, wait_until
from trial_scripts import notes, script, wait_for_notes, worker_view


def test_a_worker_offers_no_more_than_its_affinity_and_its_slurm_job(cluster, tmp_path):
    def offered(name, *prefix, **env):
        command = [*prefix, BIN / "tunefork-worker", "--state", tmp_path / name, "--name", name]
        worker = Process(command, tmp_path / f"{name}-log", {**cluster.env, **env})
        worker.name = name
        cluster.workers.append(worker)
        wait_until(lambda: name in cluster.connected(), "it to join")
        return worker_view(cluster, worker)

    assert offered("pinned", "taskset", "-c", min(os.sched_getaffinity(0)))["capacity"]["cpu"] == 1
    end = int(time.time()) + 7200
    job = {"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "1000"}
    view = offered("job", SLURM_JOB_END_TIME=str(end), **job)
    assert (view["capacity"]["cpu"], view["capacity"]["memory"]) == (1, 900 << 20)
    assert view["leaves_at"] / 1000 == pytest.approx(end - 120, abs=30)


def test_a_worker_that_cannot_start_says_why(cluster, start_cluster, tmp_path):
    def refusal(*flags, **env):
        command = [BIN / "tunefork-worker", *flags]
        done = subprocess.run(
            command, env=environment({**cluster.env, **env}), capture_output=True, text=True
        )
        assert done.returncode != 0
        return done.stderr

    running, state = cluster.add_worker(), ["--state", tmp_path / "state"]
    assert str(running.pid) in refusal("--state", running.state)
    assert "`lots` is not a size" in refusal(*state, "--memory", "lots")
    other = start_cluster()
    assert "token" in refusal(*state, TUNEFORK_TOKEN_FILE=other.env["TUNEFORK_TOKEN_FILE"])
    other.head.stop()
    assert other.address in refusal(*state, "--end-without-head", "0.2s", **other.env)
    assert cluster.connected() == [running.name]


def test_a_worker_can_be_told_to_end_without_its_head(cluster):
    worker = cluster.add_worker("--end-without-head", "0.2s")
    cluster.head.kill()
    assert "out of reach" in worker.wait(check=False).stderr


LEAVING = script("""
    def function(config):
        note("starts", saved_step())
        for step in range(saved_step() + 1, 4):
            report_saving(step)
            if step == 2:
                note("pid", os.getpid())
                time.sleep(600)

    class Class(tune.Trainable):
        def setup(self, config):
            self.count, self.is_resumed = 0, False

        def step(self):
            self.count += 1
            if self.count == 2:
                note("pid", os.getpid())
            time.sleep(0.01)
            return {"step": self.count, "done": self.is_resumed}

        def save_checkpoint(self, folder):
            return {"count": self.count}

        def load_checkpoint(self, state):
            self.count, self.is_resumed = state["count"], True

    [result] = fit(globals()[sys.argv[1]])
    show([str(result.error), list(result.metrics_dataframe.step)])
""")


@pytest.mark.parametrize("trainable", ["function", "Class"])
def test_on_sigterm_a_worker_hands_its_trials_over_with_no_step_lost(scripts, cluster, tmp_path, trainable):
    first = cluster.add_worker()
    driver = scripts.start(LEAVING, trainable, env=cluster.env)
    [pid] = wait_for_notes(tmp_path, "pid")
    cluster.add_worker()

    if trainable == "function":
        # As Slurm does, which signals every process of the job.
        os.kill(int(pid), signal.SIGTERM)
    first.signal(signal.SIGTERM)

    first.wait()
    error, steps = driver.wait().result
    assert error == "None" and steps == list(range(1, len(steps) + 1)) and len(steps) >= 3


@pytest.mark.full
def test_a_worker_leaves_before_its_wall_time_ends(scripts, cluster, tmp_path):
    first = cluster.add_worker("--wall-time", "10s")
    driver = scripts.start(LEAVING, "function", env=cluster.env)
    first.wait()
    cluster.add_worker()
    assert driver.wait().result == ["None", [1, 2, 3]] and notes(tmp_path, "starts") == ["0", "2"]
    assert "wall time ran out" in driver.output


@pytest.mark.full
def test_a_worker_slows_a_trial_down_while_the_head_is_away_and_loses_nothing(scripts, cluster, tmp_path):
    worker = cluster.add_worker()
    source = script("""
        def train(config):
            note("pid", os.getpid())
            wait_for(lambda: notes("head is down"))
            for step in range(4000):
                note("steps")
                tune.report({"step": step, "text": "x" * 10_000})

        show(list(fit(train)[0].metrics_dataframe.step) == list(range(4000)))
    """)
    driver = scripts.start(source, env=cluster.env)
    [pid] = wait_for_notes(tmp_path, "pid")
    cluster.head.kill()
    (tmp_path / "head is down").write_text("\n")
    wait_for_notes(tmp_path, "steps", 1600)

    def is_blocked():
        before = len(notes(tmp_path, "steps"))
        time.sleep(0.5)
        return len(notes(tmp_path, "steps")) == before

    wait_until(is_blocked, "the trial to block")
    assert len(notes(tmp_path, "steps")) < 2000 and is_alive(pid) and is_alive(worker.pid)
    cluster.restart_head()
    assert driver.wait().result


def test_checkpoints_made_while_the_head_is_down_arrive_in_order(scripts, cluster, tmp_path):
    cluster.add_worker()
    source = script("""
        def train(config):
            note("started")
            wait_for(lambda: notes("head is down"))
            for step in range(1, 6):
                report_saving(step)
                tune.report({"step": -step})
            note("reported")

        [result] = fit(train)
        saved = [step_in(checkpoint) for checkpoint, _ in result.best_checkpoints]
        show([list(result.metrics_dataframe.step), saved, len(notes("started"))])
    """)
    driver = scripts.start(source, env=cluster.env)
    wait_for_notes(tmp_path, "started")
    cluster.head.kill()
    (tmp_path / "head is down").write_text("\n")
    wait_for_notes(tmp_path, "reported")
    cluster.restart_head()
    assert driver.wait().result == [[1, -1, 2, -2, 3, -3, 4, -4, 5, -5], [1, 2, 3, 4, 5], 1]
