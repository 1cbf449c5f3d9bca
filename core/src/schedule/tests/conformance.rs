//! What every scheduler must do. `Desk` and `Simulation` check the contract at each call: only a waiting
//! trial is paused or stopped, only a held one is let go, a stall is always resolved, a gate stands still
//! while its trial runs, a donor's checkpoint is pinned, and a scheduler built again from its notes decides
//! the same.

use std::panic::catch_unwind;

use rand::seq::IndexedRandom;

use super::desk::Desk;
use super::simulation::{Simulation, World};
use super::*;

fn every_scheduler() -> Vec<SchedulerSpec> {
    let seconds = || SECONDS.to_owned();
    vec![
        SchedulerSpec::Fifo,
        SchedulerSpec::Asha(asha()),
        SchedulerSpec::Asha(AshaSpec {
            time_attr: seconds(),
            brackets: 3,
            stop_last_trials: false,
            ..asha()
        }),
        SchedulerSpec::Asha(AshaSpec { promote: true, max_t: 8.0, ..asha() }),
        SchedulerSpec::Asha(AshaSpec { promote: true, time_attr: seconds(), brackets: 2, ..asha() }),
        SchedulerSpec::HyperBand(HyperBandSpec { max_t: 4.0, reduction_factor: 2.0, ..hyperband() }),
        SchedulerSpec::HyperBand(HyperBandSpec {
            time_attr: seconds(),
            stop_last_trials: false,
            ..hyperband()
        }),
        SchedulerSpec::Median(median()),
        SchedulerSpec::Median(MedianSpec { time_attr: seconds(), hard_stop: false, ..median() }),
        SchedulerSpec::Pbt(pbt()),
        SchedulerSpec::Pbt(PbtSpec { synchronous: true, burn_in: 3.0, ..pbt() }),
        SchedulerSpec::Pbt(PbtSpec { time_attr: seconds(), quantile_fraction: 0.5, ..pbt() }),
        SchedulerSpec::Pbt(PbtSpec { time_attr: seconds(), synchronous: true, interval: 0.7, ..pbt() }),
        SchedulerSpec::Pbt(PbtSpec { interval: 3.0, ..pb2() }),
        SchedulerSpec::Replay(ReplaySpec {
            changes: vec![(2, config(0.1)), (2, config(0.2)), (6, config(0.3))],
        }),
    ]
}

#[test]
fn every_scheduler_keeps_the_contract_through_faults_and_leaves_nothing_behind() {
    for spec in every_scheduler() {
        for seed in 0..25 {
            let world = World::random(&mut ChaCha8Rng::seed_from_u64(seed));
            let outcome = catch_unwind(|| {
                let mut desk = Simulation::run(&spec, world, seed).desk;
                assert!(desk.pinned.is_empty() && desk.held.is_empty() && desk.released.is_empty());
                desk.finish();
            });
            assert!(outcome.is_ok(), "seed {seed}, {world:?}, {spec:?}");
        }
    }
}

#[test]
fn no_scheduler_makes_a_trial_run_a_step_twice() {
    for spec in every_scheduler() {
        let by_seconds = matches!(&spec, SchedulerSpec::Pbt(pbt) if pbt.time_attr == SECONDS);
        for trial in Simulation::run(&spec, World { trials: 7, iterations: 12, ..World::CALM }, 1).trials {
            assert!(by_seconds || trial.steps == trial.weights.iteration, "{spec:?}");
        }
    }
}

#[test]
fn a_result_without_a_usable_time_continues() {
    for spec in every_scheduler() {
        let mut desk = Desk::new(spec, 2);
        for time in [None, Some(Value::Null), Some("late".into()), Some(f64::NAN.into()), Some((-3).into())] {
            let times = [ITERATION, SECONDS].into_iter().filter_map(|key| Some((key, time.clone()?)));
            let metrics = times.chain([("score", 1.into())]).collect();
            let seen = Seen {
                trial: TrialNo(0),
                config: &config(0.1),
                metrics: &metrics,
                checkpoint: None,
                waits: true,
                others_wait: true,
            };
            assert_eq!(desk.see(seen), Verdict::Continue);
        }
    }
}

