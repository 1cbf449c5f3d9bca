//! PB2 (Parker-Holder et al., 2020): a clone's values maximise an upper confidence bound on the gain in score
//! per unit of time. The model sees a fixed number of recent gains, so a decision has a bounded cost.

use std::collections::VecDeque;
use std::fmt::Display;

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::boundary::Entry;
use super::mutations::{fitted, leaves, number, slot};
use super::process::{Process, Site};
use crate::reason::Invalid;
use crate::schedule::notes::{Note, Notes};
use crate::schedule::{Action, Explore, Mutation};
use crate::space::Range;
use crate::value::Value;

const MAX_GAINS: usize = 48;
const MAX_PICKS: usize = 8;
/// Points tried at random, and then as many around the best so far.
const CANDIDATES: usize = 48;
/// Standard deviations between the mean and the upper bound.
const BOLDNESS: f64 = 1.0;

pub struct Bandit {
    bounds: Vec<(Vec<String>, Range)>,
    /// Oldest first.
    gains: VecDeque<Gain>,
    picks: Picks,
}

/// What one member gained between two boundaries.
#[derive(Serialize, Deserialize)]
struct Gain {
    number: u64,
    /// Where the stretch ended.
    boundary: u64,
    /// Each value's position between its bounds, from 0 to 1.
    at: Vec<f64>,
    from_score: f64,
    /// Not finite if the member diverged.
    rate: f64,
}

impl Note for Gain {
    const KIND: &str = "pb2/gain";

    fn name(&self) -> impl Display {
        self.number
    }
}

/// The latest picks with their boundaries, so that clones of one boundary do not all try the same.
#[derive(Default, Serialize, Deserialize)]
struct Picks {
    latest: VecDeque<(u64, Vec<f64>)>,
}

impl Note for Picks {
    const KIND: &str = "pb2/picks";

    fn name(&self) -> impl Display {
        "latest"
    }
}

/// Maps numbers like these to mean 0 and variance 1, whatever their size.
fn standardiser(numbers: &[f64]) -> impl Fn(f64) -> f64 + use<> {
    let unit = numbers.iter().fold(f64::MIN_POSITIVE, |unit, number| unit.max(number.abs()));
    let count = numbers.len().max(1) as f64;
    let mean = numbers.iter().map(|number| number / unit).sum::<f64>() / count;
    let variance = numbers.iter().map(|number| (number / unit - mean).powi(2)).sum::<f64>() / count;
    move |number| ((number / unit - mean) / variance.sqrt().max(1e-12)).clamp(-4.0, 4.0)
}

impl Bandit {
    pub fn new(explore: &Explore, notes: &Notes) -> Result<Self, Invalid> {
        let range = |(path, mutation): (_, &Mutation)| match mutation {
            Mutation::Domain(domain) => Some((path, Range::of(domain).ok()?)),
            _ => None,
        };
        let bounds = match explore {
            Explore::Bandit { bounds } => leaves(bounds).into_iter().filter_map(range).collect(),
            Explore::Perturb { .. } => Vec::new(),
        };
        let mut gains = Gain::read(notes)?;
        gains.sort_by_key(|gain| gain.number);
        Ok(Self { bounds, gains: gains.into(), picks: Picks::read(notes)?.pop().unwrap_or_default() })
    }

    /// Where a config lies within the bounds. A value beyond them counts as the nearer one.
    fn position(&self, config: &Value) -> Option<Vec<f64>> {
        let position = |(path, range): &(Vec<String>, Range)| {
            let value = path.iter().try_fold(config, |value, key| value.get(key))?;
            Some(range.position(range.nearest(number(value)?).as_f64()?))
        };
        self.bounds.iter().map(position).collect()
    }

    /// A member that set out at `start`, a time and a score, has reached a boundary.
    pub fn observe(&mut self, start: (f64, f64), entry: &Entry, out: &mut Vec<Action>) {
        let (from_time, from_score) = start;
        if self.bounds.is_empty() || !from_score.is_finite() || entry.time <= from_time {
            return;
        }
        let Some(at) = self.position(&entry.config) else { return };
        let number = self.gains.back().map_or(0, |gain| gain.number.saturating_add(1));
        let rate = (entry.score - from_score) / (entry.time - from_time);
        let gain = Gain { number, boundary: entry.boundary, at, from_score, rate };
        gain.store(out);
        self.gains.push_back(gain);
        if self.gains.len() > MAX_GAINS {
            self.gains.pop_front().inspect(|oldest| oldest.erase(out));
        }
    }

    /// The upper bound on the gain of a clone of `donor`, as a function of its position.
    fn promise(&self, donor: &Entry) -> impl Fn(&[f64]) -> f64 + use<> {
        let rates: Vec<_> = self.gains.iter().map(|gain| gain.rate).filter(|rate| rate.is_finite()).collect();
        let scores: Vec<_> = self.gains.iter().map(|gain| gain.from_score).collect();
        let (rate, score) = (standardiser(&rates), standardiser(&scores));
        // Gains shrink as the score rises, so the score that a stretch began with is a coordinate too.
        let site = move |at: &[f64], from_score: f64, boundary: u64| Site {
            at: at.iter().copied().chain([score(from_score) / 8.0]).collect(),
            time: boundary as f64,
        };
        let observed =
            self.gains.iter().map(|gain| (site(&gain.at, gain.from_score, gain.boundary), rate(gain.rate)));
        let mut process = Process::fit(&observed.collect::<Vec<_>>());
        let (from_score, next) = (donor.score, donor.boundary.saturating_add(1));
        for (_, at) in self.picks.latest.iter().filter(|(boundary, _)| *boundary == donor.boundary) {
            process.add(&site(at, from_score, next), None);
        }
        move |at| process.upper_bound(&site(at, from_score, next), BOLDNESS)
    }

    /// Sets the bounded values in the config of a clone of `donor`.
    pub fn pick(
        &mut self,
        config: &mut Value,
        donor: &Entry,
        rng: &mut impl rand::Rng,
        out: &mut Vec<Action>,
    ) {
        let promise = self.promise(donor);
        let mut best = (f64::NEG_INFINITY, vec![0.5; self.bounds.len()]);
        for round in 0..2 * CANDIDATES {
            let draw = |best: &f64| match round < CANDIDATES {
                true => rng.random(),
                false => (best + rng.random_range(-0.1..0.1f64)).clamp(0.0, 1.0),
            };
            let at: Vec<f64> = best.1.iter().map(draw).collect();
            let promised = promise(&at);
            if promised > best.0 {
                best = (promised, at);
            }
        }
        for ((path, range), position) in self.bounds.iter().zip(&best.1) {
            if let Some(value) = slot(config, path) {
                *value = fitted(range.at(*position), value, range);
            }
        }
        self.picks.latest.push_back((donor.boundary, best.1));
        if self.picks.latest.len() > MAX_PICKS {
            self.picks.latest.pop_front();
        }
        self.picks.store(out);
    }
}
