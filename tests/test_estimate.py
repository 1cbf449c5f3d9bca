"""`tune.estimate` and `tunefork estimate`."""

import json
import textwrap

MIB = 2**20

SEARCH = """
    import sys
    import ray
    from ray import tune

    def train(config):
        held = b"x" * (config["batch"] * 2**20 * (2 if config["model"] == "wide" else 1))
        while True:
            tune.report({"size": len(held)})

    space = {
        "batch": tune.choice([20, 100, 10]),
        "model": tune.grid_search(["slim", "wide"]),
        "lr": tune.loguniform(1e-4, 1e-1),
    }
    ray.init(num_cpus=4, memory="512M")
"""


def estimate(scripts, source, *flags, **options):
    (scripts.folder / "script.py").write_text(textwrap.dedent(source))
    return scripts.command("estimate", *flags, "script.py", **options)


def test_the_estimate_covers_the_largest_config_and_its_resources_can_be_used(run_script):
    run = run_script(
        SEARCH
        + """
    import dataclasses, json
    found = tune.estimate(train, space)
    sized = tune.with_resources(train, found.resources)
    results = tune.Tuner(sized, param_space=space, run_config=tune.RunConfig(stop={"size": 0})).fit()
    assert results.num_errors == 0 and not results.notices
    print("RESULT", json.dumps(dataclasses.asdict(found)))
    """
    )

    found = run.result
    assert 200 * MIB <= found["peak_memory_bytes"] <= 220 * MIB < found["resources"]["memory"]
    assert list(found["trials_per_machine"].values()) == [2]
    assert "batch=100" in run.stdout and "model=wide" in run.stdout
    assert 'tune.with_resources(trainable, {"cpu": ' in run.stdout


def test_the_command_estimates_in_place_of_the_search_and_leaves_no_files(scripts):
    source = SEARCH + "    tune.Tuner(train, param_space=space).fit()\n    sys.exit('the script went on')"

    found = json.loads(estimate(scripts, source, "--json").stdout)

    assert found["peak_memory_bytes"] >= 200 * MIB
    assert [path.name for path in scripts.folder.iterdir()] == ["script.py"]


def test_functions_in_the_space_and_for_resources_are_called(run_script):
    run = run_script("""
        import json
        from ray import tune

        def train(config):
            assert config["twice"] == 2 * config["size"]
            return {"ok": 1}

        space = {"size": tune.randint(1, 9), "twice": tune.sample_from(lambda config: 2 * config["size"])}
        found = tune.estimate(tune.with_resources(train, lambda config: {"cpu": 0.5}), space)
        print("RESULT", json.dumps(found.report))
    """)

    assert "size=8, twice=16" in run.result and "failed" not in run.result


def test_a_trainable_that_never_reports_is_measured_until_its_time_is_up(run_script):
    run = run_script("""
        import json, threading
        from ray import tune

        def train(config):
            held = b"x" * (50 * 2**20)
            threading.Event().wait()

        found = tune.estimate(train, timeout_s=4)
        print("RESULT", json.dumps([found.peak_memory_bytes, found.time_per_step_s]))
    """)

    assert run.result[0] >= 50 * MIB and run.result[1] is None
    assert "reported no step" in run.stdout


def test_a_trainable_that_always_fails_gives_its_error_and_no_estimate(scripts):
    source = "from ray import tune\ntune.Tuner(lambda config: 1 / 0).fit()"

    run = estimate(scripts, source, check=False)

    assert run.returncode == 1
    assert "every config failed" in run.stderr and "ZeroDivisionError" in run.stderr


def test_a_script_without_a_search_is_told_so(scripts):
    run = estimate(scripts, "print('hello')", check=False)

    assert run.returncode == 1 and "without calling Tuner.fit()" in run.stderr