#[test]
fn extreme_results_break_no_scheduler() {
    let numbers =
        [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN, 1e-320, -0.0, 1.0, 2.0, 4.0, 6.0];
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    for spec in every_scheduler().into_iter().cycle().take(150) {
        let mut desk = Desk::new(spec, 5);
        // The desk would name two checkpoints alike.
        desk.saves = false;
        for trial in (0..5).cycle().take(20) {
            if desk.released.contains_key(&trial) {
                desk.resume(trial);
            }
            if !desk.held.contains(&trial) && !desk.stopped.contains_key(&trial) {
                desk.report(trial, *numbers.choose(&mut rng).unwrap(), *numbers.choose(&mut rng).unwrap());
            }
        }
        desk.finish();
    }
}

#[test]
fn extreme_settings_are_refused_with_a_hint_or_work() {
    let numbers =
        [f64::NAN, f64::INFINITY, -1.0, 0.0, 1e-300, 0.5, 1.0, 1.0 + 1e-12, 1.5, 2.0, 3.0, 7.0, 1e300];
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let (mut refused, mut worked) = (0, 0);
    for round in 0..600 {
        let [a, b, c] = [(); 3].map(|()| *numbers.choose(rng).unwrap());
        let count = *[0, 1, 1, 40, u32::MAX].choose(rng).unwrap();
        let spec = match round % 5 {
            0 | 1 => SchedulerSpec::Asha(AshaSpec {
                max_t: a,
                grace_period: b,
                reduction_factor: c,
                brackets: count,
                promote: round % 5 == 1,
                ..asha()
            }),
            2 => SchedulerSpec::HyperBand(HyperBandSpec { max_t: a, reduction_factor: b, ..hyperband() }),
            3 => SchedulerSpec::Median(MedianSpec {
                grace_period: a,
                min_time_slice: b,
                min_samples_required: count,
                ..median()
            }),
            _ => SchedulerSpec::Pbt(PbtSpec { interval: a, burn_in: b, quantile_fraction: c, ..pbt() }),
        };
        if let Err(Invalid(message)) = spec.build(0, &BTreeMap::new()) {
            assert!(message.contains("\n\nhint: "), "{message}");
            refused += 1;
        } else {
            Simulation::run(&spec, World { iterations: 4, ..World::CALM }, round);
            worked += 1;
        }
    }
    assert!(refused > 100 && worked > 100, "{refused} refused, {worked} worked");
}

#[test]
fn a_refusal_names_the_setting() {
    let refusal = |spec: SchedulerSpec| spec.build(0, &BTreeMap::new()).err().unwrap().0;
    assert_eq!(
        refusal(SchedulerSpec::Asha(AshaSpec { reduction_factor: 1.0, ..asha() })),
        "ASHA: `reduction_factor` cannot be 1\n\nhint: give a finite number above 1"
    );
    let reversed = Explore::Bandit { bounds: [("rate".into(), floats(1.0, 0.0))].into() };
    let message = refusal(SchedulerSpec::Pbt(PbtSpec { explore: reversed, ..pbt() }));
    assert!(message.starts_with("PB2: the mutation of `rate` is an empty or reversed range"), "{message}");
}

#[test]
fn a_damaged_note_is_refused_by_name() {
    for spec in every_scheduler().into_iter().skip(1) {
        let mut notes = Simulation::run(&spec, World::CALM, 0).desk.notes;
        let (key, data) = notes.pop_last().unwrap();
        notes.insert(key.clone(), data[..data.len() / 2].to_vec());
        assert!(spec.build(0, &notes).err().unwrap().0.contains(&key));
    }
}
