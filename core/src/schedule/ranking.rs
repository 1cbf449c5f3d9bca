//! Order statistics in logarithmic time: who leads a growing field, and where its quantiles lie.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use crate::ids::TrialNo;

/// A trial's score, ordered best first. Of two equal scores, the older trial's comes first.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub score: f64,
    pub trial: TrialNo,
}

impl Ord for Standing {
    fn cmp(&self, other: &Self) -> Ordering {
        other.score.total_cmp(&self.score).then(self.trial.cmp(&other.trial))
    }
}

impl PartialOrd for Standing {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Standing {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Standing {}

/// A sorted set that is split in two. A query moves the split to the place that it asks about, so it costs
/// log n as long as successive queries ask about nearby places.
#[derive(Debug)]
pub struct Ranking<T> {
    front: BTreeSet<T>,
    back: BTreeSet<T>,
}

impl<T> Default for Ranking<T> {
    fn default() -> Self {
        Self { front: BTreeSet::new(), back: BTreeSet::new() }
    }
}

impl<T: Ord + Copy> Ranking<T> {
    pub fn len(&self) -> usize {
        self.front.len() + self.back.len()
    }

    pub fn insert(&mut self, item: T) {
        if self.front.last().is_some_and(|last| item <= *last) {
            self.front.insert(item);
        } else {
            self.back.insert(item);
        }
    }

    pub fn remove(&mut self, item: &T) {
        self.front.remove(item);
        self.back.remove(item);
    }

    pub fn last(&self) -> Option<T> {
        self.back.last().or(self.front.last()).copied()
    }

    /// The item in this place, counted from 1.
    pub fn in_place(&mut self, place: usize) -> Option<T> {
        if place > self.len() {
            return None;
        }
        while self.front.len() > place {
            self.back.extend(self.front.pop_last());
        }
        while self.front.len() < place {
            self.front.extend(self.back.pop_first());
        }
        self.front.last().copied()
    }

    /// Whether the item is among the first `places`.
    pub fn leads(&mut self, item: T, places: usize) -> bool {
        self.in_place(places.min(self.len())).is_some_and(|last| item <= last)
    }
}

impl Ranking<Standing> {
    /// The score that a `share` of the field lies above, interpolated linearly between neighbours.
    pub fn cutoff(&mut self, share: f64) -> Option<f64> {
        let position = self.len().checked_sub(1)? as f64 * share;
        let above = self.in_place(position as usize + 1)?.score;
        let weight = position.fract();
        Some(match self.back.first() {
            Some(below) if weight > 0.0 && above.is_finite() => {
                (above * (1.0 - weight) + below.score * weight).clamp(below.score, above)
            }
            _ => above,
        })
    }
}
