//! Machines as worker processes beside the head. They outlive it, as real machines do.
//!
//! Each has a folder named after it. The worker's standard input is the locked file `pid` in there, so the
//! lock lasts as long as the process, whichever head asks and whoever has that id later.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use tokio::process::Command;
use tunefork_core::autoscale::{Life, Listed};
use tunefork_core::resources::{Bytes, Gpu};

use super::run::Failure;
use super::site::{Order, Site, with_last_words};
use crate::config::values::Words;

/// The process writes its own id, so there is no moment at which the head could die without knowing it.
const LAUNCHER: &str = r#"echo $$ >"$0" && exec "$@""#;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    worker: Option<Words>,
}

pub(super) fn start(site: &Site, order: &Order) -> Result<(), Failure> {
    let folder = site.folder.join(order.name);
    fs::create_dir(&folder)?;
    let pid_file = File::create(folder.join("pid"))?;
    pid_file.lock()?;
    let log = File::create(site.new_log(&site.folder, order.name)?)?;

    let program = site.config.providers.local.as_ref().and_then(|settings| settings.worker.as_ref());
    let mut command = Command::new("sh");
    command.args(["-c", LAUNCHER]).arg(folder.join("pid")).args(site.worker(order, program, None));
    command.arg("--state").arg(folder.join("state"));
    let device = |gpu: &Gpu| {
        if gpu.memory == Bytes::ZERO { gpu.id.clone() } else { format!("{}:{}", gpu.id, gpu.memory.0) }
    };
    let devices: Vec<_> = order.machine_type.capacity.gpus.iter().map(device).collect();
    if !devices.is_empty() {
        command.arg(format!("--gpus={}", devices.join(",")));
    }
    command
        .current_dir(&site.config.folder)
        .process_group(0)
        .stdin(pid_file)
        .stdout(log.try_clone()?)
        .stderr(log);
    let mut child = command.spawn()?;
    tokio::spawn(async move { child.wait().await });
    Ok(())
}

pub(super) fn list(site: &Site) -> Result<Vec<Listed>, Failure> {
    let mut machines = Vec::new();
    for entry in fs::read_dir(&site.folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if site.names.serial(&name).is_some() {
            machines.push(if is_alive(&entry.path())? {
                Listed { name, life: Life::Up, state: String::new() }
            } else {
                Listed { state: with_last_words("exited", &site.folder, &name), name, life: Life::Dead }
            });
        }
    }
    Ok(machines)
}

pub(super) async fn stop(site: &Site, name: &str) -> Result<(), Failure> {
    let folder = site.folder.join(name);
    for signal in [Signal::TERM, Signal::KILL] {
        if is_alive(&folder)? {
            let pid = fs::read_to_string(folder.join("pid"))?
                .trim()
                .parse()
                .ok()
                .filter(|&id| id > 1)
                .and_then(Pid::from_raw);
            kill_process(pid.ok_or_else(|| "it has only just started".to_owned())?, signal).ok();
        }
        let asked = Instant::now();
        while is_alive(&folder)? && asked.elapsed() < PATIENCE {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    Ok(tokio::fs::remove_dir_all(folder).await?)
}

fn is_alive(folder: &Path) -> io::Result<bool> {
    match File::open(folder.join("pid")).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error),
    }
}
