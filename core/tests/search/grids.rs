//! Grids, random and Sobol draws, and repeats.

use std::collections::HashSet;

use proptest::prelude::*;
use tunefork_core::search::{Algorithm, Prior, Repeat, SearchSpec};
use tunefork_core::space::Space;
use tunefork_core::value::Value;

use crate::support::*;

fn all(spec: &SearchSpec, space: &Space, samples: u64) -> Vec<Value> {
    Run::new(spec, space).play(spec.total_trials(space, samples) as usize, |_| 0.0)
}

/// The values under some keys, as one word per config.
fn words(configs: &[Value], keys: &[&str]) -> String {
    let word = |config: &Value| keys.iter().filter_map(|key| config.get(key)).map(Value::to_string).collect();
    configs.iter().map(word).collect::<Vec<String>>().join(" ")
}

#[test]
fn axes_are_sorted_by_key_and_the_first_varies_fastest() {
    let space = map([("b", grid(["x", "y"])), ("a", map([("z", grid([1, 2])), ("k", grid(["p", "q"]))]))]);
    let once = "p1x q1x p2x q2x p1y q1y p2y q2y";
    assert_eq!(words(&all(&spec(RANDOM), &space, 2), &["a/k", "a/z", "b"]), format!("{once} {once}"));
}

