use proptest::prelude::*;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy)]
struct Config {
    kind: &'static str,
    batch: i64,
    width: i64,
    lr: f64,
    seed: i64,
}

const BASE: Config = Config { kind: "mlp", batch: 32, width: 128, lr: 0.001, seed: 7 };

impl Config {
    fn random(rng: &mut ChaCha8Rng) -> Self {
        Self {
            kind: ["mlp", "cnn", "transformer"].choose(rng).unwrap(),
            batch: 16 << rng.random_range(0..5),
            width: rng.random_range(64..512),
            lr: 10f64.powf(rng.random_range(-5.0..-1.0)),
            seed: rng.random_range(0..10_000),
        }
    }

    fn value(self) -> Value {
        let model: Value =
            [("kind", Value::from(self.kind)), ("width", self.width.into())].into_iter().collect();
        [("model", model), ("batch", self.batch.into()), ("lr", self.lr.into()), ("seed", self.seed.into())]
            .into_iter()
            .collect()
    }
}

fn batch(batch: i64) -> Config {
    Config { batch, ..BASE }
}

fn searched() -> Vec<String> {
    ["lr", "seed", "model/kind", "model/width", "batch"].map(String::from).into()
}

fn complete(sizer: &mut Sizer, config: Config, mib: f64) {
    sizer.completed(&config.value(), &searched(), Bytes((mib * MIB) as u64));
}

fn outgrow(sizer: &mut Sizer, config: Config, mib: u64) {
    sizer.outgrew(&config.value(), &searched(), Bytes::mib(mib));
}

fn predict(sizer: &Sizer, config: Config) -> f64 {
    sizer.predict(&config.value()).unwrap().0 as f64 / MIB
}

#[track_caller]
fn assert_reserves(sizer: &Sizer, config: Config, needed: f64) {
    let reserved = predict(sizer, config);
    assert!((needed..needed * 1.25).contains(&reserved), "{reserved:.0} MiB reserved for {needed:.0} MiB");
}

/// Learns from random trials whose peaks follow `law` within 1%.
fn trained(seed: u64, trials: usize, law: impl Fn(Config) -> f64) -> (Sizer, ChaCha8Rng) {
    let (mut sizer, mut rng) = (Sizer::default(), ChaCha8Rng::seed_from_u64(seed));
    for _ in 0..trials {
        let config = Config::random(&mut rng);
        complete(&mut sizer, config, law(config) * rng.random_range(0.99..1.01));
    }
    (sizer, rng)
}

/// Nearly all new configs get what they need, and at most a quarter more.
#[track_caller]
fn assert_learns(trials: usize, law: impl Fn(Config) -> f64 + Copy) {
    let mut right = 0;
    for seed in 0..5 {
        let (sizer, mut rng) = trained(seed, trials, law);
        let ratios =
            (0..40).map(|_| Config::random(&mut rng)).map(|config| predict(&sizer, config) / law(config));
        right += ratios.filter(|ratio| (1.0..1.25).contains(ratio)).count();
    }
    assert!(right >= 185, "{right} of 200 reservations were right");
}

#[test]
fn nothing_is_predicted_until_a_peak_was_measured() {
    let mut sizer = Sizer::default();
    complete(&mut sizer, BASE, 0.0);
    assert_eq!(sizer.predict(&BASE.value()), None);
}

#[test]
fn one_trial_of_700_mib_fits_in_a_gibibyte_and_two_do_not() {
    let mut sizer = Sizer::default();
    complete(&mut sizer, BASE, 700.0);
    assert_eq!(predict(&sizer, Config { lr: 0.1, ..BASE }).round(), 770.0);
}

#[test]
fn keys_that_do_not_matter_are_ignored() {
    for trials in [1, 2, 3, 5, 60] {
        assert_learns(trials, |_| 600.0);
    }
}

#[test]
fn a_batch_size_is_followed_after_a_few_trials() {
    assert_learns(8, |config| 300.0 + 4.0 * config.batch as f64);
}

#[test]
fn each_kind_of_model_gets_its_own_size() {
    assert_learns(16, |config| {
        200.0 * config.kind.len() as f64 + if config.kind == "cnn" { 300.0 } else { 0.0 }
    });
}

#[test]
fn sizes_that_multiply_are_followed() {
    assert_learns(16, |config| 300.0 + 0.02 * (config.batch * config.width) as f64);
    assert_learns(24, |config| 300.0 + config.batch as f64 * if config.kind == "cnn" { 12.0 } else { 2.0 });
}

#[test]
fn a_fraction_is_followed_once_it_has_shown_that_it_matters() {
    assert_learns(20, |config| 300.0 + 20_000.0 * config.lr);
}

#[test]
fn larger_values_than_were_seen_get_more() {
    let (linear, _) = trained(1, 12, |config| 300.0 + 4.0 * config.batch as f64);
    assert_reserves(&linear, batch(2048), 300.0 + 4.0 * 2048.0);
    let (square, _) = trained(1, 12, |config| 300.0 + 0.004 * config.width.pow(2) as f64);
    assert_reserves(&square, Config { width: 1500, ..BASE }, 300.0 + 0.004 * 1500.0 * 1500.0);
}

