"""A trial's process: how it starts and ends, what it may do, and that nothing outlives it."""

import atexit
import os
import signal
from pathlib import Path

import pytest
from harness import is_alive, wait_until
from trial_scripts import notes, script, wait_for_notes

# Leaves a child, a session leader, and a daemon whose parent is gone. All ignore SIGTERM.
LITTER = """
def litter():
    shell = "trap '' TERM; exec sleep 600"
    note("pids", os.getpid())
    note("pids", subprocess.Popen(["sh", "-c", shell]).pid)
    note("pids", subprocess.Popen(["sh", "-c", shell], start_new_session=True).pid)
    subprocess.run(["sh", "-c", f'setsid sh -c "{shell}" & echo $! >> {HERE}/pids'])
    note("temps", tempfile.mkdtemp())
"""


def test_every_way_of_dying_is_named_and_loses_no_report_or_output(run_script):
    done = run_script(
        script("""
        import ctypes

        def train(config):
            for step in range(500):
                tune.report({"step": step})
            print("last words", end="", file=sys.stderr)
            {
                "segfault": lambda: ctypes.string_at(0),
                "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
                "term": lambda: os.kill(os.getpid(), signal.SIGTERM),
                "group": lambda: os.killpg(0, signal.SIGKILL),
                "_exit": lambda: os._exit(3),
                "exit": lambda: sys.exit(4),
                "raise": lambda: 1 / 0,
                "scribble": lambda: (os.write(3, b"nonsense\\n"), time.sleep(600)),
                "exit 0": sys.exit,
            }[config["case"]]()

        cases = ["segfault", "kill", "term", "group", "_exit", "exit", "raise", "scribble", "exit 0"]
        show([
            [str(r.error), r.metrics["step"], pathlib.Path(r.path, "output.log").read_text()]
            for r in fit(train, cases)
        ])
    """)
    )
    causes = [
        "SIGSEGV",
        "SIGKILL",
        "SIGTERM",
        "SIGKILL",
        "status 3",
        "status 4",
        "1 / 0",
        "descriptor 3",
        "None",
    ]
    for cause, (error, step, log) in zip(causes, done.result, strict=True):
        assert cause in error and step == 499 and "last words" in log
    assert "in train" in done.result[0][0], "a crash shows where Python was"


def test_nothing_that_a_trial_started_is_there_when_the_next_begins(run_script):
    done = run_script(
        script(LITTER)
        + """
import threading

def train(config):
    left = list(filter(os.path.exists, [f"/proc/{pid}" for pid in notes("pids")] + notes("temps")))
    litter()
    threading.Thread(target=time.sleep, args=[600]).start()
    tune.report({"left": left, "done": config["case"] == "stopped"})
    if config["case"] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)

ray.init(num_cpus=1)
show([result.metrics["left"] for result in fit(train, ["returned", "stopped", "killed", "last"])])
"""
    )
    assert done.result == [[]] * 4


def test_one_trials_end_spares_the_daemons_of_another(run_script):
    done = run_script(
        script(LITTER)
        + """
def train(config):
    if config["case"] == "long":
        litter()
        wait_for(lambda: len(notes("short")) == 2)
        return {"alive": [os.path.exists(f"/proc/{pid}") for pid in notes("pids")]}
    wait_for(lambda: notes("temps"))
    note("short")

ray.init(num_cpus=2)
show(fit(train, ["long", "short", "short"])[0].metrics["alive"])
"""
    )
    assert done.result == [True] * 4


@pytest.mark.parametrize("victim", ["worker", "keeper"])
def test_nothing_outlives_a_killed_worker(scripts, cluster, tmp_path, victim):
    worker = cluster.add_worker()
    scripts.start(script(LITTER) + "fit(lambda config: (litter(), time.sleep(600)))", env=cluster.env)
    [temp] = wait_for_notes(tmp_path, "temps")
    keeper = int(Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text())

    os.kill(worker.pid if victim == "worker" else keeper, signal.SIGKILL)

    wait_until(lambda: not any(map(is_alive, [keeper, worker.pid, *notes(tmp_path, "pids")])), "all to end")
    assert not os.path.exists(temp)


