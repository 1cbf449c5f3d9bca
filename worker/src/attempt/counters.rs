//! Owns the counters that the worker adds to a command's results. A Python trial adds its own, by the same rules.

use tunefork_core::attempt::ITERATION;
use tunefork_core::value::{Map, Value};

const TOTAL_S: &str = "time_total_s";
const THIS_ITERATION_S: &str = "time_this_iter_s";
const SUMS: [(&str, &str); 2] =
    [("timesteps_this_iter", "timesteps_total"), ("episodes_this_iter", "episodes_total")];

/// The part of a checkpoint's result from which counting goes on.
pub fn carried_over(result: &Value) -> Value {
    let number = |key| {
        Some((key, result.get(key).filter(|value| matches!(value, Value::Int(_) | Value::Float(_)))?.clone()))
    };
    [ITERATION, TOTAL_S, SUMS[0].1, SUMS[1].1].into_iter().filter_map(number).collect()
}

#[derive(Default)]
pub struct Counters {
    iterations_before: i64,
    seconds_before: f64,
    iterations: i64,
    seconds: f64,
    sums: [Option<f64>; 2],
}

impl Counters {
    pub fn after(result: &Value) -> Self {
        Self {
            iterations_before: result.number(ITERATION).unwrap_or(0.0) as i64,
            seconds_before: result.number(TOTAL_S).unwrap_or(0.0),
            sums: SUMS.map(|(_, total)| result.number(total)),
            ..Self::default()
        }
    }

    pub fn add_to(&mut self, result: &mut Map, measured_s: f64) {
        let number =
            |result: &Map, key| result.get(key).and_then(Value::as_f64).filter(|number| number.is_finite());
        let seconds = number(result, THIS_ITERATION_S).unwrap_or(measured_s);
        self.iterations += 1;
        self.seconds += seconds;
        result.insert(THIS_ITERATION_S.into(), seconds.into());
        result
            .entry(ITERATION.into())
            .or_insert(self.iterations_before.saturating_add(self.iterations).into());
        result.insert(TOTAL_S.into(), (self.seconds_before + self.seconds).into());
        result.insert("time_since_restore".into(), self.seconds.into());
        result.insert("iterations_since_restore".into(), self.iterations.into());
        for ((part, total), sum) in SUMS.into_iter().zip(&mut self.sums) {
            *sum = number(result, part).map(|part| part + sum.unwrap_or(0.0)).or(*sum);
            if let Some(sum) = *sum {
                result.entry(total.into()).or_insert(if sum.fract() == 0.0 {
                    Value::Int(sum as i64)
                } else {
                    sum.into()
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_goes_on_from_a_checkpoints_result() {
        let saved = Value::from_iter([(ITERATION, 4), (TOTAL_S, 10), ("timesteps_total", 400), ("loss", 1)]);
        let mut counters = Counters::after(&carried_over(&saved));
        let mut result = Map::from_iter([("timesteps_this_iter".into(), 100.into())]);
        counters.add_to(&mut result, 2.0);
        let keys = [ITERATION, TOTAL_S, "iterations_since_restore", "time_since_restore", "timesteps_total"];
        assert_eq!(keys.map(|key| result[key].as_f64().unwrap()), [5.0, 12.0, 1.0, 2.0, 500.0]);
    }

    #[test]
    fn a_reported_iteration_or_duration_wins() {
        let mut result = Map::from_iter([(ITERATION.into(), 70.into()), (THIS_ITERATION_S.into(), 5.into())]);
        Counters::default().add_to(&mut result, 2.0);
        assert_eq!([ITERATION, TOTAL_S].map(|key| result[key].as_f64().unwrap()), [70.0, 5.0]);
    }
}