#[test]
fn two_peaks_raise_a_reservation_for_a_size_but_not_for_a_rate_and_never_lower_it() {
    let mut sizer = Sizer::default();
    complete(&mut sizer, Config { lr: 1e-4, ..batch(32) }, 200.0);
    complete(&mut sizer, Config { lr: 2e-4, ..batch(64) }, 300.0);
    assert_reserves(&sizer, batch(256), 900.0);
    assert_reserves(&sizer, Config { lr: 0.1, ..batch(32) }, 300.0);
    complete(&mut sizer, Config { lr: 3e-4, ..batch(32) }, 201.0);
    assert_reserves(&sizer, batch(32), 200.0);
}

#[test]
fn a_kind_that_has_not_run_gets_the_most_that_any_needed() {
    let (sizer, _) = trained(2, 16, |config| if config.kind == "transformer" { 2000.0 } else { 200.0 });
    assert_reserves(&sizer, BASE, 200.0);
    assert_reserves(&sizer, Config { kind: "rnn", ..BASE }, 2000.0);
}

#[test]
fn peaks_that_the_config_does_not_explain_give_everyone_the_highest() {
    let (mut sizer, mut rng) = (Sizer::default(), ChaCha8Rng::seed_from_u64(3));
    for _ in 0..60 {
        complete(&mut sizer, Config::random(&mut rng), rng.random_range(300.0..900.0));
    }
    (0..20).for_each(|_| assert_reserves(&sizer, Config::random(&mut rng), 880.0));
}

#[test]
fn a_guess_counts_for_all_siblings_until_one_completes() {
    let mut sizer = Sizer::default();
    outgrow(&mut sizer, BASE, 1024);
    assert_eq!(predict(&sizer, Config { seed: 1, lr: 0.1, ..BASE }), 1024.0);
    complete(&mut sizer, Config { lr: 0.1, ..BASE }, 700.0);
    assert_reserves(&sizer, BASE, 700.0);
}

#[test]
fn a_guess_outlives_the_peak_of_a_smaller_config() {
    let mut sizer = Sizer::default();
    outgrow(&mut sizer, batch(512), 4096);
    complete(&mut sizer, batch(32), 200.0);
    assert_reserves(&sizer, batch(32), 200.0);
    assert_eq!([512, 1024].map(|size| predict(&sizer, batch(size))), [4096.0; 2]);
    complete(&mut sizer, batch(512), 2500.0);
    assert_reserves(&sizer, batch(512), 2500.0);
}

#[test]
fn a_guess_for_one_kind_leaves_the_others_alone() {
    let (mut sizer, _) = trained(4, 12, |_| 200.0);
    outgrow(&mut sizer, Config { kind: "rnn", ..BASE }, 4096);
    assert_eq!(predict(&sizer, Config { kind: "rnn", lr: 0.03, ..BASE }), 4096.0);
    assert_reserves(&sizer, BASE, 200.0);
}

#[test]
fn a_rare_large_config_is_remembered_and_a_freak_is_forgotten_in_the_end() {
    let mut sizer = Sizer::default();
    complete(&mut sizer, batch(1024), 3000.0);
    (0..200).for_each(|_| complete(&mut sizer, BASE, 200.0));
    assert_reserves(&sizer, batch(1024), 3000.0);

    let mut sizer = Sizer::default();
    complete(&mut sizer, BASE, 3000.0);
    for _ in 0..MAX_AGE + REFIT_EVERY {
        complete(&mut sizer, BASE, 200.0);
    }
    assert_reserves(&sizer, BASE, 200.0);
    (0..100).for_each(|_| outgrow(&mut sizer, BASE, 400));
    assert_eq!((sizer.samples.len(), sizer.guesses.len()), (MAX_SAMPLES, MAX_GUESSES));
}

fn any_value() -> impl Strategy<Value = Value> {
    prop_oneof![
        (-2..5i64).prop_map(Value::Int),
        any::<i64>().prop_map(Value::Int),
        proptest::num::f64::ANY.prop_map(Value::Float),
        any::<bool>().prop_map(Value::Bool),
        "[ab]".prop_map(Value::Str),
        Just(Value::Null),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_config_is_never_given_less_than_it_was_seen_to_need(
        trials in prop::collection::vec((prop::collection::vec(any_value(), 0..4), 0..60u8, 1..16u64), 1..12),
    ) {
        let keys = ["a", "b", "c"].map(String::from);
        let config = |values: &[Value]| keys.iter().cloned().zip(values.iter().cloned()).collect::<Value>();
        let mut sizer = Sizer::default();
        for (values, shift, size) in &trials {
            sizer.completed(&config(values), &keys, Bytes(size << shift));
        }
        for (values, shift, size) in &trials {
            prop_assert!(sizer.predict(&config(values)) >= Some(Bytes(size << shift)));
        }
    }
}
