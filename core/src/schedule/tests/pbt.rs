//! PBT, PB2 and the replay of a lineage.

use super::desk::{Desk, checkpoint};
use super::simulation::{Simulation, World};
use super::*;

fn population(members: u64) -> Desk {
    Desk::new(SchedulerSpec::Pbt(pbt()), members)
}

fn synchronous(members: u64) -> Desk {
    Desk::new(SchedulerSpec::Pbt(PbtSpec { synchronous: true, ..pbt() }), members)
}

#[test]
fn work_is_exact_and_clones_start_where_they_left_off() {
    for (synchronous, trials, slots) in
        [(false, 4, 2), (true, 4, 2), (false, 2, 1), (true, 2, 2), (false, 9, 4)]
    {
        let spec = SchedulerSpec::Pbt(PbtSpec { synchronous, ..pbt() });
        let mut simulation = Simulation::run(&spec, World { trials, slots, ..World::CALM }, 5);
        assert!(simulation.trials.iter().all(|trial| trial.steps == 20));
        assert!(simulation.exploits.len() >= 7, "{} exploits", simulation.exploits.len());
        for (before, after) in &simulation.exploits {
            assert!(before.iteration == after.iteration && before.score <= after.score);
        }
        assert!(simulation.most_pinned <= 3 * trials as usize);
        simulation.desk.finish();
        assert!(simulation.desk.notices.is_empty());
    }
}

#[test]
fn by_the_clock_a_clone_stays_within_its_boundary() {
    let spec = SchedulerSpec::Pbt(PbtSpec { time_attr: SECONDS.into(), interval: 0.8, ..pbt() });
    let simulation = Simulation::run(&spec, World { trials: 6, ..World::CALM }, 0);
    assert!(simulation.exploits.len() > 5);
    for (before, after) in simulation.exploits {
        assert_eq!((before.seconds / 0.8).floor(), (after.seconds / 0.8).floor());
    }
}

#[test]
fn an_asynchronous_member_waits_for_half_of_the_members_and_at_least_two() {
    for (members, quorum) in [(1, 1), (2, 2), (3, 2), (4, 2), (5, 3), (8, 4)] {
        let mut desk = population(members);
        for trial in 0..quorum {
            assert_eq!(desk.held.len() as u64, trial);
            desk.report(trial, 2, 1.0);
        }
        assert!(desk.held.is_empty());
    }
    assert_eq!(
        population(5).report(0, 2, 1.0),
        "pause: PBT holds it at `training_iteration` 2 (boundary 1) until 3 of the 5 members have come as far"
    );
}

#[test]
fn a_synchronous_member_waits_for_all_who_live() {
    let mut desk = synchronous(4);
    (0..3).for_each(|trial| drop(desk.report(trial, 2, 1.0)));
    assert_eq!(desk.held.len(), 3);
    desk.end(3);
    assert_eq!(desk.released(), [0, 1, 2]);
}

#[test]
fn a_stall_releases_the_earliest_boundary_with_those_present() {
    let mut desk = synchronous(4);
    desk.report(0, 2, 1.0);
    desk.report(1, 2, 2.0);
    desk.report(2, 4, 3.0);
    desk.stall(Stall::NoRoom);
    assert_eq!(desk.released(), [0, 1]);
    assert_eq!(desk.resume(0).unwrap().checkpoint, checkpoint(1, 2));
}

#[test]
fn the_exploit_is_decided_by_those_present_when_the_member_goes_on() {
    let mut desk = population(4);
    desk.others_wait = true;
    desk.report(0, 2, 1.0);
    desk.report(1, 2, 2.0);
    desk.report(2, 2, 0.0);
    desk.report(3, 2, 7.0);
    assert_eq!(desk.resume(0), None, "it was the worst when it was released, but is no longer");
    let exploit = desk.resume(2).unwrap();
    assert_eq!((exploit.checkpoint, &exploit.donor_config), (checkpoint(3, 2), &config(0.3)));
    assert_ne!(exploit.config, exploit.donor_config);
}

#[test]
fn a_late_member_copies_what_an_earlier_one_had_at_that_boundary() {
    let mut desk = population(3);
    for time in [2, 4] {
        desk.report(0, time, 5.0);
        desk.report(1, time, 6.0);
        desk.resume(0);
    }
    desk.end(0);
    desk.end(1);
    assert_eq!(desk.pinned.len(), 4);
    desk.report(2, 2, 1.0);
    assert_eq!(desk.resume(2).unwrap().checkpoint, checkpoint(1, 2));
    assert_eq!(desk.pinned, [checkpoint(0, 4), checkpoint(1, 4)].into());
}

#[test]
fn members_further_behind_go_first() {
    let mut desk = population(4);
    desk.report(0, 2, 1.0);
    desk.report(1, 2, 2.0);
    desk.others_wait = true;
    desk.resume(0);
    desk.report(0, 4, 1.0);
    assert!(desk.report(1, 4, 2.0).ends_with("so that members further behind go first"));
    desk.report(2, 2, 3.0);
    assert_eq!(desk.released, [(0, 2.0), (1, 2.0), (2, 1.0)].into());
    assert_eq!(desk.report(3, 2, 3.0), "continue", "nobody is behind it, so it keeps its slot");
}

#[test]
fn a_member_that_skips_a_boundary_is_not_waited_for_or_compared_there() {
    let mut desk = synchronous(2);
    desk.report(0, 2, 1.0);
    desk.report(1, 7, 9.0);
    assert_eq!(desk.resume(0), None);
    assert_eq!([desk.gate_time(0), desk.gate_time(1)], [Some(4.0), Some(8.0)]);
    assert_eq!(desk.report(0, 4, 2.0), "continue");
    desk.report(0, 6, 3.0);
    assert_eq!(desk.resume(0).unwrap().checkpoint, checkpoint(1, 7));
}

