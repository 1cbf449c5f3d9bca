//! Drawing from, checking and comparing spaces.

use proptest::prelude::*;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use tunefork_core::space::Space;
use tunefork_core::value::{MAX_DEPTH, Opaque, Payload, Value};

use crate::support::*;

fn draws(space: &Space) -> Vec<f64> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    (0..4000).map(|_| space.sample(&mut rng).as_f64().unwrap()).collect()
}

fn values(space: &Space) -> Vec<f64> {
    let mut values = draws(space);
    values.sort_by(f64::total_cmp);
    values.dedup();
    values
}

#[test]
fn draws_follow_their_distribution() {
    let cases = [
        (uniform(2.0, 6.0), 3.0, 0.25),
        (Space::Float { low: 1e-4, high: 1.0, log: true, step: None }, 1e-3, 0.25),
        (Space::Float { low: 0.0, high: 2.0, log: false, step: Some(1.0) }, 0.0, 0.25),
        (int(0, 3), 0.0, 0.25),
        (Space::Int { low: 10, high: 150, log: true, step: 10 }, 10.0, 0.25),
        (Space::Normal { mean: 10.0, sd: 2.0, step: None }, 12.0, 0.841),
        (Space::Normal { mean: 10.0, sd: 2.0, step: None }, 7.0, 0.067),
        (choice([1, 2, 3, 4]), 1.0, 0.25),
    ];
    for (space, limit, expected) in cases {
        let share = draws(&space).iter().filter(|draw| **draw <= limit).count() as f64 / 4000.0;
        assert!((share - expected).abs() < 0.02, "{share} of {space:?} is at most {limit}");
    }
}

#[test]
fn stepped_ranges_reach_both_bounds_and_give_round_numbers() {
    assert_eq!(
        values(&Space::Float { low: 0.1, high: 0.4, log: false, step: Some(0.1) }),
        [0.1, 0.2, 0.3, 0.4]
    );
    assert_eq!(values(&Space::Int { low: -7, high: 10, log: false, step: 5 }), [-5.0, 0.0, 5.0, 10.0]);
    assert_eq!(values(&Space::Int { low: 3, high: 8, log: true, step: 2 }), [4.0, 6.0, 8.0]);
}

#[test]
fn the_widest_integer_range_uses_its_lowest_bit() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    assert!(
        (0..20).any(|_| matches!(int(0, i64::MAX).sample(&mut rng), Value::Int(number) if number % 2 == 1))
    );
}

#[test]
fn a_bad_domain_is_refused_with_its_key_and_cause() {
    let float = |low, high, log, step| Space::Float { low, high, log, step };
    let cases = [
        (uniform(2.0, 1.0), "empty or reversed range: floats from 2.0 to 1.0"),
        (uniform(1.0, 1.0), "empty or reversed"),
        (int(5, 4), "empty or reversed"),
        (uniform(f64::NAN, 1.0), "not finite"),
        (uniform(f64::MIN, f64::MAX), "too wide"),
        (float(0.0, 1.0, true, None), "log scale"),
        (float(0.0, 1.0, false, Some(0.3)), "no multiple of its step"),
        (float(0.0, 1.0, false, Some(1e-300)), "step too small"),
        (Space::Int { low: 1, high: 4, log: false, step: 5 }, "holds no multiple"),
        (Space::Int { low: 1, high: 4, log: false, step: 0 }, "not a positive number"),
        (Space::Normal { mean: 0.0, sd: 0.0, step: None }, "no spread"),
        (Space::Choice(vec![]), "empty choice"),
        (Space::Choice(vec![Space::Grid(vec![])]), "empty grid"),
    ];
    for (domain, cause) in cases {
        let message = map([("a", Space::List(vec![constant(0), domain]))]).validate().unwrap_err().0;
        assert!(
            message.starts_with("`a/1` ") && message.contains(cause) && message.contains("\nhint: "),
            "{message}"
        );
    }
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth| (0..depth).fold(int(0, 1), |inner, _| Space::List(vec![inner]));
    assert_eq!(nested(MAX_DEPTH).validate(), Ok(()));
    assert!(nested(MAX_DEPTH + 1).validate().unwrap_err().0.contains("levels deep"));
}

#[test]
fn differences_name_each_key_and_both_domains() {
    let opaque = |bytes: &str| {
        Value::Opaque(Box::new(Opaque { shown: bytes.into(), payload: Payload::Inline(bytes.into()) }))
    };
    let space = |key, high, act, bytes| {
        let net = map([("act", choice(["relu", act])), ("data", constant(Value::List(vec![opaque(bytes)])))]);
        map([("lr", uniform(0.0, high)), (key, int(0, 1)), ("net", net), ("nan", constant(f64::NAN))])
    };
    assert_eq!(
        space("old", 1.0, "tanh", "a").differences(&space("new", 2.0, "gelu", "b")),
        [
            "`lr` was floats from 0.0 to 1.0, and is now floats from 0.0 to 2.0",
            "`old` is gone",
            "`net/act` was 'tanh', and is now 'gelu' (in option 2)",
            "`new` is new",
        ]
    );
}

fn hostile_domain() -> impl Strategy<Value = Space> {
    let floats =
        [0.0, 1.0, -1.0, 0.1, 5e-324, 1e-300, 1e15, 1e300, f64::MAX, f64::MIN, f64::INFINITY, f64::NAN];
    let float = || proptest::sample::select(floats.to_vec());
    let int = || proptest::sample::select(vec![0, 1, -1, 3, 1 << 53, i64::MAX - 1, i64::MAX, i64::MIN]);
    let step = || proptest::option::of(float());
    prop_oneof![
        (float(), float(), any::<bool>(), step()).prop_map(|(low, high, log, step)| Space::Float {
            low,
            high,
            log,
            step
        }),
        (int(), int(), any::<bool>(), int()).prop_map(|(low, high, log, step)| Space::Int {
            low,
            high,
            log,
            step
        }),
        (float(), float(), step()).prop_map(|(mean, sd, step)| Space::Normal { mean, sd, step }),
    ]
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_hostile_domain_is_refused_or_can_be_searched(domain in hostile_domain(), seed: u64) {
        let space = map([("x", domain)]);
        let sample = space.sample(&mut ChaCha8Rng::seed_from_u64(seed));
        prop_assert_eq!(spec(RANDOM).total_trials(&space, 3), 3);
        if space.validate().is_ok() {
            for config in Run::new(&spec(TPE), &space).play(7, scrambled).iter().chain([&sample]) {
                prop_assert!(contains(&space, config), "{config}");
            }
        }
    }

    #[test]
    fn a_valid_space_holds_its_samples_and_does_not_differ_from_itself(space in any_space(), seed: u64) {
        prop_assert_eq!(space.validate(), Ok(()));
        prop_assert!(contains(&space, &space.sample(&mut ChaCha8Rng::seed_from_u64(seed))));
        prop_assert!(space.differences(&space).is_empty());
    }
}
