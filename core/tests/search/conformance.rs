//! What every searcher must do. A new one joins the list at the end.

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tunefork_core::ids::TrialNo;
use tunefork_core::search::{Algorithm, Observation, Point, Prior, Repeat, SearchSpec};
use tunefork_core::space::Space;
use tunefork_core::value::Value;

use crate::support::*;

const TRIALS: usize = 18;

fn space() -> Space {
    let sgd = map([("name", constant("sgd")), ("momentum", uniform(0.0, 1.0))]);
    map([
        ("lr", Space::Float { low: 1e-5, high: 1.0, log: true, step: None }),
        ("net", map([("layers", int(1, 4)), ("kind", constant("mlp"))])),
        ("optimiser", Space::Choice(vec![sgd, map([("name", constant("adam"))])])),
    ])
}

fn times(spec: &SearchSpec) -> usize {
    spec.repeat.map_or(1, |repeat| repeat.times as usize)
}

fn stays_inside_any_space(spec: &SearchSpec) {
    let test = |(space, seed): (Space, u64)| {
        for config in Run::new(&SearchSpec { seed, ..spec.clone() }, &space).play(8 * times(spec), scrambled)
        {
            prop_assert!(contains(&space, &config), "{config}");
        }
        Ok(())
    };
    TestRunner::new(seeded(20)).run(&(any_space(), any::<u64>()), test).unwrap();
}

fn stays_inside_extreme_ranges(spec: &SearchSpec) {
    let space = map([
        ("all", int(i64::MIN, i64::MAX)),
        ("coarse", Space::Int { low: 1, high: i64::MAX, log: true, step: 1 << 61 }),
        ("narrow", uniform(1.0, 1.0f64.next_up())),
        ("single", int(3, 3)),
        ("vast", Space::Float { low: 5e-324, high: f64::MAX, log: true, step: None }),
        ("wide", uniform(-8e307, 8e307)),
    ]);
    for config in Run::new(spec, &space).play(8 * times(spec), scrambled) {
        assert!(contains(&space, &config), "{config}");
    }
}

fn the_seed_decides_the_search(spec: &SearchSpec) {
    let search = |seed| Run::new(&SearchSpec { seed, ..spec.clone() }, &space()).play(TRIALS, scrambled);
    assert_eq!(search(1), search(1));
    assert!(search(1).iter().zip(search(2)).all(|(one, other)| *one != other));
}

fn asking_changes_nothing(spec: &SearchSpec) {
    let mut asked = Run::new(spec, &space());
    for (trial, config) in Run::new(spec, &space()).play(TRIALS, scrambled).into_iter().enumerate() {
        assert_eq!(asked.suggest(trial as u64).config, config);
        assert_eq!(asked.play(1, scrambled), [config]);
    }
}

/// Trials overlap, end out of order, fail and run again. Before each one starts, a new searcher is told the
/// trials' records, shuffled and after a trip through storage.
fn rebuilt_at_any_point_it_decides_the_same(spec: &SearchSpec) {
    for goals in [1, 2] {
        let mut rng = ChaCha8Rng::seed_from_u64(goals as u64);
        let config = space().sample(&mut rng);
        let prior = vec![Prior { config, metrics: value!({"m0": 500, "m1": 0.5}) }];
        let spec = SearchSpec { points: vec![value!({"lr": 0.1})], prior, ..spec.clone() };
        let stored: SearchSpec = rmp_serde::from_slice(&rmp_serde::to_vec_named(&spec).unwrap()).unwrap();
        let mut live = Run::with_objectives(&spec, &space(), goals);
        let mut records: Vec<(TrialNo, Point, Option<Observation>)> = Vec::new();
        for _ in 0..TRIALS * times(&spec) {
            let mut rebuilt = Run::with_objectives(&stored, &space(), goals);
            records.shuffle(&mut rng);
            for (trial, point, _) in &records {
                let point = serde_json::from_str(&serde_json::to_string(point).unwrap()).unwrap();
                rebuilt.observe(Observation::Started { trial: *trial, point });
            }
            records.shuffle(&mut rng);
            records.iter().filter_map(|record| record.2.clone()).for_each(|ended| rebuilt.observe(ended));

            let (trial, proposal) = live.start();
            assert_eq!(rebuilt.suggest(trial.0), proposal, "trial {trial} with {goals} objectives");

            records.push((trial, proposal.point, None));
            for (trial, point, ended) in &mut records {
                if ended.is_none() && rng.random_bool(0.5) {
                    // Few different scores, so that ties are common.
                    let scores = (0..goals).map(|_| f64::from(rng.random_range(0..6))).collect();
                    let scores = rng.random_bool(0.85).then_some(scores);
                    live.observe(ended.insert(Observation::Ended { trial: *trial, scores }).clone());
                } else if ended.is_some() && rng.random_bool(0.03) {
                    *ended = None;
                    live.observe(Observation::Started { trial: *trial, point: point.clone() });
                }
            }
        }
    }
}