#[test]
fn nothing_happens_before_the_burn_in_or_on_ground_that_a_retry_repeats() {
    let mut desk = Desk::new(SchedulerSpec::Pbt(PbtSpec { burn_in: 5.0, ..pbt() }), 2);
    assert_eq!(desk.gate_time(0), Some(5.0));
    desk.report(0, 5, 2.0);
    desk.report(1, 5, 3.0);
    desk.end(1);
    desk.admit(1);
    (1..6).for_each(|time| assert_eq!(desk.report(1, time, 0.0), "continue"));
    assert_eq!(desk.gate_time(1), Some(6.0));
}

#[test]
fn every_member_without_a_usable_score_is_replaced_and_none_is_copied() {
    let mut desk = synchronous(4);
    for (trial, score) in (0..).zip([f64::NAN.into(), Value::Null, f64::NEG_INFINITY.into(), Value::Int(-9)])
    {
        desk.report(trial, 2, score);
    }
    (0..3).for_each(|trial| assert_eq!(desk.resume(trial).unwrap().checkpoint, checkpoint(3, 2)));
}

#[test]
fn the_user_is_told_at_once_when_there_is_no_checkpoint_to_copy() {
    let mut desk = population(2);
    desk.saves = false;
    desk.report(0, 2, 2.0);
    assert_eq!(desk.report(1, 2, 1.0), "continue");
    assert!(
        desk.notices["pbt-no-checkpoint"]
            .contains("the best members reported none at `training_iteration` 2")
    );
}

#[test]
fn a_run_in_which_pbt_never_acted_says_why() {
    let calm = World::CALM;
    for (spec, world, cause) in [
        (pbt(), World { trials: 1, ..calm }, "one member only"),
        (PbtSpec { quantile_fraction: 0.0, ..pbt() }, calm, "quantile_fraction is 0"),
        (PbtSpec { time_attr: "epoch".into(), ..pbt() }, calm, "no member reported `epoch`"),
        (PbtSpec { interval: 50.0, ..pbt() }, calm, "stopped by the first boundary, `training_iteration` 50"),
        (
            PbtSpec { objective: Objective { metric: "loss".into(), ..objective() }, ..pbt() },
            calm,
            "had `loss`",
        ),
        (pbt(), World { cap: 1, ..calm }, "no two members stood at the same boundary"),
        (pbt(), World { gain: |_| f64::NAN, ..calm }, "was NaN"),
        (pbt(), World { sticky: true, ..calm }, "no checkpoint to copy"),
        (pbt(), World { may_restart: false, ..calm }, "ignores its checkpoint"),
    ] {
        let mut simulation = Simulation::run(&SchedulerSpec::Pbt(spec), world, 0);
        assert!(simulation.exploits.is_empty() && simulation.trials.iter().all(|trial| trial.steps == 20));
        simulation.desk.finish();
        let notice = &simulation.desk.notices["pbt-never-acted"];
        assert!(notice.contains(cause), "{notice}");
    }
}

#[test]
fn an_experiment_that_ends_early_unpins_everything() {
    let mut desk = synchronous(3);
    desk.report(0, 2, 1.0);
    assert_eq!(desk.pinned.len(), 1);
    desk.finish();
    assert!(desk.pinned.is_empty());
}

#[test]
fn pb2_homes_in_on_the_best_value_with_a_bounded_memory() {
    let world = World { iterations: 32, gain: |rate| 1.0 - 4.0 * (rate - 0.7).powi(2), ..World::CALM };
    let mut misses = Vec::new();
    for seed in 0..3 {
        let simulation = Simulation::run(&SchedulerSpec::Pbt(pb2()), world, seed);
        misses
            .extend(simulation.trials.iter().map(|trial| (trial.config.number("rate").unwrap() - 0.7).abs()));
        assert_eq!(simulation.desk.notes.keys().filter(|key| key.starts_with("pb2/gain")).count(), 48);
    }
    misses.sort_by(f64::total_cmp);
    // Random picks would miss by 0.37 at this rank.
    assert!(misses[8] < 0.1, "{misses:?}");
}

#[test]
fn a_replay_changes_the_config_at_each_recorded_iteration() {
    let changes = vec![(2, config(0.5)), (4, config(0.0)), (4, config(0.25))];
    let world = World { trials: 1, iterations: 8, ..World::CALM };
    let simulation = Simulation::run(&SchedulerSpec::Replay(ReplaySpec { changes }), world, 0);
    let [(first, _), (second, _)] = simulation.exploits[..] else { panic!("{:?}", simulation.exploits) };
    assert_eq!([first.iteration, second.iteration], [2, 4]);
    let gained = simulation.trials[0].weights.score - first.score;
    assert!((gained - (2.0 * 0.5 + 4.0 * 0.25)).abs() < 1e-9);
}

#[test]
fn a_replay_waits_for_a_checkpoint_and_says_so() {
    let mut desk = Desk::new(SchedulerSpec::Replay(ReplaySpec { changes: vec![(2, config(0.5))] }), 1);
    desk.saves = false;
    assert_eq!(desk.report(0, 2, 1.0), "continue");
    assert!(desk.notices.contains_key("replay-no-checkpoint"));
    desk.saves = true;
    desk.report(0, 3, 1.0);
    assert_eq!(desk.resume(0).unwrap().checkpoint, checkpoint(0, 3));
    assert_eq!(desk.gate(0), None);
}
