//! Owns reading the Slurm job that a worker runs in.

use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tunefork_core::resources::{Amount, Bytes};

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

/// What the job has on this node.
#[derive(Debug, PartialEq)]
pub struct Job {
    id: String,
    pub cpus: Option<Amount>,
    pub memory: Option<Bytes>,
    end: Option<SystemTime>,
}

impl Job {
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        // Slurm writes 0 for "all there is".
        let number = |name| variable(name)?.trim().parse::<u32>().ok().filter(|n| *n > 0).map(u64::from);
        let cpus = number("SLURM_CPUS_ON_NODE").or_else(|| number("SLURM_CPUS_PER_TASK"));
        let mib = number("SLURM_MEM_PER_NODE").or_else(|| number("SLURM_MEM_PER_CPU")?.checked_mul(cpus?));
        Some(Self {
            id: variable("SLURM_JOB_ID")?,
            cpus: cpus.map(Amount::whole),
            memory: mib.map(Bytes::mib),
            end: number("SLURM_JOB_END_TIME").map(|seconds| UNIX_EPOCH + Duration::from_secs(seconds)),
        })
    }

    /// `None` if the job has no time limit, or Slurm will not say.
    pub async fn time_left(&self) -> Option<Duration> {
        if let Some(end) = self.end {
            return Some(end.duration_since(SystemTime::now()).unwrap_or_default());
        }
        // That variable came with Slurm 23.02.
        let mut squeue = tokio::process::Command::new("squeue");
        squeue.args(["--noheader", "--format=%L", &format!("--jobs={}", self.id)]);
        let output =
            tokio::time::timeout(QUERY_TIMEOUT, squeue.stdin(Stdio::null()).kill_on_drop(true).output());
        match output.await {
            Ok(Ok(output)) if output.status.success() => {
                String::from_utf8_lossy(&output.stdout).lines().find_map(clock)
            }
            _ => {
                tracing::warn!(
                    "squeue does not say when job {} ends; give --wall-time to leave in time",
                    self.id
                );
                None
            }
        }
    }
}

/// `[[days-]hours:]minutes:seconds`
fn clock(text: &str) -> Option<Duration> {
    let parts: Vec<u32> =
        text.trim().split(['-', ':']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let seconds =
        parts.iter().rev().zip([1, 60, 3600, 86_400]).map(|(count, unit)| u64::from(*count) * unit).sum();
    (2..=4).contains(&parts.len()).then(|| Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(variables: &[(&str, &str)]) -> Option<Job> {
        Job::read(|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into()))
    }

    #[test]
    fn memory_is_given_per_node_or_per_cpu() {
        let base = [("SLURM_JOB_ID", "7"), ("SLURM_CPUS_ON_NODE", "4")];
        let memory = |extra| job(&[base[0], base[1], extra]).unwrap().memory;
        assert_eq!(memory(("SLURM_MEM_PER_NODE", "3000")), Some(Bytes::mib(3000)));
        assert_eq!(memory(("SLURM_MEM_PER_CPU", "500")), Some(Bytes::mib(2000)));
        assert_eq!(memory(("SLURM_MEM_PER_NODE", "0")), None);
        assert_eq!(job(&base[1..]), None);
    }

    #[test]
    fn the_time_left_is_read_past_banners_and_words() {
        assert_eq!(clock("1-02:03:04"), Some(Duration::from_secs(93_784)));
        assert_eq!(clock(" 4:59\r"), Some(Duration::from_secs(299)));
        assert_eq!(["UNLIMITED", "Welcome: cluster-1", "2024", ""].map(clock), [None; 4]);
    }
}
