//! The members that stood at one boundary, and which of them copies which.

use std::collections::BTreeMap;
use std::fmt::Display;

use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::ids::{CheckpointId, TrialNo};
use crate::schedule::Action;
use crate::schedule::notes::Note;
use crate::schedule::ranking::Standing;
use crate::schedule::yardstick::WORST;
use crate::value::Value;

/// A member as it was at a boundary. The checkpoint and the config come from one result, so they match.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub boundary: u64,
    pub trial: TrialNo,
    pub time: f64,
    pub score: f64,
    pub checkpoint: Option<CheckpointId>,
    pub config: Value,
}

impl Note for Entry {
    const KIND: &str = "pbt/entry";

    fn name(&self) -> impl Display {
        format!("{}/{}", self.boundary, self.trial)
    }
}

impl Entry {
    /// Stores the entry, and keeps its checkpoint for as long.
    pub fn keep(&self, out: &mut Vec<Action>) {
        self.store(out);
        out.extend(self.checkpoint.map(Action::Pin));
    }

    fn standing(&self) -> Standing {
        Standing { score: self.score, trial: self.trial }
    }
}

/// What becomes of a member that goes on from a boundary.
pub enum Fate {
    /// No other member stood there.
    Alone,
    /// It is not among the worst.
    Stays,
    /// No member there has a score worth copying.
    NoScore,
    /// It is among the worst, but the best brought no checkpoint.
    NoCheckpoint,
    Clone {
        donor: Entry,
        checkpoint: CheckpointId,
    },
}

/// Members that have gone on or ended stay here, to be compared with those that come late.
#[derive(Default)]
pub struct Boundary {
    entries: BTreeMap<TrialNo, Entry>,
    /// Sorted. Lists and not trees, since a donor is drawn by its place.
    field: Vec<Standing>,
    /// The part of the field that could be copied.
    donors: Vec<(Standing, CheckpointId)>,
}

impl Boundary {
    pub fn insert(&mut self, entry: Entry) {
        let standing = entry.standing();
        self.field.insert(self.field.partition_point(|other| *other < standing), standing);
        if let Some(checkpoint) = entry.checkpoint.filter(|_| entry.score > WORST) {
            self.donors
                .insert(self.donors.partition_point(|(other, _)| *other < standing), (standing, checkpoint));
        }
        self.entries.insert(entry.trial, entry);
    }

    /// The best and the worst are each a `fraction` of the field, and never overlap. A member without a
    /// usable score is always among the worst.
    pub fn fate(&self, trial: TrialNo, fraction: f64, rng: &mut impl rand::Rng) -> Fate {
        let count = self.field.len();
        let Some(own) = self.entries.get(&trial).filter(|_| count > 1) else { return Fate::Alone };
        if self.field[0].score == WORST {
            return Fate::NoScore;
        }
        let quantile = ((count as f64 * fraction).ceil() as usize).min(count / 2);
        if quantile == 0 || (own.score > WORST && own.standing() < self.field[count - quantile]) {
            return Fate::Stays;
        }
        let eligible = self.donors.partition_point(|(donor, _)| *donor <= self.field[quantile - 1]);
        if eligible == 0 {
            return Fate::NoCheckpoint;
        }
        let (donor, checkpoint) = self.donors[rng.random_range(0..eligible)];
        Fate::Clone { donor: self.entries[&donor.trial].clone(), checkpoint }
    }

    /// Undoes [`Entry::keep`] for all who stood here.
    pub fn discard(self, out: &mut Vec<Action>) {
        for entry in self.entries.values() {
            entry.erase(out);
            out.extend(entry.checkpoint.map(Action::Unpin));
        }
    }
}
