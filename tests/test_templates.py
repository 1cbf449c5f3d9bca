"""Templates: what is imported ahead, what is kept out, and which Python runs."""

import platform
import sys
import textwrap

import pytest
from trial_scripts import build_library, install, script

# A library that tells whether it was imported before the fork.
TELLER = """
import os
_importer = os.getpid()
def is_ahead():
    return os.getpid() != _importer
"""


def teller(more=""):
    return TELLER + textwrap.dedent(more)


def test_libraries_load_before_the_fork_unless_that_is_unsafe(run_script, tmp_path):
    build_library(tmp_path / "libcuda.so.1", "int cuDeviceGetCount(int *count) { return 0; }")
    env = install(
        tmp_path,
        plain=teller(),
        threaded=teller(
            "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"
        ),
        eager=teller(f"import ctypes; ctypes.CDLL({str(tmp_path / 'libcuda.so.1')!r})"),
        fragile=teller("import sys; 'template' in sys.argv and os.abort()"),
    )
    (tmp_path / "mine.py").write_text(teller())
    source = script("""
        import eager, fragile, mine, plain, threaded

        def train(config):
            return {"ahead": [module.is_ahead() for module in (plain, threaded, eager, fragile, mine)]}

        show(column(fit(train, samples=2), "ahead"))
    """)
    done = run_script(source, env=env)
    assert done.result == [[True, False, False, False, False]] * 2
    for note in ["`threaded` starts threads", "`eager` initialises CUDA", "`fragile` fails"]:
        assert note in done.output


def test_later_imports_are_learned_but_never_poison_a_template(run_script, tmp_path):
    env = install(
        tmp_path,
        late=teller(),
        threaded=teller(
            "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"
        ),
        steered=teller("backend = os.environ.get('BACKEND')"),
    )
    source = script("""
        from importlib import import_module

        def train(config):
            modules = [import_module(name) for name in ("threaded", "late")]
            os.environ["BACKEND"] = config["case"]
            return {"ahead": [m.is_ahead() for m in modules], "backend": import_module("steered").backend}

        ray.init(num_cpus=1)
        results = fit(train, list("abcdef"))
        show([column(results, "ahead"), column(results, "backend"), column(fit(train, ["g"]), "ahead")])
    """)
    ahead, backends, next_experiment = run_script(source, env=env).result
    assert (ahead[0], ahead[-1]) == ([False, False], [False, True])
    assert backends == list("abcdef")
    assert next_experiment == [[False, False]]


def test_a_learned_import_that_hangs_does_not_hold_trials_up(run_script, tmp_path):
    env = install(
        tmp_path, sticky="import os, time\nif 'TUNEFORK_TRIAL_ID' not in os.environ: time.sleep(600)"
    )
    source = script("""
        ray.init(num_cpus=1)
        show(column(fit(lambda config: {"name": __import__("sticky").__name__}, samples=5), "name"))
    """)
    assert run_script(source, env=env, timeout=60).result == ["sticky"] * 5


def test_a_template_serves_the_next_experiment_until_packages_change(run_script, tmp_path):
    source = script("""
        import library

        def template():
            return column(fit(lambda config: {"of": [os.getppid(), library.version]}), "of")[0]

        first, second = template(), template()
        os.remove(library.__file__)
        pathlib.Path(library.__file__).write_text("version = 2")
        show([first, second, template()])
    """)
    first, second, third = run_script(source, env=install(tmp_path, library="version = 1")).result
    assert first == second and third[1] == 2


def test_a_library_that_imports_ray_in_a_template_gets_tunefork(run_script, cluster, tmp_path):
    env = install(tmp_path, integration=teller("from ray.tune import report"))
    cluster.add_worker(env=env)
    source = script("""
        import integration

        show(column(fit(lambda config: integration.report({"ahead": integration.is_ahead()})), "ahead"))
    """)
    assert run_script(source, env={**cluster.env, **env}).result == [True]


def test_a_killed_template_is_replaced_and_costs_no_failure(run_script):
    source = script("""
        def train(config):
            note("attempts")
            if len(notes("attempts")) == 1:
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(600)
            return {"attempts": len(notes("attempts"))}

        show(column(fit(train), "attempts"))
    """)
    assert run_script(source).result == [2]


def test_a_fresh_interpreter_shares_nothing(run_script, tmp_path):
    source = script("""
        import plain

        def train(config):
            return {"ahead": plain.is_ahead(), "hash": hash("a")}

        results = fit(train, samples=2, fresh_interpreter=True)
        show([column(results, "ahead"), len(set(column(results, "hash")))])
    """)
    env = {**install(tmp_path, plain=teller()), "PYTHONHASHSEED": "random"}
    assert run_script(source, env=env).result == [[False, False], 2]


@pytest.mark.parametrize("fresh", [False, True])
def test_a_python_of_another_version_is_refused_naming_both(run_script, tmp_path, fresh):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/sitecustomize.py").write_text("import sys; sys.version_info = (3, 99, 1)")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path}/other exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    source = script(f"""
        ray.init(runtime_env={{"py_executable": "{python}"}})
        fit(lambda config: 1, fresh_interpreter={fresh})
    """)
    done = run_script(source, check=False)
    assert (
        "Python 3.99.1" in done.stderr and f"the driver has Python {platform.python_version()}" in done.stderr
    )


def test_an_interpreter_that_is_not_there_is_named(run_script):
    source = script("""
        ray.init(runtime_env={"py_executable": "/no/such/python"})
        fit(lambda config: 1)
    """)
    assert "/no/such/python" in run_script(source, check=False).stderr


def test_a_workers_missing_or_different_library_is_named(run_script, cluster, tmp_path):
    cluster.add_worker(env=install(tmp_path / "worker", shared="__version__ = '1.0'"))
    env = install(tmp_path / "driver", shared="__version__ = '2.0'", only_here="")
    source = script("""
        import only_here, shared

        show(column(fit(lambda config: {"version": shared.__version__}), "version"))
        fit(lambda config: {"name": only_here.__name__})
    """)
    done = run_script(source, env={**cluster.env, **env}, check=False)
    assert done.result == ["1.0"] and "shared is 1.0 on this worker and 2.0 in the driver" in done.output
    assert "the module 'only_here' is missing" in done.stderr
