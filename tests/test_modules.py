"""The user's own code in trials: local modules, the script's names, and what templates preload."""

import textwrap

import pytest

from tunefork._sources import is_excluded


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def test_local_modules_reach_a_worker_that_cannot_see_them(run_script, cluster, tmp_path):
    write(
        tmp_path,
        {
            "project/helper.py": "from package.inner import VALUE",
            "project/package/__init__.py": "",
            "project/package/inner.py": """
                import pathlib
                from . import sibling
                VALUE = pathlib.Path(__file__).with_name("value.txt").read_text()
            """,
            "project/package/sibling.py": "",
            "project/package/value.txt": "data file",
            "project/later.py": "VALUE = 'imported in the body'",
            "project/models/by_name.py": "VALUE = 'imported by name'",
            "project/secret.txt": "stays here",
            "source/editable/__init__.py": """
                from importlib.metadata import version
                VALUE = version("editable")
            """,
            "site-packages/editable-1.5.dist-info/METADATA": "Name: editable\nVersion: 1.5\n",
            "site-packages/editable-1.5.dist-info/direct_url.json": (
                f'{{"url": "{(tmp_path / "source").as_uri()}", "dir_info": {{"editable": true}}}}'
            ),
        },
    )
    cluster.add_worker()
    run = run_script(
        """
        import importlib, inspect, json, os, site, sys
        from ray import tune
        import helper

        site.addsitedir("site-packages")
        sys.path.append("source")

        def prepare(config):
            # The run has taken its copy, so from here on only that can be found.
            for folder in ["project", "source", "site-packages"]:
                os.rename(folder, folder + "-gone")

        def objective(config):
            import editable, later
            by_name = importlib.import_module("models." + "by_name")
            source = inspect.getsource(objective).split("(")[0]
            return {"seen": [helper.VALUE, later.VALUE, by_name.VALUE, editable.VALUE, source]}

        result = tune.Tuner(objective, param_space={"x": tune.sample_from(prepare)}).fit()[0]
        print("RESULT", json.dumps(result.metrics.get("seen") or str(result.error)))
        """,
        name="project/script.py",
        env=cluster.env,
    )
    assert run.result == ["data file", "imported in the body", "imported by name", "1.5", "def objective"]
    assert not any(
        path.read_bytes() == b"stays here" for path in cluster.folder.glob("*/objects/" + "?" * 64)
    )


def test_a_traceback_shows_the_scripts_file_and_lines(run_script):
    run = run_script("""
        from ray import tune

        def objective(config):
            return 1 / len(config)

        print(tune.Tuner(objective).fit()[0].error)
    """)
    assert 'script.py", line 5, in objective\n    return 1 / len(config)' in run.stdout


def test_each_run_has_the_code_as_it_was_at_its_start(run_script, tmp_path):
    write(tmp_path, {"helper.py": "VERSION = 1", "table.csv": "beside the original"})
    run = run_script("""
        import json, pathlib
        from ray import tune

        original = pathlib.Path("helper.py").absolute()

        def objective(config):
            original.write_text(f"VERSION = {config['next']}")
            import helper
            table = pathlib.Path(helper.__file__).with_name("table.csv")
            return {"seen": [helper.VERSION, table.read_text()]}

        fits = [tune.Tuner(objective, param_space={"next": n}).fit() for n in (2, 3)]
        print("RESULT", json.dumps([results[0].metrics["seen"] for results in fits]))
    """)
    assert run.result == [[1, "beside the original"], [2, "beside the original"]]


def test_working_dir_and_py_modules_travel_without_what_is_excluded(run_script, cluster, tmp_path):
    files = ["inside.py", "data/small.csv", "data/big.bin", "logs/run.log", "logs/keep.log", ".git/HEAD"]
    write(tmp_path / "work", dict.fromkeys(files, "") | {".gitignore": "\ufeff*.log\r\n!keep.log\r\n"})
    write(tmp_path, {"far/away/tool/__init__.py": "NAME = 'tool'"})
    cluster.add_worker()
    run = run_script(
        """
        import json, os, pathlib
        import ray
        from ray import tune

        def objective(config):
            import inside, tool
            root = pathlib.Path(os.environ["TUNE_ORIG_WORKING_DIR"])
            assert pathlib.Path(inside.__file__).parent == root
            files = [str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()]
            return {"seen": [tool.NAME, *sorted(file for file in files if "__pycache__" not in file)]}

        runtime_env = {"working_dir": "work", "py_modules": ["far/away/tool"], "excludes": ["/data/*.bin"]}
        ray.init(runtime_env=runtime_env)
        result = tune.Tuner(objective).fit()[0]
        print("RESULT", json.dumps(result.metrics.get("seen") or str(result.error)))
        """,
        env=cluster.env,
    )
    assert run.result == ["tool", ".gitignore", "data/small.csv", "inside.py", "logs/keep.log"]


