//! What a model-based searcher has seen, kept so that the order in which it was told leaves no trace.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Point;
use super::cube::Row;
use crate::ids::TrialNo;

/// Models see the newest entries and the best for each objective, so a suggestion's cost has a ceiling.
const NEWEST: usize = 1024;
const BEST: usize = 128;

/// Results of earlier experiments count as older than every trial.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Id {
    Prior(usize),
    Trial(TrialNo),
}

#[derive(Default)]
struct Entry {
    point: Option<Point>,
    /// `None` if the point lies outside the space.
    row: Option<Row>,
    scores: Option<Vec<f64>>,
}

/// An ended trial. Its scores are all finite, or else all negative infinity.
#[derive(Clone, Copy)]
pub(super) struct Outcome<'a> {
    pub row: &'a [f64],
    pub scores: &'a [f64],
}

impl Outcome<'_> {
    pub fn failed(&self) -> bool {
        !self.scores[0].is_finite()
    }
}

/// Both lists have the newest first.
#[derive(Default)]
pub(super) struct Evidence<'a> {
    pub ended: Vec<Outcome<'a>>,
    pub running: Vec<&'a [f64]>,
}

pub(super) struct History {
    entries: BTreeMap<Id, Entry>,
    /// For each objective, the ended entries from worst to best.
    rankings: Vec<BTreeSet<(i64, Id)>>,
    /// How many entries each point has.
    tried: HashMap<Vec<(u32, u64)>, u64>,
}

fn key(point: &Point) -> Vec<(u32, u64)> {
    point.0.iter().map(|(dim, coordinate)| (*dim, (coordinate + 0.0).to_bits())).collect()
}

/// An integer that sorts as `score` does.
fn sortable(score: f64) -> i64 {
    let magnitude = score.abs().to_bits() as i64;
    if score < 0.0 { -magnitude } else { magnitude }
}

impl History {
    pub fn new(objectives: usize) -> Self {
        Self { entries: BTreeMap::new(), rankings: vec![BTreeSet::new(); objectives], tried: HashMap::new() }
    }

    /// Starting again forgets how the entry ended before.
    pub fn start(&mut self, id: Id, point: Point, row: Option<Row>) {
        *self.tried.entry(key(&point)).or_default() += 1;
        let entry = self.entries.entry(id).or_default();
        entry.row = row;
        let Some(before) = entry.point.replace(point).as_ref().map(key) else { return };
        self.set_scores(id, None);
        if let Some(count) = self.tried.remove(&before).filter(|count| *count > 1) {
            self.tried.insert(before, count - 1);
        }
    }

    /// Without a finite score for every objective, the entry ranks worst in all of them.
    pub fn end(&mut self, id: Id, scores: Option<Vec<f64>>) {
        let objectives = self.rankings.len();
        let sound = scores
            .filter(|scores| scores.len() == objectives && scores.iter().all(|score| score.is_finite()));
        self.set_scores(id, Some(sound.unwrap_or_else(|| vec![f64::NEG_INFINITY; objectives])));
    }

    fn set_scores(&mut self, id: Id, scores: Option<Vec<f64>>) {
        let entry = self.entries.entry(id).or_default();
        for (ranking, score) in self.rankings.iter_mut().zip(entry.scores.iter().flatten()) {
            ranking.remove(&(sortable(*score), id));
        }
        entry.scores = scores;
        for (ranking, score) in self.rankings.iter_mut().zip(entry.scores.iter().flatten()) {
            ranking.insert((sortable(*score), id));
        }
    }

    pub fn point(&self, id: Id) -> Option<&Point> {
        self.entries.get(&id)?.point.as_ref()
    }

    pub fn has_tried(&self, point: &Point) -> bool {
        self.tried.contains_key(&key(point))
    }

    pub fn ended(&self) -> usize {
        self.rankings[0].len()
    }

    pub fn evidence(&self) -> Evidence<'_> {
        let mut chosen: Vec<_> = self.entries.iter().rev().take(NEWEST).collect();
        if let Some(&(oldest, _)) = chosen.last() {
            let best = self.rankings.iter().flat_map(|ranking| ranking.iter().rev().take(BEST));
            let older: BTreeSet<Id> = best.map(|(_, id)| *id).filter(|id| id < oldest).collect();
            chosen.extend(older.iter().rev().filter_map(|id| self.entries.get_key_value(id)));
        }
        let mut evidence = Evidence::default();
        for (_, entry) in chosen {
            match (&entry.row, &entry.scores) {
                (Some(row), Some(scores)) => evidence.ended.push(Outcome { row, scores }),
                (Some(row), None) => evidence.running.push(row),
                (None, _) => {}
            }
        }
        evidence
    }
}
