"""Any program as a trial."""

import json
import sys
import textwrap
from types import SimpleNamespace

import pytest


@pytest.fixture
def submit(scripts, tmp_path):
    """Runs a shell script as the trial, and gives each trial's rows, error and folder."""

    def run(shell, settings="", *arguments):
        (tmp_path / "trial.sh").write_text(textwrap.dedent(shell))
        command = json.dumps(["sh", "trial.sh", *arguments])
        (tmp_path / "search.toml").write_text(f"command = {command}\n{textwrap.dedent(settings)}")
        scripts.command("submit", "search.toml", "--folder", "out", check=False, env={"HERE": str(tmp_path)})
        trials = [describe(params.parent) for params in sorted(tmp_path.glob("out/*/params.json"))]
        assert trials, scripts.started[-1].output
        return trials

    def describe(folder):
        rows, error = (
            path.read_text() if path.exists() else ""
            for path in (folder / "result.json", folder / "error.txt")
        )
        return SimpleNamespace(
            rows=[json.loads(row) for row in rows.splitlines()], error=error, folder=folder
        )

    return run


def test_the_config_arrives_as_arguments_and_as_json_and_stays_text(submit, tmp_path):
    shell = """
        printf %s "$1" > argument
        printf '{"seen": %s, "lr": %s}\\r\\n\\n{"lr": NaN}' "$TUNEFORK_CONFIG" "$2" >&"$TUNEFORK_REPORT_FD"
    """
    text = "$(touch $HERE/ran); {lr} 'é'"
    [trial] = submit(shell, f"space.text = {json.dumps(text)}\nspace.net.lr = 0.25", "{text}", "{net/lr}")
    assert trial.rows[0]["seen"] == {"text": text, "net": {"lr": 0.25}} and trial.rows[0]["lr"] == 0.25
    assert [row["training_iteration"] for row in trial.rows] == [1, 2] and trial.rows[1][
        "peak_memory_bytes"
    ] > 0
    assert (trial.folder / "argument").read_text() == text and not (tmp_path / "ran").exists()
    assert not (trial.folder / "trial.sh").exists(), "what was sent does not come back"


def test_a_bad_line_or_a_bad_end_fails_only_its_own_trial(submit):
    shell = """
        echo '{"loss": 1}' >&3
        case $1 in
            1) echo 'loss=2' >&3; sleep 600;;
            2) head -c 5000000 /dev/zero >&3; sleep 600;;
            3) echo '{"_checkpoint": ".."}' >&3;;
            4) echo 'no such data set' >&2; exit 7;;
            5) kill -SEGV $$;;
        esac
    """
    trials = submit(shell, "space.case.grid_search = [1, 2, 3, 4, 5, 6]", "{case}")
    causes = ["line 2 of the trial's reports, `loss=2`", "longer than 4 MiB", "TUNEFORK_CHECKPOINT_DIR"]
    causes += ["status 7. Its standard error ends:\nno such data set", "SIGSEGV"]
    assert all(cause in trial.error for cause, trial in zip(causes, trials, strict=False))
    assert trials[5].error == "" and [len(trial.rows) for trial in trials] == [1] * 6


def test_a_stopped_command_has_no_result_too_many_and_may_clean_up(submit):
    shell = """
        trap 'touch cleaned; exit' TERM
        while :; do echo '{}' >&3; done
    """
    [trial] = submit(shell, "stop.training_iteration = 5")
    assert len(trial.rows) == 5 and not trial.error and (trial.folder / "cleaned").exists()


def test_a_command_resumes_from_its_checkpoint(submit):
    shell = """
        step=$(cat "$TUNEFORK_RESUME_DIR/step" 2>/dev/null || echo 0)
        while [ $((step += 1)) -le 4 ]; do
            mkdir "$TUNEFORK_CHECKPOINT_DIR/$step" && echo $step > "$TUNEFORK_CHECKPOINT_DIR/$step/step"
            printf '{"step": %d, "_checkpoint": "%d"}\\n' $step $step >&3
            [ $step = 2 ] && exit 1
        done
        true
    """
    [trial] = submit(shell, "limits.max_failures = 1")
    keys = ["step", "training_iteration", "iterations_since_restore"]
    assert [[row[key] for key in keys] for row in trial.rows] == [[1, 1, 1], [2, 2, 2], [3, 3, 1], [4, 4, 2]]
    assert (trial.folder / "checkpoint_000003/step").read_text() == "4\n"


def test_a_command_under_a_scheduler_waits_at_each_rung_and_goes_on(submit):
    shell = """for step in 1 2 3 4 5 6 7 8 9 10 11 12; do echo "{\\"loss\\": $1}" >&3; sleep 0.01; done"""
    settings = """
        metric = "loss"
        mode = "min"
        limits.max_concurrent = 1
        space.loss.grid_search = [1, 2]
        scheduler = { kind = "asha", max_t = 9, reduction_factor = 3 }
    """
    assert [len(trial.rows) for trial in submit(shell, settings, "{loss}")] == [9, 1]


def test_a_commands_children_count_towards_its_memory(submit):
    program = "import os, time; held = b'x' * (150 << 20); os.write(3, b'{}\\n'); time.sleep(600)"
    [trial] = submit('"$1" -c "$2" | cat', "stop.training_iteration = 1", sys.executable, program)
    assert trial.rows[0]["peak_memory_bytes"] == pytest.approx(150 << 20, rel=0.1)
