//! Searchers that learn nothing: the first points, then random or Sobol draws, each sample over the whole grid.

use super::layout::{Kind, Layout};
use super::walk::Source;
use super::{Observation, Proposal, Searcher, Suggestion, given, noise};
use crate::ids::TrialNo;
use crate::reason::Invalid;
use crate::value::Value;

/// Where each sample's grid has its own size, so many are counted and the rest taken to be like the largest.
const COUNTED_SAMPLES: u64 = 100_000;

#[derive(Clone, Copy)]
pub(super) enum Sequence {
    Random { constant_grid: bool },
    Sobol,
}

pub(super) struct Sweep {
    pub layout: Layout,
    /// The first samples, partly given.
    pub first: Vec<Value>,
    sequence: Sequence,
    seed: u64,
    /// A sample and its first trial, so that finding the next trial does not count from the start.
    cursor: (u64, u64),
}

impl Sweep {
    pub fn new(layout: Layout, points: &[Value], sequence: Sequence, seed: u64) -> Result<Self, Invalid> {
        let first = points.iter().map(|point| match point {
            Value::Map(_) => given::nested(&layout.root, point, ""),
            _ => Err(Invalid(format!(
                "a point to evaluate is not a dict: {}\n\nhint: give a list of dicts, each a full or partial config",
                crate::space::shortened(&point.to_string())
            ))),
        });
        Ok(Self { first: first.collect::<Result<_, _>>()?, layout, sequence, seed, cursor: (0, 0) })
    }

    pub fn has_grid(&self) -> bool {
        self.layout.grid_key().is_some()
    }

    /// How many trials `samples` samples make. Every first point runs, even if there are more of them.
    pub fn total(&self, samples: u64) -> u64 {
        let given = self.first.len() as u64;
        let fixed = self.layout.fixed_points();
        let counted = if fixed.is_some() { given } else { samples.min(COUNTED_SAMPLES).max(given) };
        let (total, largest) = (0..counted)
            .map(|sample| self.trials_in(sample))
            .fold((0u64, 1), |(total, largest), trials| (total.saturating_add(trials), trials.max(largest)));
        total.saturating_add(samples.saturating_sub(counted).saturating_mul(fixed.unwrap_or(largest)))
    }

    pub fn propose(&mut self, trial: TrialNo) -> Proposal {
        let (sample, grid_point) = self.find(trial.0);
        let draws = |dim| self.bits(sample, grid_point, dim);
        self.layout.propose(self.given(sample), Source::Draws(&draws), grid_point)
    }

    fn given(&self, sample: u64) -> Option<&Value> {
        self.first.get(usize::try_from(sample).ok()?)
    }

    fn trials_in(&self, sample: u64) -> u64 {
        self.layout.root.points(self.given(sample), Source::Draws(&|dim| self.bits(sample, 0, dim)))
    }

    /// The sample that `trial` belongs to, and its place in that sample's grid.
    fn find(&mut self, trial: u64) -> (u64, u64) {
        if trial < self.cursor.1 {
            self.cursor = (0, 0);
        }
        loop {
            let (sample, offset) = (self.cursor.0, trial - self.cursor.1);
            if let (None, Some(points)) = (self.given(sample), self.layout.fixed_points()) {
                return (sample + offset / points, offset % points);
            }
            let trials = self.trials_in(sample);
            if offset < trials {
                return (sample, offset);
            }
            self.cursor = (sample + 1, self.cursor.1 + trials);
        }
    }

    fn bits(&self, sample: u64, grid_point: u64, dim: usize) -> u64 {
        // A choice with a grid inside decides what the sample's grid is, so it is drawn once for all of it.
        let shared = matches!(self.layout.dims[dim].kind, Kind::Choice { holds_grid: true, .. })
            || matches!(self.sequence, Sequence::Random { constant_grid: true });
        let seed = noise::random(self.seed, &[if shared { 0 } else { grid_point }]);
        match (self.sequence, sample.checked_sub(self.first.len() as u64)) {
            (Sequence::Sobol, Some(index)) => noise::sobol(seed, index, dim as u32),
            _ => noise::random(seed, &[sample, dim as u64]),
        }
    }
}

impl Searcher for Sweep {
    fn suggest(&mut self, trial: TrialNo) -> Suggestion {
        Suggestion::Run(self.propose(trial))
    }

    fn observe(&mut self, _: Observation) {}
}
