use rand::RngExt;

use super::desk::Desk;
use super::*;

/// Trials 0 to 2 have run to 10, with constant scores of 1, 2 and 3.
fn seasoned(spec: MedianSpec) -> Desk {
    let mut desk = Desk::new(SchedulerSpec::Median(spec), 6);
    for trial in 0..3 {
        (1..=10).for_each(|time| drop(desk.report(trial, time, trial as f64 + 1.0)));
    }
    desk
}

#[test]
fn a_trial_below_the_median_stops_after_the_grace_period() {
    let mut desk = seasoned(median());
    assert_eq!(desk.gate_time(3), Some(2.0));
    assert_eq!(desk.report(3, 1, 0.0), "continue");
    assert_eq!(
        desk.report(3, 2, 1.5),
        "stop: the median rule stopped it at `training_iteration` 2: its best `score` of 1.5 was worse than \
         2, the median of 3 other trials' averages"
    );
    assert!(desk.report(4, 2, f64::NAN).starts_with("stop"));
    assert!(desk.report(5, 2, 0.0).contains("the median of 4 other"), "NaN is no average");
}

#[test]
fn verdicts_on_whole_steps_are_those_of_the_plain_rule() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut desk = Desk::new(SchedulerSpec::Median(median()), 20);
    desk.rebuild_every = 50;
    let mut curves = vec![Vec::<f64>::new(); 20];
    for _ in 0..600 {
        let trial = rng.random_range(0..20);
        if desk.stopped.contains_key(&(trial as u64)) {
            continue;
        }
        let time = curves[trial].len() + 1;
        let others = curves.iter().filter(|curve| time >= 2 && curve.len() >= time);
        let mut averages: Vec<_> =
            others.map(|curve| curve[1..time].iter().sum::<f64>() / (time - 1) as f64).collect();
        averages.sort_by(f64::total_cmp);
        let score = rng.random_range(0.0..1.0) + (trial * time) as f64 / 200.0;
        curves[trial].push(score);
        let count = averages.len();
        let median = || (averages[(count - 1) / 2] + averages[count / 2]) / 2.0;
        let stops = count >= 2 && curves[trial][1..].iter().all(|score| *score < median());
        assert_eq!(desk.report(trial as u64, time as f64, score).starts_with("stop"), stops);
    }
    assert!((5..18).contains(&desk.stopped.len()), "{} stopped", desk.stopped.len());
}

#[test]
fn trials_that_report_at_different_times_are_compared() {
    let mut desk = Desk::new(SchedulerSpec::Median(MedianSpec { time_attr: SECONDS.into(), ..median() }), 3);
    for (trial, time, score) in [(0, 2.3, 4.0), (0, 7.9, 90.0), (1, 3.1, 6.0), (1, 9.2, 90.0)] {
        desk.report(trial, time, score);
    }
    assert!(desk.report(2, 5.5, 4.5).contains("worse than 5,"));
}

#[test]
fn results_that_a_retry_repeats_count_once() {
    let mut desk = seasoned(median());
    let notes = desk.notes.clone();
    (1..10).for_each(|time| assert_eq!(desk.report(0, time, -100.0), "continue"));
    assert_eq!(desk.notes, notes);
}

#[test]
fn a_trial_gives_way_only_if_it_has_a_checkpoint_and_others_wait() {
    for (saves, others_wait) in [(true, true), (true, false), (false, true)] {
        let mut desk = seasoned(MedianSpec { hard_stop: false, ..median() });
        (desk.saves, desk.others_wait) = (saves, others_wait);
        // One is behind the median, and the other has nobody to be compared with.
        for (trial, time) in [(3, 2), (2, 11)] {
            assert_eq!(desk.report(trial, time, 0.0).starts_with("pause"), saves && others_wait);
            assert_eq!(desk.released.get(&trial).is_some_and(|order| *order > 0.0), saves && others_wait);
        }
    }
}

#[test]
fn a_trial_runs_for_its_time_slice_between_pauses() {
    let mut desk = Desk::new(SchedulerSpec::Median(MedianSpec { min_time_slice: 3.0, ..median() }), 2);
    desk.others_wait = true;
    let pauses: Vec<_> = (1..10).filter(|time| desk.report(0, *time, 1.0).starts_with("pause")).collect();
    assert_eq!(pauses, [4, 8]);
}