#[test]
fn a_huge_grid_is_never_spelled_out() {
    let axes = |count| map([("axis", Space::List(vec![grid(0..10); count]))]);
    assert_eq!(spec(RANDOM).total_trials(&axes(12), 3), 3_000_000_000_000);
    let config = Run::new(&spec(RANDOM), &axes(12)).suggest(2_987_654_321_012).config;
    assert_eq!(config, value!({"axis": [2, 1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}));

    assert_eq!(spec(RANDOM).total_trials(&axes(40), 3), u64::MAX);
    assert!(contains(&axes(40), &Run::new(&spec(RANDOM), &axes(40)).suggest(u64::MAX).config));
}

#[test]
fn grids_and_domains_nest_in_a_grid() {
    let rbf = map([("kernel", constant("r")), ("gamma", grid([1, 2, 3]))]);
    let linear = map([("kernel", constant("l")), ("c", uniform(0.0, 1.0))]);
    let space = map([("model", Space::Grid(vec![rbf, linear])), ("seed", grid(["a", "b"]))]);
    let configs = all(&spec(RANDOM), &space, 1);
    assert_eq!(words(&configs, &["model/kernel", "model/gamma", "seed"]), "r1a r2a r3a la r1b r2b r3b lb");
    assert!(configs.iter().all(|config| contains(&space, config)));
}

#[test]
fn a_grid_in_a_choice_runs_whole_when_it_is_drawn() {
    let space = map([("x", Space::Choice(vec![grid([1, 2, 3]), constant("-")]))]);
    let configs = all(&spec(RANDOM), &space, 30);
    let samples = words(&configs, &["x"]).replace(' ', "").replace("123", "+");
    assert_eq!(samples.len(), 30);
    assert_eq!(samples.chars().collect::<HashSet<_>>(), HashSet::from(['+', '-']));

    let mut backwards = Run::new(&spec(RANDOM), &space);
    for (trial, config) in configs.iter().enumerate().rev() {
        assert_eq!(backwards.suggest(trial as u64).config, *config);
    }
}

#[test]
fn values_are_drawn_anew_for_each_grid_point_unless_the_grid_is_constant() {
    let space = map([("g", grid([1, 2, 3])), ("x", uniform(0.0, 1.0))]);
    let draws = |constant_grid| {
        let configs = all(&spec(Algorithm::Random { constant_grid }), &space, 2);
        let mut draws: Vec<_> = configs.iter().map(|config| number(config, "x")).collect();
        draws.dedup();
        draws.len()
    };
    assert_eq!((draws(false), draws(true)), (6, 2));
}

#[test]
fn a_first_point_uses_up_a_sample_and_expands_the_axes_that_it_lacks() {
    let space = map([("a", grid([1, 2])), ("b", grid(["x", "y"]))]);
    let spec = SearchSpec { points: vec![value!({"a": 9}), value!({"a": 2.0, "b": "y"})], ..spec(RANDOM) };
    assert_eq!(words(&all(&spec, &space, 3), &["a", "b"]), "9x 9y 2.0y 1x 2x 1y 2y");
    assert_eq!(words(&all(&spec, &space, 1), &["a", "b"]), "9x 9y 2.0y");
}

#[test]
fn a_first_point_reaches_into_lists_and_constant_dicts() {
    let sizes = Space::Tuple(vec![int(5, 5), int(0, 9)]);
    let space = map([("sizes", sizes), ("data", Space::Const(value!({"name": "a", "fold": 0})))]);
    let points = vec![value!({"sizes/1": 7, "data": {"fold": 2}}), value!({"sizes": [1, 2, 3]})];
    let configs = all(&SearchSpec { points, ..spec(RANDOM) }, &space, 2);
    assert_eq!(configs[0], value!({"sizes": {"$tuple": [5, 7]}, "data": {"name": "a", "fold": 2}}));
    assert_eq!(configs[1].get("sizes"), Some(&value!([1, 2, 3])));
}

#[test]
fn draws_do_not_depend_on_results_or_on_the_order_of_keys() {
    let (a, b) = (("a", uniform(0.0, 1.0)), ("b", int(0, 1000)));
    for algorithm in [RANDOM, Algorithm::Sobol] {
        let played = Run::new(&spec(algorithm.clone()), &map([a.clone(), b.clone()])).play(10, scrambled);
        assert_eq!(Run::new(&spec(algorithm), &map([b.clone(), a.clone()])).suggest(9).config, played[9]);
    }
}

#[test]
fn sobol_puts_one_point_in_each_cell_at_each_grid_point() {
    let space = map([("a", uniform(0.0, 8.0)), ("b", int(0, 7)), ("g", grid([0, 1]))]);
    let configs = all(&SearchSpec { points: vec![value!({})], ..spec(Algorithm::Sobol) }, &space, 65);
    let cells: HashSet<_> =
        configs[2..].iter().map(|c| ["a", "b", "g"].map(|key| number(c, key) as u8)).collect();
    assert_eq!(cells.len(), 128);
}

#[test]
fn sobol_goes_on_past_its_tables() {
    let space = map([("x", Space::List(vec![uniform(0.0, 1.0); 600]))]);
    let mut run = Run::new(&spec(Algorithm::Sobol), &space);
    let configs = [0, 1 << 16, 1 << 40].map(|trial| run.suggest(trial).config);
    let values = configs.iter().flat_map(|config| (0..600).filter_map(|at| config.get(&format!("x/{at}"))));
    assert_eq!(distinct(values), 1800);
}

#[test]
fn repeats_are_numbered_and_count_as_samples() {
    let repeated = |times| SearchSpec { repeat: Some(Repeat { times, set_index: true }), ..spec(RANDOM) };
    let configs = all(&repeated(3), &map([("x", uniform(0.0, 1.0))]), 7);
    assert_eq!(words(&configs, &["__trial_index__"]), "0 1 2 0 1 2 0");
    assert_eq!(distinct(configs.iter().filter_map(|config| config.get("x"))), 3);

    let space = map([("g", grid(["a", "b"]))]);
    assert_eq!(words(&all(&repeated(2), &space, 1), &["g", "__trial_index__"]), "a0 a1 b0 b1");
    assert!(refusal(&repeated(0), &space).contains("0 times"));
}

#[test]
fn earlier_results_are_said_to_have_no_effect_on_random_search() {
    let spec = SearchSpec { prior: vec![Prior { config: value!({}), metrics: value!({}) }], ..spec(RANDOM) };
    assert!(spec.warnings(&Space::default())[0].contains("no effect"));
}

/// `space` with grids for its choices, and a constant of its own for each leaf.
fn gridded(space: &Space, leaves: &mut i64) -> Space {
    let mut each = |parts: &[Space]| parts.iter().map(|part| gridded(part, leaves)).collect();
    match space {
        Space::Choice(parts) => Space::Grid(each(parts)),
        Space::List(parts) | Space::Tuple(parts) => Space::List(each(parts)),
        Space::Map(parts) => {
            Space::Map(parts.iter().map(|(key, part)| (key.clone(), gridded(part, leaves))).collect())
        }
        _ => {
            *leaves += 1;
            constant(*leaves)
        }
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_sample_visits_every_point_of_any_grid_once(space in any_space()) {
        let space = gridded(&space, &mut 0);
        let configs = all(&spec(RANDOM), &space, 1);
        prop_assert_eq!(distinct(&configs), configs.len());
        let mut rng = <rand_chacha::ChaCha8Rng as rand::SeedableRng>::seed_from_u64(0);
        for _ in 0..20 {
            prop_assert!(configs.contains(&space.sample(&mut rng)));
        }
    }
}
