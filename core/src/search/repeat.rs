//! Runs each config of another searcher several times, and tells it the mean.

use std::collections::{BTreeMap, HashMap};

use super::{Observation, Repeat, Searcher, Suggestion};
use crate::ids::TrialNo;
use crate::reason::Invalid;
use crate::value::Value;

const INDEX_KEY: &str = "__trial_index__";

/// Trial `n` is run `n % times` of the inner searcher's trial `n / times`. That searcher must answer for a
/// trial that has started with the config that it started with.
pub(super) struct Repeater {
    inner: Box<dyn Searcher>,
    repeat: Repeat,
    /// For each config, the scores of its runs that have ended.
    ended: HashMap<TrialNo, BTreeMap<TrialNo, Vec<f64>>>,
}

impl Repeater {
    pub fn new(inner: Box<dyn Searcher>, repeat: Repeat) -> Result<Self, Invalid> {
        if repeat.times == 0 {
            return Err(Invalid(
                "each config is to be repeated 0 times\n\nhint: repeat at least once".to_owned(),
            ));
        }
        Ok(Self { inner, repeat, ended: HashMap::new() })
    }

    fn config_of(&self, trial: TrialNo) -> TrialNo {
        TrialNo(trial.0 / self.repeat.times)
    }
}

/// Each objective's mean over the runs that have a finite score for it.
fn means(runs: &BTreeMap<TrialNo, Vec<f64>>) -> Option<Vec<f64>> {
    let objectives = runs.values().map(Vec::len).max().filter(|count| *count > 0)?;
    let mean = |objective| {
        let scores: Vec<f64> = runs
            .values()
            .filter_map(|run| run.get(objective).copied())
            .filter(|score: &f64| score.is_finite())
            .collect();
        scores
            .iter()
            .map(|score| score / scores.len() as f64)
            .reduce(|a, b| a + b)
            .unwrap_or(f64::NEG_INFINITY)
    };
    Some((0..objectives).map(mean).collect())
}

impl Searcher for Repeater {
    fn suggest(&mut self, trial: TrialNo) -> Suggestion {
        let mut suggestion = self.inner.suggest(self.config_of(trial));
        if self.repeat.set_index
            && let Suggestion::Run(proposal) = &mut suggestion
            && let Value::Map(config) = &mut proposal.config
        {
            config.insert(INDEX_KEY.to_owned(), Value::Int((trial.0 % self.repeat.times) as i64));
        }
        suggestion
    }

    fn observe(&mut self, observation: Observation) {
        match observation {
            Observation::Started { trial, point } => {
                let config = self.config_of(trial);
                self.ended.entry(config).or_default().remove(&trial);
                self.inner.observe(Observation::Started { trial: config, point });
            }
            Observation::Ended { trial, scores } => {
                let config = self.config_of(trial);
                let runs = self.ended.entry(config).or_default();
                runs.insert(trial, scores.unwrap_or_default());
                if runs.len() as u64 == self.repeat.times {
                    self.inner.observe(Observation::Ended { trial: config, scores: means(runs) });
                }
            }
        }
    }
}
