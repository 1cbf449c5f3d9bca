//! Machines as Slurm jobs of one node each. A job is known by its name, which is recorded before `sbatch`
//! runs, so one whose id never came back is found all the same.

use std::path::PathBuf;

use serde::Deserialize;
use tunefork_core::autoscale::{Life, Listed};

use super::run::{Call, Failure, shell_line};
use super::site::{Order, Site, with_last_words};
use crate::config::values::Words;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// For `sbatch`.
    options: Vec<String>,
    /// Lines of bash that run before the worker.
    setup: String,
    worker: Option<Words>,
    token_file: Option<PathBuf>,
    logs: Option<PathBuf>,
}

fn settings(site: &Site) -> Settings {
    site.config.providers.slurm.clone().unwrap_or_default()
}

fn logs(site: &Site) -> PathBuf {
    settings(site).logs.map_or_else(|| site.folder.clone(), |logs| site.config.folder.join(logs))
}

/// A head that is itself a job must not pass that job's shape on, nor may a user's filters hide our jobs.
fn slurm(site: &Site, words: impl IntoIterator<Item = impl Into<String>>) -> Call {
    site.call(words).without_variables(|name| {
        let finds_cluster =
            ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"].contains(&name);
        !finds_cluster && ["SLURM_", "SQUEUE_", "SCANCEL_"].iter().any(|prefix| name.starts_with(prefix))
    })
}

fn user() -> String {
    format!("--user={}", rustix::process::getuid().as_raw())
}

pub(super) async fn start(site: &Site, order: &Order<'_>) -> Result<(), Failure> {
    let (settings, logs, name) = (settings(site), logs(site), order.name);
    let log =
        site.new_log(&logs, name).map_err(|error| format!("cannot create {}: {error}", logs.display()))?;
    let token_file = settings.token_file.map(|path| site.config.folder.join(path));
    let worker = shell_line(&site.worker(order, settings.worker.as_ref(), token_file.as_deref()))?;
    // Slurm signals the worker itself. The shell only has to outlive it, to clean up.
    let script = format!(
        "#!/usr/bin/env bash\nset -e\n{setup}\n\
         state=$(mktemp -d \"${{TMPDIR:-/tmp}}/{name}.XXXXXX\")\n\
         trap 'rm -rf \"$state\"' EXIT\ntrap : TERM\n\
         {worker} --state \"$state\"\n",
        setup = settings.setup
    );

    let mut words = vec!["sbatch".to_owned(), format!("--cpus-per-task={}", order.whole_cpus())];
    let options = [&settings.options, order.options()].concat();
    // Sites differ in how they want these asked for, and Slurm refuses two ways at once.
    let has =
        |starts: &[&str]| options.iter().any(|option| starts.iter().any(|start| option.starts_with(start)));
    if !has(&["--mem=", "--mem-per-"]) {
        words.push(format!("--mem={}M", order.memory_mib()));
    }
    let gpus = order.machine_type.capacity.gpus.len();
    if gpus > 0 && !has(&["--gres", "--gpus", "-G"]) {
        words.push(format!("--gres=gpu:{gpus}"));
    }
    words.extend(order.machine_type.wall_time_s.map(|seconds| format!("--time={}", (seconds / 60.0).ceil())));
    words.extend(options);
    words.extend(["--parsable", "--nodes=1", "--ntasks=1", "--no-requeue"].map(String::from));
    words.extend([
        format!("--job-name={name}"),
        format!("--chdir={}", logs.display()),
        format!("--output={}", log.to_string_lossy().replace('%', "%%")),
    ]);
    slurm(site, words).input(script).output().await.map(drop)
}

/// The controller remembers ended jobs for some minutes, so one query tells of those too, with no accounting.
pub(super) async fn list(site: &Site) -> Result<Vec<Listed>, Failure> {
    let words = ["squeue", "--noheader", "--all", "--states=all", &user(), "--format=%j|%i|%T|%r"];
    let output = slurm(site, words).output().await?;
    let mut jobs: Vec<_> =
        output.lines().filter_map(parse_job).filter(|job| site.names.serial(&job.name).is_some()).collect();
    for job in jobs.iter_mut().filter(|job| job.life == Life::Gone && job.state.contains("FAILED")) {
        job.state = with_last_words(&job.state, &logs(site), &job.name);
    }
    Ok(jobs)
}

pub(super) async fn stop(site: &Site, name: &str) -> Result<(), Failure> {
    slurm(site, ["scancel", &user(), &format!("--name={name}")]).output().await.map(drop)
}

fn parse_job(line: &str) -> Option<Listed> {
    let [name, id, state, reason] = line.trim().splitn(4, '|').collect::<Vec<_>>()[..] else { return None };
    let life = match state {
        "PENDING" | "CONFIGURING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD" => {
            Life::Queued
        }
        "PREEMPTED" => Life::Preempted,
        "COMPLETED" | "CANCELLED" | "FAILED" | "TIMEOUT" | "NODE_FAIL" | "BOOT_FAIL" | "OUT_OF_MEMORY"
        | "DEADLINE" => Life::Gone,
        _ => Life::Up,
    };
    let reason = if matches!(reason, "None" | "") { String::new() } else { format!(": {reason}") };
    Some(Listed { name: name.to_owned(), life, state: format!("job {id} {state}{reason}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_state_keeps_its_text_and_still_counts() {
        let job = parse_job("a|17|LEVITATING|None").unwrap();
        assert_eq!((job.life, job.state.as_str()), (Life::Up, "job 17 LEVITATING"));
        assert_eq!(parse_job("a|17|PENDING|Priority").unwrap().state, "job 17 PENDING: Priority");
        assert_eq!(parse_job("a|17|PREEMPTED|None").unwrap().life, Life::Preempted);
        assert_eq!(parse_job("*** Maintenance on Friday ***"), None);
    }
}
