//! What TPE and the Gaussian process must do beyond conformance: learn.

use proptest::prelude::*;
use tunefork_core::ids::TrialNo;
use tunefork_core::search::{Algorithm, Observation, Point, Prior, Repeat, SearchSpec, pareto_front};
use tunefork_core::space::Space;
use tunefork_core::value::Value;

use crate::support::*;

const MODELS: [Algorithm; 2] = [TPE, GP];

fn square() -> Space {
    map([("x", uniform(0.0, 1.0)), ("y", uniform(0.0, 1.0))])
}

/// Minus the distance from a point of the square.
fn closeness(config: &Value) -> f64 {
    -(number(config, "x") - 0.3).hypot(number(config, "y") - 0.8)
}

fn median(numbers: impl Iterator<Item = f64>) -> f64 {
    let mut numbers: Vec<_> = numbers.collect();
    numbers.sort_by(f64::total_cmp);
    numbers[numbers.len() / 2]
}

fn priors(space: &Space, count: usize, score: impl Fn(&Value) -> f64) -> Vec<Prior> {
    let configs = Run::new(&spec(RANDOM), space).play(count, |_| 0.0);
    configs.into_iter().map(|config| Prior { metrics: value!({"m0": score(&config)}), config }).collect()
}

#[test]
fn they_close_in_on_the_optimum() {
    for model in MODELS {
        let configs = Run::new(&spec(model.clone()), &square()).play(30, closeness);
        // Random draws lie about 0.5 away.
        assert!(median(configs[20..].iter().map(closeness)) > -0.1, "{model:?}");
    }
}

#[test]
fn they_find_the_best_branch_and_tune_inside_it() {
    let branch = |key| map([(key, uniform(0.0, 1.0))]);
    let space =
        map([("m", Space::Choice(vec![branch("a"), branch("b"), constant("none")])), ("n", int(0, 9))]);
    let score = |config: &Value| {
        let inside = config.number("m/b").map_or(-1.0, |b| -(b - 0.6).abs());
        inside - 0.1 * (number(config, "n") - 7.0).abs()
    };
    for model in MODELS {
        let configs = Run::new(&spec(model.clone()), &space).play(30, score);
        assert!(configs.iter().any(|config| score(config) > -0.03), "{model:?}");
    }
}

#[test]
fn failures_and_infinite_scores_are_avoided_and_spoil_nothing() {
    for (model, bad) in
        MODELS.iter().flat_map(|model| [None, Some(vec![f64::INFINITY])].map(|bad| (model, bad)))
    {
        let works = |config: &Value| number(config, "x") < 0.5;
        let scores = |config: &Value| if works(config) { Some(vec![closeness(config)]) } else { bad.clone() };
        let configs = Run::new(&spec(model.clone()), &square()).play_scores(28, scores);
        assert!(configs[14..].iter().filter(|config| !works(config)).count() <= 2, "{model:?} with {bad:?}");
        assert!(configs.iter().any(|config| closeness(config) > -0.06), "{model:?} with {bad:?}");
    }
}

#[test]
fn they_try_every_config_before_repeating_one() {
    let stepped = Space::Float { low: 0.1, high: 0.3, log: false, step: Some(0.1) };
    // On its log scale, the last of these integers is rarely drawn.
    let rare = Space::Int { low: 1, high: 9, log: true, step: 1 };
    let space = map([
        ("a", Space::Choice(vec![stepped, rare, constant("x"), constant("x")])),
        ("b", choice([true, false])),
    ]);
    for model in MODELS {
        let mut run = Run::new(&spec(model.clone()), &space);
        run.play(10, scrambled);
        (10..26).for_each(|_| drop(run.start()));
        assert_eq!(distinct(&run.configs), 26, "{model:?}");
        assert!(contains(&space, &run.start().1.config));
    }
}

#[test]
fn the_last_untried_config_among_many_is_found() {
    let space = map([("a", int(0, 39)), ("b", Space::Choice(vec![int(0, 38), constant(39)]))]);
    let prior = (0..1600)
        .filter(|at| *at != 1234)
        .map(|at| Prior { config: value!({"a": at / 40, "b": at % 40}), metrics: value!({"m0": -at}) });
    let spec = SearchSpec { prior: prior.collect(), ..spec(TPE) };
    assert_eq!(Run::new(&spec, &space).suggest(0).config, value!({"a": 30, "b": 34}));
}