fn first_points_run_first_and_as_given(spec: &SearchSpec) {
    let whole = value!({"lr": 0.5, "net": {"layers": 2, "kind": "mlp"}, "optimiser": {"name": "adam"}});
    let partial = value!({"net/layers": 3, "optimiser": {"name": "sgd"}});
    let outside = value!({"lr": 7, "net": {"kind": "cnn"}, "optimiser": "lion"});
    let spec = SearchSpec { points: vec![whole.clone(), partial, outside], ..spec.clone() };
    assert_eq!(spec.total_trials(&space(), 1), 3 * times(&spec) as u64);
    assert_eq!(spec.total_trials(&space(), 20), 20);
    assert_eq!(spec.warnings(&space()).len(), 2);

    let configs = Run::new(&spec, &space()).play(TRIALS, scrambled);
    let configs: Vec<_> = configs.iter().step_by(times(&spec)).collect();
    assert_eq!(*configs[0], whole);
    assert!(contains(&space(), configs[1]), "{}", configs[1]);
    assert_eq!(configs[1].get("net/layers"), Some(&3.into()));
    assert_eq!(configs[1].get("optimiser/name"), Some(&"sgd".into()));
    for (key, given) in [("lr", 7.into()), ("net/kind", "cnn".into()), ("optimiser", Value::from("lion"))] {
        assert_eq!(configs[2].get(key), Some(&given));
    }
    assert!(configs[3..].iter().all(|config| contains(&space(), config)));
}

fn names_the_keys_that_it_searched(spec: &SearchSpec) {
    let mut run = Run::new(spec, &space());
    for _ in 0..TRIALS {
        let (_, proposal) = run.start();
        let keys = ["lr", "net/layers", "optimiser", "optimiser/momentum"];
        let expected: Vec<_> = keys.into_iter().filter(|key| proposal.config.get(key).is_some()).collect();
        assert_eq!(proposal.searched, expected);
    }
}

fn survives_any_scores(spec: &SearchSpec) {
    let (best, worst) = (f64::INFINITY, f64::NEG_INFINITY);
    let mixed = [f64::MAX, f64::NAN, f64::MIN, best, 5e-324, worst, 0.0, -0.0].map(|score| Some(vec![score]));
    let odd = [None, Some(vec![]), Some(vec![1.0, 2.0]), Some(vec![1.0])];
    for scores in [&mixed[..], &odd, &[None], &[Some(vec![3.0])]] {
        let mut run = Run::new(spec, &space());
        for scores in scores.iter().cycle().take(TRIALS) {
            assert!(contains(&space(), &run.play_scores(1, |_| scores.clone())[0]));
        }
        assert_eq!(distinct(&run.configs), TRIALS / times(spec));
    }
}

fn survives_points_from_another_space(spec: &SearchSpec) {
    let mut run = Run::new(spec, &space());
    let points = [
        vec![],
        vec![(99, 1.0)],
        vec![(0, f64::NAN), (1, -5.0), (2, 1.0)],
        vec![(0, -1.0), (1, 1e300), (2, 8.5)],
    ];
    for point in points.iter().flat_map(|point| vec![point; times(spec)]) {
        let trial = TrialNo(run.configs.len() as u64);
        run.configs.push(Value::Null);
        run.observe(Observation::Started { trial, point: Point(point.clone()) });
        run.observe(Observation::Ended { trial, scores: Some(vec![1e6]) });
    }
    assert!(run.play(TRIALS, scrambled).iter().all(|config| contains(&space(), config)));
}

fn refuses_a_bad_space_or_point(spec: &SearchSpec) {
    assert!(refusal(spec, &map([("x", uniform(2.0, 1.0))])).starts_with("`x` is an empty or reversed range"));
    let with = |point| refusal(&SearchSpec { points: vec![point], ..spec.clone() }, &space());
    let misspelt = with(value!({"net": {"layer": 2}}));
    assert!(misspelt.contains("`net/layer`") && misspelt.contains("layers, kind"), "{misspelt}");
    assert!(with(value!([1, 2])).contains("not a dict: [1, 2]"));
}

macro_rules! conformance {
    ($($searcher:ident: $spec:expr,)*) => {$(
        mod $searcher {
            use super::*;

            conformance!(
                $spec =>
                stays_inside_any_space,
                stays_inside_extreme_ranges,
                the_seed_decides_the_search,
                asking_changes_nothing,
                rebuilt_at_any_point_it_decides_the_same,
                first_points_run_first_and_as_given,
                names_the_keys_that_it_searched,
                survives_any_scores,
                survives_points_from_another_space,
                refuses_a_bad_space_or_point
            );
        }
    )*};
    ($spec:expr => $($test:ident),*) => {$(
        #[test]
        fn $test() {
            super::$test(&$spec);
        }
    )*};
}

conformance! {
    random: spec(RANDOM),
    constant_grid: spec(Algorithm::Random { constant_grid: true }),
    sobol: spec(Algorithm::Sobol),
    tpe: spec(TPE),
    gaussian_process: spec(GP),
    repeated_tpe: SearchSpec { repeat: Some(Repeat { times: 2, set_index: false }), ..spec(TPE) },
}
