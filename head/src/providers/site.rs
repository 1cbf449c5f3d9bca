//! Owns what all providers share: the head's particulars, the worker's command line, and the machines' logs.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};

use tunefork_core::autoscale::{MachineType, Names};

use super::run::{Call, Failure, last_words};
use crate::autoscaler::Head;
use crate::config::values::Words;
use crate::config::{Config, Machine};

/// Logs are kept of this many of the latest machines.
const LOGS_KEPT: u64 = 1000;

pub struct Site {
    pub(super) config: Config,
    pub(super) names: Names,
    pub(super) token_file: PathBuf,
    /// Inside the head's state folder.
    pub(super) folder: PathBuf,
    address: String,
    /// The worker that was installed with this head.
    own_worker: Words,
}

/// One machine to start.
pub(super) struct Order<'a> {
    pub name: &'a str,
    pub machine_type: MachineType,
    pub table: &'a Machine,
}

impl Site {
    pub fn new(config: Config, head: Head, names: Names) -> io::Result<Self> {
        let folder = path::absolute(head.state.join("machines"))?;
        fs::create_dir_all(&folder)?;
        Ok(Self {
            address: config.address.as_ref().map_or(head.address, |address| address.0.to_string()),
            token_file: path::absolute(head.token_file)?,
            own_worker: Words::program(
                &std::env::current_exe()?.with_file_name("tunefork-worker").to_string_lossy(),
            ),
            config,
            names,
            folder,
        })
    }

    pub(super) fn order<'a>(&'a self, name: &'a str, machine_type: &str) -> Result<Order<'a>, Failure> {
        let found = self.config.machines.iter().find(|(key, _)| key.to_string() == machine_type);
        let (key, table) = found.ok_or_else(|| format!("there is no machine type `{machine_type}`"))?;
        Ok(Order { name, machine_type: table.get_ref().machine_type(key), table: table.get_ref() })
    }

    pub(super) fn call(&self, words: impl IntoIterator<Item = impl Into<String>>) -> Call {
        Call::new(
            words.into_iter().map(Into::into).collect(),
            &self.config.folder,
            self.config.command_timeout.0,
        )
    }

    /// All but `--state`. GPUs are left for the worker to find, since only their machine knows their ids.
    pub(super) fn worker(
        &self,
        order: &Order,
        program: Option<&Words>,
        token_file: Option<&Path>,
    ) -> Vec<String> {
        let MachineType { capacity, wall_time_s, .. } = &order.machine_type;
        let mut words = program.unwrap_or(&self.own_worker).0.clone();
        words.extend([
            format!("--head={}", self.address),
            format!("--token-file={}", token_file.unwrap_or(&self.token_file).display()),
            format!("--name={}", order.name),
            format!("--machine={}", order.name),
            format!("--cpus={}", capacity.cpu),
            format!("--memory={}", capacity.memory.0),
            format!("--end-without-head={}s", self.config.end_without_head.0.as_secs().max(1)),
        ]);
        words.extend(capacity.gpus.is_empty().then(|| "--gpus=none".to_owned()));
        words.extend(capacity.custom.iter().map(|(name, amount)| format!("--resource={name}={amount}")));
        words.extend(wall_time_s.map(|seconds| format!("--wall-time={}s", seconds.ceil())));
        words
    }

    /// Makes room for a new machine's log, and gives its path.
    pub(super) fn new_log(&self, folder: &Path, name: &str) -> io::Result<PathBuf> {
        fs::create_dir_all(folder)?;
        if let Some(old) = self.names.serial(name).and_then(|serial| serial.checked_sub(LOGS_KEPT)) {
            // Another provider may have had that machine.
            fs::remove_file(log_path(folder, &self.names.name(old))).ok();
        }
        Ok(log_path(folder, name))
    }
}

impl Order<'_> {
    /// The type's further arguments for its provider's start command.
    pub fn options(&self) -> &[String] {
        self.table.options.as_ref().map_or(&[], |options| options.get_ref())
    }

    pub fn whole_cpus(&self) -> u64 {
        f64::from(self.machine_type.capacity.cpu).ceil() as u64
    }

    /// Of the whole machine.
    pub fn memory_mib(&self) -> u64 {
        self.table.memory.0.0.div_ceil(1 << 20)
    }
}

fn log_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.log"))
}

/// `state`, followed by the end of the machine's log if there is one.
pub(super) fn with_last_words(state: &str, folder: &Path, name: &str) -> String {
    match File::open(log_path(folder, name)).and_then(|log| last_words(&log)) {
        Ok(words) if !words.is_empty() => format!("{state}; its log ends: {words}"),
        _ => state.to_owned(),
    }
}
