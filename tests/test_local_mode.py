"""The private head and worker: how they start, and that they end with their driver."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BIN, environment, is_alive, wait_until

ENDLESS = """
    import os, sys, time
    from ray import tune

    def objective(config):
        tune.report({"step": 1})
        print("TRIAL", os.getpid(), flush=True)
        time.sleep(600)

    class Forks(tune.Callback):
        def on_trial_result(self, **info):
            if "--fork" in sys.argv:
                if (child := os.fork()) == 0:
                    time.sleep(600)
                    os._exit(0)
                print("CHILD", child, flush=True)

    config = tune.RunConfig(name="endless", storage_path=".", callbacks=[Forks()])
    results = tune.Tuner(objective, run_config=config).fit()
    print("RESULT", results[0].metrics["step"])
"""


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


def announced(script, word):
    wait_until(lambda: f"{word} " in script.stdout or script.returncode is not None, word)
    assert script.returncode is None, script.output
    return int(script.stdout.split(f"{word} ")[1].split()[0])


def children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


def private_processes(driver):
    """The supervisor, the head and the worker, by the names of their executables."""
    found = children(driver)
    found += [grandchild for child in found for grandchild in children(child)]
    named = {Path(f"/proc/{pid}/exe").resolve().name: pid for pid in found}
    return {name: named[name] for name in ("tunefork", "tunefork-head", "tunefork-worker")}


def test_the_worker_is_there_at_once_and_nothing_is_left_afterwards(run_script, scratch):
    long = scratch / ("long-" * 40)
    long.mkdir()
    script = run_script(
        """
        import json, os, ray

        for cpus in (3, 5):
            ray.init(num_cpus=cpus)
            assert ray.cluster_resources()["CPU"] == cpus
            [session] = os.scandir(os.environ["TUNEFORK_SCRATCH"])
            print("RESULT", session.stat().st_mode & 0o777)
            ray.shutdown()
            assert not os.listdir(os.environ["TUNEFORK_SCRATCH"])
        """,
        env={"TUNEFORK_SCRATCH": str(long), "TMPDIR": str(long)},
    )
    assert script.result == 0o700


def test_all_ends_with_a_killed_driver_even_if_its_fork_lives_on(scripts, scratch):
    script = scripts.start(ENDLESS, "--fork", env={"TUNEFORK_SCRATCH": str(scratch)})
    child = announced(script, "CHILD")
    try:
        processes = [announced(script, "TRIAL"), *private_processes(script.pid).values()]
        script.kill()

        wait_until(lambda: not any(map(is_alive, processes)), "the head, the worker and the trial to end")
        assert not os.listdir(scratch)
        restored = scripts.run(
            """
            from ray import tune

            def objective(config):
                return {"step": 2}

            print("RESULT", tune.Tuner.restore("endless", objective, callbacks=[]).fit()[0].metrics["step"])
            """
        )
        assert restored.result == 2 and is_alive(child)
    finally:
        os.kill(child, signal.SIGKILL)


def test_scratch_that_nobody_could_remove_goes_with_the_next_session(scripts, scratch):
    env = {"TUNEFORK_SCRATCH": str(scratch)}
    script = scripts.start(ENDLESS, env=env)
    announced(script, "TRIAL")
    processes = private_processes(script.pid)
    script.signal(signal.SIGSTOP)
    os.kill(processes["tunefork"], signal.SIGKILL)
    script.kill()
    wait_until(lambda: not any(map(is_alive, processes.values())), "the head and the worker to end")
    [left] = scratch.iterdir()

    scripts.start("import ray, time; ray.init(); time.sleep(600)", env=env)

    wait_until(lambda: not left.exists(), "the old scratch space to go")


def test_ctrl_c_at_the_terminal_reaches_only_the_driver(scripts):
    (scripts.folder / "script.py").write_text("if True:" + ENDLESS)
    with subprocess.Popen(
        [BIN / "tunefork", "run", "script.py"],
        cwd=scripts.folder,
        env=environment(),
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as script:
        try:
            assert any("TRIAL " in line for line in script.stdout)
            os.killpg(script.pid, signal.SIGINT)
            output = script.stdout.read()
        finally:
            script.kill()
    assert "RESULT 1" in output and "broke off" in output


@pytest.mark.parametrize("role", ["head", "worker"])
def test_the_run_fails_when_the_private_head_or_worker_dies(scripts, role):
    script = scripts.start(ENDLESS)
    trial = announced(script, "TRIAL")
    processes = private_processes(script.pid)

    os.kill(processes[f"tunefork-{role}"], signal.SIGKILL)

    assert script.wait(check=False).returncode == 1
    assert f"the private {role} has ended (signal: 9 (SIGKILL)). Its log" in script.stderr
    wait_until(lambda: not any(map(is_alive, [trial, *processes.values()])), "the rest to end")


def test_a_worker_that_cannot_start_says_why(run_script):
    source = """
        from tunefork import _native
        _native.Session.local('{"gpus": "0:plenty"}')
    """
    script = run_script(source, check=False)
    assert "the private worker has ended" in script.stderr and "plenty" in script.stderr


def test_a_fork_that_exits_leaves_the_session_alone_and_large_data_is_linked(run_script, scratch):
    script = run_script(
        """
        import glob, os, sys
        import numpy, ray
        from ray import tune

        data = ray.put(numpy.ones(500_000))
        if os.fork() == 0:
            sys.exit()
        os.wait()

        def objective(config):
            files = glob.glob(os.environ["TUNEFORK_SCRATCH"] + "/*/*/objects/*")
            total = ray.get(data).sum()
            copies = {os.stat(file).st_ino for file in files if os.path.getsize(file) >= 4_000_000}
            return {"total": total, "copies": len(copies)}

        metrics = tune.Tuner(objective).fit()[0].metrics
        print("RESULT", [metrics["total"], metrics["copies"]])
        """,
        env={"TUNEFORK_SCRATCH": str(scratch)},
    )
    assert script.result == [500_000, 1]
