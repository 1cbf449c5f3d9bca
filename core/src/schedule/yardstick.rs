//! Reads a result's time and score, and words them for the reasons that users see.

use crate::attempt::Threshold;
use crate::spec::{Mode, Objective};
use crate::value::Value;

/// The score of a metric that is NaN, `None` or infinitely bad.
pub const WORST: f64 = f64::NEG_INFINITY;

#[derive(Clone, Debug)]
pub struct Yardstick {
    pub time_attr: String,
    pub objective: Objective,
}

impl Yardstick {
    pub fn new(time_attr: &str, objective: &Objective) -> Self {
        Self { time_attr: time_attr.to_owned(), objective: objective.clone() }
    }

    pub fn time(&self, metrics: &Value) -> Option<f64> {
        metrics.number(&self.time_attr).filter(|time| time.is_finite())
    }

    /// Higher is better. `None` if the result has no such key, which is no verdict on the trial.
    pub fn score(&self, metrics: &Value) -> Option<f64> {
        // Adding zero turns -0.0 into 0.0, so that the two tie.
        metrics.get(&self.objective.metric).map(|_| self.objective.score(metrics) + 0.0)
    }

    /// The gate that fires at this time. None fires at infinity.
    pub fn gate(&self, at_least: f64) -> Option<Threshold> {
        at_least.is_finite().then(|| Threshold { key: self.time_attr.clone(), at_least })
    }

    /// "`training_iteration` 4".
    pub fn when(&self, time: f64) -> String {
        format!("`{}` {}", self.time_attr, figure(time))
    }

    /// A score as the user reported it.
    pub fn reading(&self, score: f64) -> String {
        figure(if self.objective.mode == Mode::Max { score } else { -score })
    }

    /// "`loss` of 0.25".
    pub fn what(&self, score: f64) -> String {
        format!("`{}` of {}", self.objective.metric, self.reading(score))
    }

    /// Why `scheduler` stopped a trial with the [`WORST`] score.
    pub fn hopeless(&self, scheduler: &str, time: f64, metrics: &Value) -> String {
        let metric = &self.objective.metric;
        let reported = metrics.get(metric).map(Value::to_string).unwrap_or_default();
        format!(
            "{scheduler} stopped it at {}: its `{metric}` was {reported:.40}, which ranks worst",
            self.when(time)
        )
    }
}

/// Whole numbers in full, and others to six significant digits.
pub fn figure(number: f64) -> String {
    if number.fract() == 0.0 && number.abs() < 1e15 {
        return (number as i64).to_string();
    }
    format!("{:?}", format!("{number:.5e}").parse().unwrap_or(number))
}
