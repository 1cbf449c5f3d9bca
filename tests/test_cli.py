"""The `tunefork` command."""

import json
import signal
import socket
import sys
import textwrap

import pytest
from harness import wait_until

TRIAL = """
    import json, os, sys, time

    x = float(sys.argv[1])
    print("trying", x)
    with open(int(os.environ["TUNEFORK_REPORT_FD"]), "w", buffering=1) as reports:
        for step in range(3):
            result = {"loss": (x - 2) ** 2 + 2 - step, "seen": len(os.getenv("SECRET", ""))}
            print(json.dumps(result), file=reports)
            while x == 3 and not os.path.exists(sys.argv[2]):
                time.sleep(0.01)
"""


@pytest.fixture
def search(scripts):
    """Writes a search over three trials, of which the last waits for `gate` after its first result."""

    class Search:
        folder = scripts.folder / "ray_results" / "search"
        gate = scripts.folder / "gate"

        def write(self, more=""):
            (scripts.folder / "trial.py").write_text(textwrap.dedent(TRIAL))
            command = json.dumps([sys.executable, "trial.py", "{x}", str(self.gate)])
            text = f'command = {command}\nmetric = "loss"\nmode = "min"\nspace.x.grid_search = [1, 2, 3]\n'
            (scripts.folder / "search.toml").write_text(text + more)

        def results(self):
            files = sorted(self.folder.glob("*/result.json"))
            return [[json.loads(line) for line in file.read_text().split("\n")[:-1]] for file in files]

        def wait_for_the_gate(self):
            wait_until(
                lambda: [len(rows) for rows in self.results()] == [3, 3, 1], "all but the last results"
            )

    search = Search()
    search.write()
    return search


def test_run_passes_arguments_and_the_exit_status(scripts):
    source = """
        import json, os, sys
        settings = [os.getenv("TUNEFORK_PASS_ENV"), os.getenv("TUNEFORK_ESTIMATE")]
        print("RESULT", json.dumps([sys.argv[1:], *settings]))
        sys.exit(7)
    """
    arguments = ["--help", "--env", "X", "--", "a b"]
    plain = scripts.run(source, *arguments, check=False)
    assert (plain.returncode, plain.result) == (7, [arguments, None, None])

    flags = ["--env", "HOME", "--env", "PATH"]
    assert scripts.command("estimate", *flags, "script.py", check=False).result == [[], "HOME,PATH", "text"]
    refused = scripts.command("run", "--env", "KEY=hunter2", "script.py", check=False)
    assert refused.returncode == 2 and "export KEY" in refused.stderr and "hunter2" not in refused.output


@pytest.mark.parametrize("role", ["head", "worker"])
def test_head_and_worker_are_the_sibling_executables(scripts, role):
    assert "--state" in scripts.command(role, "--help").stdout


def test_submit_runs_a_program_with_no_set_up(scripts, search):
    search.gate.touch()
    done = scripts.command("submit", "search.toml", env={"SECRET": "hunter2"})

    assert [[row["loss"] for row in rows] for rows in search.results()] == [[3, 2, 1], [2, 1, 0], [3, 2, 1]]
    assert "Trials: 3 terminated\n" in done.stdout and "lowest loss, 0.0\n  config: x=2\n" in done.stdout
    assert "trying 2.0" in done.stderr
    assert search.results()[0][0]["seen"] == 7
    assert not any(b"hunter2" in file.read_bytes() for file in search.folder.rglob("*") if file.is_file())


def test_a_failed_trial_shows_in_the_status_and_the_explanation(scripts, search):
    search.write("limits.trial_timeout = '2 s'\nresources.cpu = 0.5")
    done = scripts.command("submit", "--quiet", "search.toml", check=False)
    assert done.returncode == 1 and "Trials: 2 terminated, 1 errored" in done.stdout

    lines = scripts.command("explain", search.folder).stdout.splitlines()
    assert lines[-1].split()[1:3] == ["ERROR", "1"] and "longer than the time-out of 2 s" in lines[-1]
    assert lines[-2].endswith("the trainable returned")

    search.gate.touch()
    assert "3 terminated" in scripts.command("submit", "--restore", "--retry-errored", "search.toml").stdout


def test_a_population_of_programs_has_its_lineage_explained(scripts):
    (scripts.folder / "climb.sh").write_text(
        """
        height=$(cat "$TUNEFORK_RESUME_DIR/height" 2>/dev/null || echo 0)
        for step in $(seq 6); do
            height=$((height + $1))
            mkdir "$TUNEFORK_CHECKPOINT_DIR/$step" && echo $height > "$TUNEFORK_CHECKPOINT_DIR/$step/height"
            echo "{\\"height\\": $height, \\"_checkpoint\\": \\"$step\\"}" >&$TUNEFORK_REPORT_FD
        done
        sleep 600
        """
    )
    (scripts.folder / "climb.toml").write_text(
        """
        command = "bash climb.sh {pace}"
        metric = "height"
        mode = "max"
        storage_path = "."
        space.pace.grid_search = [1, 100]
        stop.training_iteration = 4
        checkpoints.num_to_keep = 1

        [scheduler]
        kind = "pbt"
        time_attr = "training_iteration"
        perturbation_interval = 2
        mutations.pace.randint = [1, 200]
        """
    )
    scripts.command("submit", "climb.toml")

    slow, fast = (
        folder.name[len("trial_") :][:11] for folder in sorted(scripts.folder.glob("climb/trial_*"))
    )
    explanation = scripts.command("explain", "climb").stdout
    assert f"Lineage:\n  {slow} at iteration 2 went on from {fast} at iteration 2" in explanation
    assert json.loads((scripts.folder / f"climb/pbt_policy_{slow}.txt").read_text())[2:5] == [
        2,
        2,
        {"pace": 100},
    ]
    heights = [int(file.read_text()) for file in scripts.folder.glob("climb/*/checkpoint_*/height")]
    assert len(heights) == 2 and min(heights) > 200