#[test]
fn running_trials_push_suggestions_to_the_other_peak() {
    let space = map([("x", uniform(0.0, 1.0))]);
    let result =
        |x: f64| Prior { config: value!({"x": x}), metrics: value!({"m0": -((x - 0.5).abs() - 0.25).abs()}) };
    let prior = [0.0, 0.1, 0.21, 0.35, 0.5, 0.65, 0.79, 0.9, 1.0].map(result).to_vec();
    for (model, busy) in MODELS.iter().flat_map(|model| [(model, 0.25), (model, 0.75)]) {
        let mut run = Run::new(&SearchSpec { prior: prior.clone(), ..spec(model.clone()) }, &space);
        for trial in 0..5 {
            let point = Point(vec![(0, busy + 0.03 * (trial as f64 - 2.0))]);
            run.observe(Observation::Started { trial: TrialNo(trial), point });
        }
        let next = median((5..12).map(|trial| number(&run.suggest(trial).config, "x")));
        assert!((next - (1.0 - busy)).abs() < 0.15, "{model:?} chose {next} with {busy} busy");
    }
}

#[test]
fn earlier_results_guide_the_first_trial() {
    let wider = map([("x", uniform(0.0, 2.0)), ("y", uniform(0.0, 1.0)), ("gone", int(0, 9))]);
    let prior = priors(&wider, 60, closeness);
    let outside = prior.iter().filter(|prior| number(&prior.config, "x") > 1.0).count();
    for model in MODELS {
        let spec = SearchSpec { prior: prior.clone(), ..spec(model.clone()) };
        assert!(closeness(&Run::new(&spec, &square()).suggest(0).config) > -0.15, "{model:?}");
        let warning = &spec.warnings(&square())[0];
        assert!(warning.starts_with(&format!("{outside} of the 60")) && warning.contains("`x`"), "{warning}");
    }
}

#[test]
fn the_best_results_are_remembered_however_old() {
    let near = |config: &Value| closeness(config) > -0.2;
    let mut prior = priors(&square(), 1500, closeness);
    prior.sort_by_key(|prior| !near(&prior.config));
    for model in MODELS {
        let spec = SearchSpec { prior: prior.clone(), ..spec(model.clone()) };
        assert!(near(&Run::new(&spec, &square()).suggest(0).config), "{model:?}");
    }
}

#[test]
fn with_two_objectives_they_spread_along_the_front() {
    // The front is the edge y = 0.
    let scores = |config: &Value| {
        let (x, y) = (number(config, "x"), number(config, "y"));
        Some(vec![x - y, 100.0 * (1.0 - x * x - y)])
    };
    for model in MODELS {
        let configs = Run::with_objectives(&spec(model.clone()), &square(), 2).play_scores(35, scores);
        assert!(median(configs[20..].iter().map(|config| number(config, "y"))) < 0.12, "{model:?}");
        let front = pareto_front(&configs.iter().filter_map(scores).collect::<Vec<_>>());
        let thirds =
            [0, 1, 2].map(|third| front.iter().any(|&at| (number(&configs[at], "x") * 3.0) as u8 == third));
        assert_eq!(thirds, [true; 3], "{model:?}");
    }
}

#[test]
fn a_repeated_config_scores_the_mean_of_its_runs_that_gave_a_number() {
    let mut plain = Run::new(&spec(GP), &square());
    let mut repeated =
        Run::new(&SearchSpec { repeat: Some(Repeat { times: 4, set_index: false }), ..spec(GP) }, &square());
    for round in 0..8 {
        // Sixty-fourths, so that the mean is exact.
        let score = |config: &Value| (closeness(config) * 64.0).round() / 64.0;
        let config = plain.play(1, score).remove(0);
        let spread = f64::from(round);
        let runs =
            [Some(score(&config) + spread), Some(f64::NEG_INFINITY), None, Some(score(&config) - spread)];
        for (at, run) in runs.into_iter().enumerate() {
            let (trial, proposal) = repeated.start();
            assert_eq!((trial, proposal.config), (TrialNo(4 * round as u64 + at as u64), config.clone()));
            repeated.observe(Observation::Ended { trial, scores: run.map(|score| vec![score]) });
        }
    }
}

#[test]
fn they_need_a_metric_and_refuse_a_grid() {
    for model in MODELS {
        let nested = map([("a", Space::Choice(vec![map([("g", grid([1, 2]))])]))]);
        assert!(refusal(&spec(model.clone()), &nested).contains("the grid at `a/g`"));
        assert!(spec(model).build(&square(), &[]).err().unwrap().0.contains("no metric"));
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_front_is_the_finite_rows_that_nothing_dominates(
        rows in (1..4usize).prop_flat_map(|width| {
            let score = proptest::sample::select(vec![-0.0, 0.0, 1.0, 2.0, 3.0, 4.0, f64::NEG_INFINITY]);
            proptest::collection::vec(proptest::collection::vec(score, width), 0..20)
        })
    ) {
        let finite = |row: &Vec<f64>| row.iter().all(|score| score.is_finite());
        let beats = |a: &Vec<f64>, b: &Vec<f64>| finite(a) && a != b && a.iter().zip(b).all(|(a, b)| a >= b);
        let on_front = |at: &usize| finite(&rows[*at]) && !rows.iter().any(|row| beats(row, &rows[*at]));
        prop_assert_eq!(pareto_front(&rows), (0..rows.len()).filter(on_front).collect::<Vec<_>>());
    }
}
