"""Real heads, workers and scripts for the end-to-end tests."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parent.parent


def wait_until(condition, what, timeout=60):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def environment(extra=None):
    """The tests' own environment, without settings that would steer Tunefork."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("TUNEFORK_", "SLURM_", "TUNE_", "RAY_"))}
    return {**kept, "PATH": f"{BIN}{os.pathsep}{kept['PATH']}", **(extra or {})}


class Process:
    """A program whose output goes to files, so that it never blocks on a pipe."""

    def __init__(self, command, log, env=None, cwd=None):
        self.command, self.log, self.env, self.cwd = [str(part) for part in command], Path(log), env, cwd
        self.start()

    def start(self):
        with open(f"{self.log}.out", "ab") as out, open(f"{self.log}.err", "ab") as err:
            self.popen = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=environment(self.env),
                cwd=self.cwd,
            )

    @property
    def pid(self):
        return self.popen.pid

    @property
    def returncode(self):
        return self.popen.poll()

    @property
    def stdout(self):
        return Path(f"{self.log}.out").read_text(errors="replace")

    @property
    def stderr(self):
        return Path(f"{self.log}.err").read_text(errors="replace")

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def result(self):
        """The JSON on the last line that starts with RESULT."""
        lines = [line for line in self.stdout.splitlines() if line.startswith("RESULT ")]
        assert lines, self.output
        return json.loads(lines[-1].removeprefix("RESULT "))

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, timeout=120, check=True):
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"still running after {timeout} s:\n{self.output[-6000:]}") from None
        assert not check or self.returncode == 0, f"exit {self.returncode}:\n{self.output[-6000:]}"
        return self

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        """End it gently if it will."""
        self.signal(signal.SIGTERM)
        try:
            self.popen.wait(10)
        except subprocess.TimeoutExpired:
            self.kill()


class Scripts:
    """Runs `tunefork` in one folder, which is also its home, and ends what is left."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start_command(self, *arguments, env=None):
        log = self.folder.parent / f"{self.folder.name}-command-{len(self.started)}"
        env = {"HOME": str(self.folder), **(env or {})}
        self.started.append(Process([BIN / "tunefork", *arguments], log, env, self.folder))
        return self.started[-1]

    def command(self, *arguments, env=None, check=True, timeout=120):
        return self.start_command(*arguments, env=env).wait(timeout, check)

    def start(self, source, *arguments, env=None, name="script.py"):
        (self.folder / name).write_text(textwrap.dedent(source))
        return self.start_command("run", name, *arguments, env=env)

    def run(self, source, *arguments, env=None, check=True, timeout=120, name="script.py"):
        return self.start(source, *arguments, env=env, name=name).wait(timeout, check)

    def close(self):
        for process in self.started:
            process.kill()


class Cluster:
    """A head on a free loopback port, and its workers. Give `env` to a script to run it there."""

    def __init__(self, folder, *flags, config=None):
        self.folder, self.state, self.workers = folder, folder / "head", []
        folder.mkdir(exist_ok=True)
        if config is not None:
            (folder / "head.toml").write_text(textwrap.dedent(config))
            flags = (*flags, "--config", folder / "head.toml")
        command = [BIN / "tunefork-head", "--state", self.state, *flags, "--listen", "127.0.0.1:0"]
        self.head = Process(command, folder / "head-log")
        wait_until(lambda: "\n" in self.head.stdout or self.head.returncode is not None, "the head")
        assert self.head.returncode is None, self.head.output
        self.address = self.head.command[-1] = self.head.stdout.strip()
        self.env = {"TUNEFORK_ADDRESS": self.address, "TUNEFORK_TOKEN_FILE": str(self.state / "token")}

    def restart_head(self):
        """Kill the head, and start it again on the same port."""
        self.head.kill()
        lines = self.head.stdout.count("\n")
        self.head.start()
        wait_until(lambda: self.head.stdout.count("\n") > lines, "the head to listen again")

    def add_worker(self, *flags, cpus=1, memory="2G", env=None, wait=True):
        """Its `name` is worker-N, and its `state` a folder."""
        name = f"worker-{len(self.workers)}"
        command = [BIN / "tunefork-worker", "--state", self.folder / name, "--name", name]
        command += ["--cpus", cpus, "--memory", memory, *flags]
        worker = Process(command, self.folder / f"{name}-log", {**self.env, **(env or {})})
        worker.name, worker.state = name, self.folder / name
        self.workers.append(worker)
        if wait:
            wait_until(lambda: name in self.connected() or worker.returncode is not None, f"{name} to join")
            assert worker.returncode is None, worker.output
        return worker

    def status(self):
        command = [BIN / "tunefork", "status", "--json"]
        done = subprocess.run(command, env=environment(self.env), capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def connected(self):
        return [worker["name"] for worker in self.status()["workers"] if worker["connected"]]

    def close(self):
        for process in [*self.workers, self.head]:
            process.stop()
