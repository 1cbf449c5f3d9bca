//! Owns working out what a worker has: the least of the hardware, its container and its batch job.

pub mod cgroup;
pub mod gpus;
pub mod slurm;

use tunefork_core::resources::{Amount, Bytes, Capacity, Gpu};

use crate::options::Options;
use crate::process::procfs;

/// The share of detected memory that trials get. The rest is for the worker, the kernel and the page cache.
const BUDGET_SHARE: f64 = 0.9;

pub fn capacity(
    options: &Options,
    cgroups: &cgroup::Cgroups,
    job: Option<&slurm::Job>,
    gpus: Vec<Gpu>,
) -> Capacity {
    let cpus = || {
        let affinity = rustix::thread::sched_getaffinity(None).map_or(1, |allowed| allowed.count());
        let limits = [Some(Amount::whole(affinity.into())), cgroups.cpus(), job.and_then(|job| job.cpus)];
        // Half a core's quota still runs a one-CPU trial, slowly.
        limits.into_iter().flatten().fold(Amount(u64::MAX), Amount::min).max(Amount::ONE)
    };
    let memory = || {
        let limits = [meminfo("MemTotal"), cgroups.memory(), job.and_then(|job| job.memory)];
        limits.into_iter().flatten().min().unwrap_or_default().scaled(BUDGET_SHARE)
    };
    Capacity {
        cpu: options.cpus.unwrap_or_else(cpus),
        memory: options.memory.unwrap_or_else(memory),
        gpus,
        custom: options.resources.iter().cloned().collect(),
    }
}

/// How much more can be used, whoever uses the rest, before the kernel would have to kill.
pub fn free_memory(cgroups: &cgroup::Cgroups) -> Option<Bytes> {
    [meminfo("MemAvailable"), cgroups.free_memory()].into_iter().flatten().min()
}

fn meminfo(name: &str) -> Option<Bytes> {
    procfs::field(&procfs::read("/proc/meminfo")?, name).map(Bytes)
}