def test_a_working_dir_that_is_too_large_names_its_largest_file(run_script, tmp_path):
    with open(tmp_path / "sparse.bin", "wb") as file:
        file.truncate(600 << 20)
    run = run_script(
        """
        import ray
        ray.init(runtime_env={"working_dir": "."})
        ray.tune.Tuner(lambda config: 1).fit()
        """,
        check=False,
    )
    assert "500 MiB" in run.stderr and "sparse.bin (600.0 MiB)" in run.stderr


@pytest.mark.parametrize(
    ("path", "patterns", "excluded"),
    [
        ("a/b.log", ["*.log"], True),
        ("a/b.log", ["/*.log"], False),
        ("a/b/c.log", ["a/*.log"], False),
        ("a/b/c.log", ["a/**/*.log"], True),
        ("a/b", ["./a/b"], True),
        ("data", ["data/"], False),
        ("data/", ["data/"], True),
        ("data/", ["data/**"], False),
        ("keep.log", ["*.log", "", "# note", "!keep.log"], False),
    ],
)
def test_excludes_read_like_gitignore(path, patterns, excluded):
    assert is_excluded(path.rstrip("/"), path.endswith("/"), patterns) == excluded


def test_process_pools_find_the_scripts_names_without_running_it_again(run_script, tmp_path):
    write(tmp_path, {"helper.py": "OFFSET = 100"})
    run = run_script("""
        import dataclasses, functools, json, multiprocessing, pathlib
        import ray
        from ray import tune
        import helper

        log = pathlib.Path("log").absolute()

        @dataclasses.dataclass
        class Job:
            number: int

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        def work(job, ref):
            return Job(fibonacci(job.number) + helper.OFFSET + ray.get(ref))

        def objective(config):
            with multiprocessing.get_context(config["method"]).Pool(1) as pool:
                done = pool.apply_async(work, (Job(10), config["ref"])).get(60)
            return {"number": done.number if type(done) is Job else None}

        if __name__ == "__main__":
            with open(log, "a") as file:
                file.write("guarded part")
            space = {"method": tune.grid_search(["fork", "spawn", "forkserver"]), "ref": ray.put(1000)}
            results = tune.Tuner(objective, param_space=space).fit()
            print("RESULT", json.dumps([r.metrics.get("number") or str(r.error) for r in results]))
    """)
    assert run.result == [1155] * 3
    assert (tmp_path / "log").read_text() == "guarded part"


def test_the_scripts_objects_keep_their_identity_there_and_back(run_script):
    run = run_script("""
        import enum, json, pickle
        from ray import tune

        calls = 0

        class Mode(enum.Enum):
            FAST = 1

        class Model:
            def count(self):
                global calls
                calls += 1
                return calls

        class Diverged(Exception):
            pass

        def relu(x):
            return max(x, 0)

        def objective(config):
            model = pickle.loads(pickle.dumps(config["model"]))
            same = [config["act"] is relu, config["mode"] is Mode.FAST, type(model) is Model]
            tune.report({"same": [*same, model.count() == calls], "model": model})
            raise Diverged

        method = Model.count
        space = {"act": tune.choice([relu]), "mode": Mode.FAST, "model": Model()}
        result = tune.Tuner(objective, param_space=space).fit()[0]
        back = [
            type(result.metrics["model"]) is Model,
            result.config["act"] is relu,
            result.config["mode"] is Mode.FAST,
            isinstance(result.error, Diverged),
            Model.count is method and calls == 0,
        ]
        print("RESULT", json.dumps(result.metrics["same"] + back))
    """)
    assert run.result == [True] * 9


def test_templates_preload_only_what_the_trainable_refers_to(run_script, tmp_path):
    write(
        tmp_path,
        {
            "helper.py": """
                import csv, typing
                if typing.TYPE_CHECKING:
                    import pandas

                def used():
                    import deeper

                def unused():
                    import sklearn
            """,
            "deeper.py": "from xml.dom import minidom",
        },
    )
    run = run_script("""
        import importlib, json, sqlite3
        import tunefork
        from tunefork import _shipping
        from helper import used

        library = importlib.import_module("fractions")

        def objective(config):
            from scipy import stats
            from ray import tune
            import os, not_installed
            os.environ["SETTING"] = "read by the next import"
            import joblib
            return library, used

        tunefork.init()
        print("RESULT", json.dumps(_shipping.pack([objective]).preload))
    """)
    assert {"fractions", "scipy.stats", "tunefork.tune", "csv", "xml.dom.minidom"} <= set(run.result)
    assert not {"sqlite3", "pandas", "sklearn", "joblib", "not_installed", "helper", "ray"} & set(run.result)
