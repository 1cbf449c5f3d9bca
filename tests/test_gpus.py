"""GPUs, with declared devices and a stand-in for NVIDIA's management library."""

import json
import os

import pytest
from harness import wait_until
from trial_scripts import build_library, notes, script, wait_for_notes, worker_view

GIB = 2**30

# Three devices of 16 GiB. Their processes are the lines "device pid bytes" of the file in FAKE_NVML.
NVML = r"""
#include <stdio.h>
#include <stdlib.h>

typedef unsigned long long bytes;
struct memory { unsigned version; bytes total, reserved, free, used; };
struct process { unsigned pid; bytes used; unsigned gpu_instance, compute_instance; };

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { *device = index + 1; return 0; }
int nvmlDeviceGetMemoryInfo_v2(long device, struct memory *memory) { memory->total = 16ULL << 30; return 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count, struct process *out) {
    unsigned room = *count, index, pid;
    bytes used;
    FILE *file = fopen(getenv("FAKE_NVML"), "r");
    *count = 0;
    while (file && fscanf(file, "%u %u %llu", &index, &pid, &used) == 3)
        if (index + 1 == device && ++*count <= room) out[*count - 1] = (struct process){pid, used, -1, -1};
    if (file) fclose(file);
    return *count <= room ? 0 : 7;
}
"""


@pytest.fixture
def nvml(tmp_path):
    build_library(tmp_path / "libnvidia-ml.so.1", NVML)
    return {"LD_LIBRARY_PATH": str(tmp_path), "FAKE_NVML": str(tmp_path / "gpu processes")}


def test_each_trial_sees_only_its_own_devices(run_script, cluster):
    cluster.add_worker("--gpus", "4,6", cpus=4)
    source = script("""
        def train(config):
            note("running")
            wait_for(lambda: len(notes("running")) == 4)
            inherited = subprocess.check_output("echo $CUDA_VISIBLE_DEVICES", shell=True, text=True).strip()
            return {"seen": [inherited, ray.get_gpu_ids()]}

        show(column(fit(train, [1, 0.5, 0.5, 0], resources=lambda c: {"cpu": 1, "gpu": c["case"]}), "seen"))
    """)
    whole, half, other_half, none = run_script(source, env=cluster.env).result
    assert sorted([whole, half]) == [["4", [4]], ["6", [6]]] and half == other_half and none == ["", []]


def test_devices_are_detected_within_the_visible_list(cluster, nvml, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def detected(**env):
        gpus = worker_view(cluster, cluster.add_worker(env={**nvml, **env}))["capacity"]["gpus"]
        return [(gpu["id"], gpu["memory"] // GIB) for gpu in gpus]

    assert detected() == [("0", 16), ("1", 16), ("2", 16)]
    assert detected(CUDA_VISIBLE_DEVICES="2,0,5") == [("2", 16), ("0", 16)]
    assert detected(CUDA_VISIBLE_DEVICES="") == []
    assert detected(SLURM_JOB_ID="1", SLURM_JOB_END_TIME="4000000000") == []


def test_memory_that_others_hold_is_a_reason_to_wait(scripts, cluster, nvml, tmp_path):
    processes = tmp_path / "gpu processes"
    processes.write_text(f"1 {os.getpid()} {12 * GIB}\n")
    cluster.add_worker("--gpus", "1", env=nvml)
    source = script(
        """assert not fit(lambda config: note("ran"), resources={"gpu_memory": 8 * 2**30}).errors"""
    )
    driver = scripts.start(source, env=cluster.env)

    wait_until(lambda: "outside Tunefork hold 12 GiB" in json.dumps(cluster.status()), "the reason")
    assert not notes(tmp_path, "ran")
    processes.write_text("")
    driver.wait()


def test_a_trials_gpu_memory_is_measured_over_its_tree(run_script, nvml):
    source = script("""
        def train(config):
            for pid, gib in [(os.getpid(), 1), (subprocess.Popen(["sleep", "600"]).pid, 2)]:
                note("gpu processes", f"0 {pid} {gib * 2**30}")
            time.sleep(0.2)
            tune.report({})
            time.sleep(0.5)

        ray.init(num_cpus=1)
        show(tune.estimate(tune.with_resources(train, {"gpu": 1}), verbose=False).peak_gpu_memory_bytes)
    """)
    assert run_script(source, env={**nvml, "CUDA_VISIBLE_DEVICES": "0"}).result == 3 * GIB


def test_a_full_shared_device_is_no_failure_but_a_full_device_of_its_own_is(run_script, cluster, tmp_path):
    cluster.add_worker("--gpus", "0:16GiB")
    source = script("""
        def train(config):
            note(config["case"])
            if config["case"] == "too large" or len(notes("fits alone")) == 1:
                raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")

        results = [fit(train, [case], resources={"gpu": 0.5})[0] for case in ("fits alone", "too large")]
        show([str(result.error) for result in results])
    """)
    fits, too_large = run_script(source, env=cluster.env).result
    assert fits == "None" and "CUDA out of memory" in too_large
    assert [len(wait_for_notes(tmp_path, case)) for case in ("fits alone", "too large")] == [2, 2]
