//! Owns what is known of one machine, stored and not, and the names that machines go by.

use serde::{Deserialize, Serialize};

use super::backoff::Backoff;
use super::{Life, Listed};
use crate::time::Time;

/// Hands out machine names. Each carries the head's id and is never used twice, so a head knows its own in
/// any provider's list. They are valid as host, pod and job names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Names {
    head: u32,
    issued: u64,
}

impl Names {
    pub fn new(head: u32) -> Self {
        Self { head, issued: 0 }
    }

    /// What all of this head's names begin with, up to the last dash.
    pub fn prefix(&self) -> String {
        format!("tunefork-{:08x}", self.head)
    }

    pub fn name(&self, serial: u64) -> String {
        format!("{}-{serial}", self.prefix())
    }

    /// `None` unless `name` is one of this head's.
    pub fn serial(&self, name: &str) -> Option<u64> {
        let serial: u32 = name.rsplit_once('-')?.1.parse().ok()?;
        (self.name(serial.into()) == name).then_some(serial.into())
    }

    pub(super) fn issue(&mut self) -> String {
        self.issued += 1;
        self.name(self.issued)
    }

    /// A state folder that was restored from a backup has issued more than it remembers.
    pub(super) fn skip_past(&mut self, serial: u64) {
        self.issued = self.issued.max(serial);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    /// Asked for, or about to be. It may or may not exist.
    Requested,
    /// It exists, and its worker has not joined.
    Starting,
    Running,
    /// We have asked that its worker get no more trials.
    Draining,
    /// Kept until the provider no longer has it.
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// `None` for a stray: one that turned up after we had given up on it.
    pub machine_type: Option<String>,
    pub provider: String,
    pub phase: Phase,
}

/// What the provider's list says of a machine.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Sighting {
    /// No list has told since we last started or stopped it.
    Unknown,
    Absent,
    Listed(Listed),
}

/// Clocks start anew when the head does, so a restart never makes anything time out early.
#[derive(Clone, Debug)]
pub(super) struct Machine {
    pub record: Record,
    /// When it entered its phase.
    pub since: Time,
    /// A start or a stop awaits its answer.
    pub calling: bool,
    /// The first of its provider's lists that was asked for after that answer.
    pub first_list: u64,
    pub sighting: Sighting,
    /// Until then, its absence from the list means nothing.
    pub may_lag_until: Time,
    /// When it was last queued or had its worker.
    pub accounted_for: Time,
    /// When it last had a trial, or was counted on for one.
    pub useful_at: Time,
    /// `None` if that was before the head started.
    pub joined_at: Option<Time>,
    pub has_had_trials: bool,
    /// When to stop it again, should it still be there; `None` until a stop was answered.
    pub stop_again: Option<Time>,
    pub stop_error: Option<String>,
    pub stops: Backoff,
}

impl Machine {
    pub fn new(record: Record, now: Time) -> Self {
        Self {
            record,
            since: now,
            calling: false,
            first_list: 0,
            sighting: Sighting::Unknown,
            may_lag_until: now,
            accounted_for: now,
            useful_at: now,
            joined_at: None,
            has_had_trials: false,
            stop_again: None,
            stop_error: None,
            stops: Backoff::default(),
        }
    }

    pub fn enter(&mut self, phase: Phase, now: Time) {
        self.record.phase = phase;
        self.since = now;
    }

    pub fn is(&self, machine_type: &str) -> bool {
        self.record.machine_type.as_deref() == Some(machine_type)
    }

    pub fn is_on_its_way(&self) -> bool {
        matches!(self.record.phase, Phase::Requested | Phase::Starting)
    }

    pub fn life(&self) -> Option<Life> {
        match &self.sighting {
            Sighting::Listed(listed) => Some(listed.life),
            Sighting::Unknown | Sighting::Absent => None,
        }
    }

    /// The provider's words for its state, ready to follow a phrase.
    pub fn aside(&self) -> String {
        match &self.sighting {
            Sighting::Listed(listed) if !listed.state.is_empty() => format!(" ({})", listed.state),
            _ => String::new(),
        }
    }

    /// Whether the provider says that it no longer runs.
    pub fn has_ended(&self) -> bool {
        matches!(self.life(), Some(Life::Dead | Life::Gone | Life::Preempted))
            || self.sighting == Sighting::Absent
    }
}
