//! What the model-based searchers share: first points, earlier results, the start-up, and never repeating.

use std::collections::HashSet;

use super::cube::{Cube, Row};
use super::history::{Evidence, History, Id};
use super::noise::{self, Dice};
use super::sweep::Sweep;
use super::walk::Source;
use super::{Observation, Point, Prior, Searcher, Suggestion};
use crate::ids::TrialNo;
use crate::space::Space;
use crate::spec::Objective;

/// Random draws to try for an untried config, before going through the space in order.
const DRAWS: usize = 32;

/// Chooses a row that `is_new` accepts, if it finds one. The evidence holds at least two different results.
pub(super) type Model = fn(&Cube, &Evidence<'_>, &mut Dice, is_new: &dyn Fn(&[f64]) -> bool) -> Option<Row>;

pub(super) struct Learner {
    model: Model,
    /// So many results are in before the model is used.
    startup: usize,
    sweep: Sweep,
    cube: Cube,
    history: History,
    seed: u64,
}

impl Learner {
    pub fn new(
        model: Model,
        startup: usize,
        sweep: Sweep,
        objectives: &[Objective],
        prior: &[Prior],
        seed: u64,
    ) -> Self {
        let cube = Cube::new(&sweep.layout);
        let mut history = History::new(objectives.len());
        for (index, result) in prior.iter().enumerate() {
            let Ok(point) = sweep.layout.locate(&result.config) else { continue };
            let row = cube.row(&point);
            history.start(Id::Prior(index), point, row);
            history.end(
                Id::Prior(index),
                Some(objectives.iter().map(|goal| goal.score(&result.metrics)).collect()),
            );
        }
        Self { model, startup, sweep, cube, history, seed }
    }

    fn choose(&mut self, trial: TrialNo) -> Point {
        let dice = &mut Dice::new(noise::random(!self.seed, &[trial.0]));
        let evidence = self.history.evidence();
        let informative = evidence.ended.iter().any(|outcome| outcome.scores != evidence.ended[0].scores);
        if informative && self.history.ended() >= self.startup {
            let is_new = |row: &[f64]| !self.history.has_tried(&self.cube.point(row));
            if let Some(row) = (self.model)(&self.cube, &evidence, dice, &is_new) {
                return self.cube.point(&row);
            }
        }
        let drawn = self.sweep.propose(trial).point;
        let is_new = |point: &Point| !self.history.has_tried(point);
        if is_new(&drawn) {
            return drawn;
        }
        let random = (0..DRAWS).map(|_| self.cube.point(&self.cube.random(dice))).find(is_new);
        random.or_else(|| self.cube.all(dice).find(is_new)).unwrap_or(drawn)
    }
}

impl Searcher for Learner {
    fn suggest(&mut self, trial: TrialNo) -> Suggestion {
        if trial.0 < self.sweep.first.len() as u64 {
            return self.sweep.suggest(trial);
        }
        let point = self.history.point(Id::Trial(trial)).cloned().unwrap_or_else(|| self.choose(trial));
        Suggestion::Run(self.sweep.layout.propose(None, Source::Point(&point), 0))
    }

    fn observe(&mut self, observation: Observation) {
        match observation {
            Observation::Started { trial, point } => {
                let row = self.cube.row(&point);
                self.history.start(Id::Trial(trial), point, row);
            }
            Observation::Ended { trial, scores } => self.history.end(Id::Trial(trial), scores),
        }
    }
}

/// `space` with each option listed once, so that different points are different configs.
pub(super) fn without_duplicates(space: &Space) -> Space {
    match space {
        Space::Choice(options) => {
            let mut seen = HashSet::new();
            let distinct = options.iter().filter(|option| seen.insert(format!("{option:?}")));
            Space::Choice(distinct.map(without_duplicates).collect())
        }
        Space::Map(parts) => {
            Space::Map(parts.iter().map(|(key, part)| (key.clone(), without_duplicates(part))).collect())
        }
        Space::List(parts) => Space::List(parts.iter().map(without_duplicates).collect()),
        Space::Tuple(parts) => Space::Tuple(parts.iter().map(without_duplicates).collect()),
        _ => space.clone(),
    }
}