def test_a_trial_is_an_ordinary_main_process(run_script):
    done = run_script(
        script("""
        import atexit, multiprocessing, threading

        seen = []

        def train(config):
            signal.signal(signal.SIGALRM, lambda *_: seen.append("alarm"))
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            wait_for(lambda: seen)
            atexit.register(note, "exit handlers")
            with multiprocessing.Manager() as manager:
                shared = dict(manager.dict(over="a socket"))
            if (child := os.fork()) == 0:
                try:
                    tune.report({})
                except RuntimeError:
                    os._exit(ray.get(ray.put(7)))
            return {
                "seen": seen,
                "main": threading.current_thread() is threading.main_thread(),
                "threads": len(os.listdir("/proc/self/task")),
                "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
                "native": "tunefork._native" in sys.modules,
                "shared": shared,
                "child": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]),
            }

        keys = ["seen", "main", "threads", "blocked", "native", "shared", "child"]
        results = fit(train, samples=2)
        processes = len(set(column(results, "pid")))
        show([[column(results, key)[1] for key in keys], processes, notes("exit handlers")])
    """),
        env={"TMPDIR": "/tmp"},
    )
    assert done.result == [[["alarm"], True, 1, [], False, {"over": "a socket"}, 7], 2, ["", ""]]


def test_a_reused_process_keeps_its_globals_but_not_its_folders_or_a_failure(run_script):
    done = run_script(
        script("""
        cache = []

        def train(config):
            cache.append(config["case"])
            was_clean = os.listdir() == os.listdir(tempfile.gettempdir()) == []
            pathlib.Path("mine").touch()
            tempfile.mkdtemp()
            print("trial", config["case"])
            tune.report({"cache": "".join(cache), "clean": was_clean, "done": config["case"] == "b"})
            assert config["case"] != "c"

        ray.init(num_cpus=1)
        results = fit(train, list("abcd"), reuse_actors=True)
        keys = ["cache", "clean", "training_iteration"]
        logs = [pathlib.Path(r.path, "output.log").read_text().split("\\n")[0] for r in results]
        show([[r.metrics[key] for key in keys] + [log] for r, log in zip(results, logs)])
    """)
    )
    assert done.result == [[cache, True, 1, f"trial {cache[-1]}"] for cache in ["a", "ab", "abc", "d"]]


def test_a_stopped_trial_cleans_up_and_one_that_will_not_stop_is_ended(run_script):
    done = run_script(
        script("""
        def train(config):
            try:
                while True:
                    try:
                        tune.report({})
                    except SystemExit:
                        if config["case"] == "polite":
                            raise
                    note(config["case"], "step")
            finally:
                note(config["case"], "cleaned")

        results = fit(train, ["polite", "stubborn"], run={"stop": {"training_iteration": 3}})
        show([column(results, "training_iteration"), notes("polite")])
    """)
    )
    assert done.result == [[3, 3], ["step", "step", "cleaned"]]


def test_a_shared_memory_block_that_a_crashed_trial_made_is_freed(run_script):
    done = run_script(
        script("""
        def train(config):
            from multiprocessing import shared_memory

            tune.report({"name": shared_memory.SharedMemory(create=True, size=4096).name})
            os._exit(1)

        show(fit(train)[0].metrics["name"])
    """)
    )
    assert not os.path.exists(f"/dev/shm/{done.result}")


def test_a_trial_that_leaves_joblibs_pool_running_ends_quietly(fit):
    def train(config):
        import joblib

        atexit.register(print, "exit handlers ran")
        return sum(joblib.Parallel(n_jobs=2)(joblib.delayed(abs)(-n) for n in range(4)))

    (result,) = fit(train)

    assert result.metrics["_metric"] == 6
    assert Path(result.path, "output.log").read_text() == "exit handlers ran\n"
