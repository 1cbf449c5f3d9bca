//! Starts, lists and stops machines on the engines that users already run. Providers keep no state and decide
//! nothing: they turn a call into a command, and its output into a list.

pub mod command;
pub mod kubernetes;
pub mod local;
mod run;
mod site;
pub mod slurm;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use tunefork_core::autoscale::{Listed, Pace};
use tunefork_core::resources::Bytes;

use self::run::Failure;
pub use self::site::Site;
use crate::config::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Local,
    Command,
    Slurm,
    Kubernetes,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Local, Self::Command, Self::Slurm, Self::Kubernetes];

    pub fn pace(self, config: &Config) -> Pace {
        let (poll_s, lag) = match self {
            Self::Local => (1, Duration::from_secs(2)),
            Self::Kubernetes => (5, config.command_timeout.0),
            Self::Command | Self::Slurm => (20, config.command_timeout.0),
        };
        Pace { poll: config.poll_interval.map_or(Duration::from_secs(poll_s), |poll| poll.0), lag }
    }

    /// What trials may use of a machine's memory. A job or a pod is killed at its limit, so the worker needs
    /// some for itself, and some to notice a growing trial in time.
    pub fn budget(self, memory: Bytes) -> Bytes {
        match self {
            Self::Local | Self::Command => memory,
            Self::Slurm | Self::Kubernetes => Bytes(memory.0 - (memory.0 / 10).min(Bytes::mib(4096).0)),
        }
    }

    pub async fn start(self, site: &Site, name: &str, machine_type: &str) -> Result<(), Failure> {
        let order = site.order(name, machine_type)?;
        match self {
            Self::Local => local::start(site, &order),
            Self::Command => command::start(site, &order).await,
            Self::Slurm => slurm::start(site, &order).await,
            Self::Kubernetes => kubernetes::start(site, &order).await,
        }
    }

    /// May hold other people's machines too.
    pub async fn list(self, site: &Site) -> Result<Vec<Listed>, Failure> {
        match self {
            Self::Local => local::list(site),
            Self::Command => command::list(site).await,
            Self::Slurm => slurm::list(site).await,
            Self::Kubernetes => kubernetes::list(site).await,
        }
    }

    pub async fn stop(self, site: &Site, name: &str) -> Result<(), Failure> {
        match self {
            Self::Local => local::stop(site, name).await,
            Self::Command => command::stop(site, name).await,
            Self::Slurm => slurm::stop(site, name).await,
            Self::Kubernetes => kubernetes::stop(site, name).await,
        }
    }
}

/// Stored with each machine, so these never change.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Local => "local",
            Self::Command => "command",
            Self::Slurm => "slurm",
            Self::Kubernetes => "kubernetes",
        })
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let kind = Self::ALL.into_iter().find(|kind| text.trim().eq_ignore_ascii_case(&kind.to_string()));
        kind.ok_or_else(|| {
            format!(
                "`{text}` is no provider: choose from {}",
                Self::ALL.map(|kind| kind.to_string()).join(", ")
            )
        })
    }
}