def test_a_mistake_in_the_file_is_refused_before_anything_starts(scripts, search):
    search.write("resources.memory = '8 gigs'")
    refused = scripts.command("submit", "search.toml", check=False)
    assert refused.returncode == 2 and not search.folder.exists()
    assert refused.stderr.startswith("error: search.toml, line 5, `resources.memory`: `8 gigs` is not a size")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_submit_that_is_cut_off_is_restored(scripts, search, number):
    submit = scripts.start_command("submit", "search.toml")
    search.wait_for_the_gate()
    submit.signal(number)
    assert submit.wait(check=False).returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert number == signal.SIGKILL or "--restore" in submit.stderr

    search.gate.touch()
    restored = scripts.command("submit", "search.toml", "--restore")

    assert "Trials: 3 terminated\n" in restored.stdout
    assert [row["training_iteration"] for row in search.results()[2]] == [1, 1, 2, 3]


def test_restoring_with_another_space_says_what_differs(scripts, search):
    search.gate.touch()
    scripts.command("submit", "search.toml")
    journal = (search.folder / "tunefork.journal").read_bytes()
    search.write("space.momentum.uniform = [0, 1]")

    refused = scripts.command("submit", "search.toml", "--restore", check=False)

    assert refused.returncode == 2 and "momentum" in refused.stderr
    assert (search.folder / "tunefork.journal").read_bytes() == journal


def test_an_unreachable_head_fails_at_once(scripts, search, cluster):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        failed = scripts.command("submit", "search.toml", "--address", address, env=cluster.env, check=False)
    assert failed.returncode == 1 and f"cannot reach the head at {address}" in failed.stderr
    assert "TUNEFORK_ADDRESS" in scripts.command("status", check=False).stderr


def test_a_detached_search_waits_with_a_reason_and_is_attached_to(scripts, search, cluster):
    def command(*arguments, **more):
        return scripts.command(*arguments, env={**cluster.env, "SECRET": "hunter2"}, **more)

    assert command("submit", "--detach", "--env", "SECRET", "search.toml").stdout == f"{search.folder}\n"
    assert "waits: the cluster has no workers yet" in command("status").stdout
    assert "the cluster has no workers yet" in command("explain", "search").stdout.splitlines()[-1]
    assert "tunefork attach" in command("submit", "--restore", "search.toml", check=False).stderr

    search.gate.touch()
    cluster.add_worker()
    wait_until(lambda: cluster.status()["experiments"][0]["ending"], "the search to end")

    assert "Trials: 3 terminated\n" in command("attach", search.folder).stdout
    assert [rows[-1]["seen"] for rows in search.results()] == [7, 7, 7]
    assert "Trials: 3 terminated\n" in command("attach", search.folder).stdout


def test_a_submit_goes_on_through_a_restart_of_the_head(scripts, search, cluster):
    cluster.add_worker()
    submit = scripts.start_command("submit", "search.toml", env={**cluster.env, "SECRET": "hunter2"})
    search.wait_for_the_gate()

    cluster.restart_head()
    search.gate.touch()

    assert "trying again" in submit.wait().stderr
    assert [[row["training_iteration"] for row in rows] for rows in search.results()] == [[1, 2, 3]] * 3
    assert search.results()[0][0]["seen"] == 0


def test_ctrl_c_does_not_wait_for_a_head_that_is_gone(scripts, search, cluster):
    cluster.add_worker()
    submit = scripts.start_command("submit", "search.toml", env=cluster.env)
    search.wait_for_the_gate()
    cluster.head.kill()
    wait_until(lambda: "trying again" in submit.stderr, "the driver to notice")

    submit.signal(signal.SIGINT)

    assert "has not answered" in submit.wait(check=False).stderr


def test_drain_waits_for_running_trials_and_can_be_undone(scripts, search, cluster):
    worker = cluster.add_worker()
    submit = scripts.start_command("submit", "search.toml", env=cluster.env)
    search.wait_for_the_gate()

    drain = scripts.start_command("drain", worker.name, "--wait", env=cluster.env)
    wait_until(lambda: "still holds 1 trial" in drain.stdout, "the drain to begin")
    assert drain.returncode is None
    assert scripts.command("status", env=cluster.env).stdout.splitlines()[1].split()[2:4] == ["draining", "1"]
    search.gate.touch()
    assert "is drained" in drain.wait().stdout and submit.wait()

    scripts.command("drain", worker.name, "--undo", env=cluster.env)
    assert not cluster.status()["workers"][0]["draining"]
    assert "nobody" in scripts.command("drain", "nobody", env=cluster.env, check=False).stderr
