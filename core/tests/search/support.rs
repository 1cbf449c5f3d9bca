//! Short ways to write spaces, and a stand-in for the head that drives a searcher.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tunefork_core::ids::TrialNo;
use tunefork_core::search::{Algorithm, Observation, Proposal, SearchSpec, Searcher, Suggestion};
use tunefork_core::space::Space;
use tunefork_core::spec::{Mode, Objective};
use tunefork_core::value::Value;

pub const RANDOM: Algorithm = Algorithm::Random { constant_grid: false };
pub const TPE: Algorithm = Algorithm::Tpe { startup: Some(5) };
pub const GP: Algorithm = Algorithm::GaussianProcess { startup: Some(5) };

/// A [`Value`] written as JSON.
macro_rules! value {
    ($($json:tt)+) => {
        serde_json::from_value::<tunefork_core::value::Value>(serde_json::json!($($json)+)).unwrap()
    };
}
pub(crate) use value;

pub fn uniform(low: f64, high: f64) -> Space {
    Space::Float { low, high, log: false, step: None }
}

pub fn int(low: i64, high: i64) -> Space {
    Space::Int { low, high, log: false, step: 1 }
}

pub fn constant(value: impl Into<Value>) -> Space {
    Space::Const(value.into())
}

pub fn choice<V: Into<Value>>(values: impl IntoIterator<Item = V>) -> Space {
    Space::Choice(values.into_iter().map(constant).collect())
}

pub fn grid<V: Into<Value>>(values: impl IntoIterator<Item = V>) -> Space {
    Space::Grid(values.into_iter().map(constant).collect())
}

pub fn map<const N: usize>(parts: [(&str, Space); N]) -> Space {
    Space::Map(parts.into_iter().map(|(key, part)| (key.to_owned(), part)).collect())
}

pub fn spec(algorithm: Algorithm) -> SearchSpec {
    SearchSpec { algorithm, seed: 7, ..SearchSpec::default() }
}

pub fn objectives(count: usize) -> Vec<Objective> {
    (0..count).map(|index| Objective { metric: format!("m{index}"), mode: Mode::Max }).collect()
}

pub fn refusal(spec: &SearchSpec, space: &Space) -> String {
    spec.build(space, &objectives(1)).err().expect("the search is refused").0
}

pub fn number(config: &Value, key: &str) -> f64 {
    config.number(key).unwrap_or_else(|| panic!("{config} has no number at {key}"))
}

pub fn distinct<'a>(configs: impl IntoIterator<Item = &'a Value>) -> usize {
    configs.into_iter().map(|config| format!("{config:?}")).collect::<std::collections::HashSet<_>>().len()
}

pub struct Run {
    pub searcher: Box<dyn Searcher>,
    pub configs: Vec<Value>,
    pub observations: Vec<Observation>,
}

impl Run {
    pub fn new(spec: &SearchSpec, space: &Space) -> Self {
        Self::with_objectives(spec, space, 1)
    }

    pub fn with_objectives(spec: &SearchSpec, space: &Space, count: usize) -> Self {
        Self {
            searcher: spec.build(space, &objectives(count)).unwrap(),
            configs: Vec::new(),
            observations: Vec::new(),
        }
    }

    pub fn suggest(&mut self, trial: u64) -> Proposal {
        match self.searcher.suggest(TrialNo(trial)) {
            Suggestion::Run(proposal) => proposal,
            other => panic!("trial {trial} got {other:?}"),
        }
    }

    pub fn observe(&mut self, observation: Observation) {
        self.observations.push(observation.clone());
        self.searcher.observe(observation);
    }

    /// Starts the next trial.
    pub fn start(&mut self) -> (TrialNo, Proposal) {
        let trial = TrialNo(self.configs.len() as u64);
        let proposal = self.suggest(trial.0);
        self.configs.push(proposal.config.clone());
        self.observe(Observation::Started { trial, point: proposal.point.clone() });
        (trial, proposal)
    }

    /// Runs more trials, one at a time, and returns their configs.
    pub fn play_scores(&mut self, trials: usize, scores: impl Fn(&Value) -> Option<Vec<f64>>) -> Vec<Value> {
        let one = |_| {
            let (trial, proposal) = self.start();
            self.observe(Observation::Ended { trial, scores: scores(&proposal.config) });
            proposal.config
        };
        (0..trials).map(one).collect()
    }

    pub fn play(&mut self, trials: usize, score: impl Fn(&Value) -> f64) -> Vec<Value> {
        self.play_scores(trials, |config| Some(vec![score(config)]))
    }
}

/// An arbitrary score that depends on the whole config.
pub fn scrambled(config: &Value) -> f64 {
    f64::from(config.to_string().bytes().fold(0u32, |hash, byte| (hash * 31 + u32::from(byte)) % 1009))
}

/// Whether `space` can give `config`, worked out apart from the code under test.
pub fn contains(space: &Space, config: &Value) -> bool {
    let on_step = |number: f64, step: Option<f64>| {
        step.is_none_or(|step| {
            (number / step - (number / step).round()).abs() <= 1e-8 * (number / step).abs().max(1.0)
        })
    };
    match (space, config) {
        (Space::Const(value), _) => value == config,
        (&Space::Float { low, high, step, .. }, &Value::Float(number)) => {
            low <= number && (number < high || (number == high && step.is_some())) && on_step(number, step)
        }
        (&Space::Int { low, high, step, .. }, Value::Int(number)) => {
            (low..=high).contains(number) && number % step == 0
        }
        (&Space::Normal { step, .. }, &Value::Float(number)) => number.is_finite() && on_step(number, step),
        (Space::Choice(options) | Space::Grid(options), _) => {
            options.iter().any(|option| contains(option, config))
        }
        (Space::Map(parts), Value::Map(values)) => {
            parts.keys().eq(values.keys()) && parts.iter().all(|(key, part)| contains(part, &values[key]))
        }
        (Space::List(parts), Value::List(values)) | (Space::Tuple(parts), Value::Tuple(values)) => {
            parts.len() == values.len() && parts.iter().zip(values).all(|(part, value)| contains(part, value))
        }
        _ => false,
    }
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Valid spaces of every shape, without grids.
pub fn any_space() -> impl Strategy<Value = Space> {
    let step = proptest::option::of(proptest::sample::select(&[0.1, 0.25, 3.0][..]));
    let leaf = prop_oneof![
        (0..3i64).prop_map(constant),
        (1..20, 1..20, any::<bool>(), step.clone()).prop_map(|(low, width, log, step)| {
            let unit = step.unwrap_or(0.37);
            Space::Float { low: f64::from(low) * unit, high: f64::from(low + width) * unit, log, step }
        }),
        (-9..9i64, 3..30i64, 1..4i64)
            .prop_map(|(low, width, step)| { Space::Int { low, high: low + width, log: low > 3, step } }),
        (-5.0..5.0, 0.1..5.0, step).prop_map(|(mean, sd, step)| Space::Normal { mean, sd, step }),
    ];
    let keyed =
        |parts: Vec<Space>| Space::Map(["z", "a", "m"].map(String::from).into_iter().zip(parts).collect());
    let tree = leaf.prop_recursive(3, 8, 3, move |inner| {
        let parts = proptest::collection::vec(inner, 1..4);
        prop_oneof![
            2 => parts.clone().prop_map(Space::Choice),
            1 => parts.clone().prop_map(Space::List),
            1 => parts.clone().prop_map(Space::Tuple),
            1 => parts.prop_map(keyed),
        ]
    });
    proptest::collection::vec(tree, 0..4).prop_map(keyed)
}
