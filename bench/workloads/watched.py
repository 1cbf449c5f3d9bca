"""Two trials hold 500 MiB each and keep busy: how much of a core does their worker use meanwhile?

usage: watched.py WORKER_PID        (on a Tunefork cluster whose one worker is on this machine)
"""

import os
import sys
import time

import common
from ray import tune

worker = int(sys.argv[1])


def worker_seconds():
    with open(f"/proc/{worker}/stat") as stat:
        fields = stat.read().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def objective(config):
    held = b"\x01" * (500 * 2**20)
    began, used = time.time(), worker_seconds()
    while time.time() < began + 10:
        held.count(b"\x00")
    return {"share": (worker_seconds() - used) / (time.time() - began)}


scratch = common.start()
results = tune.Tuner(
    objective,
    tune_config=tune.TuneConfig(num_samples=2),
    run_config=tune.RunConfig(storage_path=scratch, verbose=0),
).fit()

common.finish(share_of_a_core=max(result.metrics["share"] for result in results))
