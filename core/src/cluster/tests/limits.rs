//! How trials and experiments end, and how they go on after that.

use super::world::World;
use super::*;
use crate::attempt::{Launch, Outcome};
use crate::driver::{Errored, Instruction};
use crate::reason::{End, Ending};
use crate::search::Limit;
use crate::spec::Limits;
use crate::time::seconds;

fn world() -> World {
    World::new([capacity(2, 1000, 0)])
}

fn fail_at_third_step(launch: &Launch, step: u64) -> Option<Outcome> {
    (launch.attempt.trial.0 == 0 && step == 3).then(|| Outcome::Failed("boom".to_owned().into()))
}

#[test]
fn a_failing_trial_is_retried_from_its_checkpoint_and_fails_alone() {
    let mut world = world();
    world.habits.mishap = fail_at_third_step;
    world.submit(Spec { limits: Limits { max_failures: Some(2), ..Limits::default() }, ..spec(3, 5) });
    world.finish();

    let stored = &world.experiments[0];
    assert_eq!(
        stored.trials().map(|t| (t.attempts, t.status())).collect::<Vec<_>>()[..2],
        [(3, "ERROR"), (1, "TERMINATED")]
    );
    assert_eq!(world.steps_run(), 2 + 5 + 5);
}

#[test]
fn fail_fast_ends_every_trial_at_the_first_error() {
    let mut world = world();
    world.habits.mishap = fail_at_third_step;
    world.submit(Spec { limits: Limits { fail_fast: true, ..Limits::default() }, ..spec(50, 100) });

    assert!(world.finish() < 6);
    assert!(matches!(world.experiments[0].ending(), Some(Ending::FailFast { .. })));
    assert!(world.experiments[0].trials().all(|trial| trial.end().is_some()));
}

#[test]
fn a_hung_trial_is_ended_by_its_time_out() {
    let mut world = world();
    world.habits.hangs = true;
    world.submit(Spec { limits: Limits { trial_timeout_s: Some(1.0), ..Limits::default() }, ..spec(3, 5) });
    world.finish();

    assert_eq!(world.experiments[0].ends(), [&End::TimedOut { limit_s: 1.0 }; 3]);
}

#[test]
fn a_trial_is_not_timed_out_for_the_time_that_the_head_was_away() {
    let outages: [fn(&mut World); 2] =
        [|world| world.restart_head_after(60.0), |world| world.now = world.now + seconds(60.0)];
    for outage in outages {
        for (steps, times_out) in [(15, false), (25, true)] {
            let mut world = world();
            let limits = Limits { trial_timeout_s: Some(2.0), ..Limits::default() };
            world.submit(Spec { limits, ..spec(1, steps) });
            for _ in 0..2 {
                world.run_for(6);
                outage(&mut world);
            }
            world.finish();

            assert_eq!(world.experiments[0].ends()[0].is_error(), times_out, "{steps} steps");
        }
    }
}

#[test]
fn trials_that_fail_as_they_are_created_do_not_keep_the_head_busy() {
    let mut world = world();
    let too_large = Space::Map([("x".to_owned(), Space::Const("x".repeat(1 << 20).as_str().into()))].into());
    world.submit(Spec { space: too_large, ..spec(20, 1) });
    assert!(world.experiments[0].ends().len() <= 2, "an endless search would never let go");

    world.finish();
    assert_eq!(world.experiments[0].trials().filter(|trial| trial.status() == "ERROR").count(), 20);
}

#[test]
fn the_time_budget_counts_across_a_restore() {
    let mut world = world();
    let endless = Spec {
        samples: None,
        limits: Limits { time_budget_s: Some(3.0), ..Limits::default() },
        ..spec(0, 4)
    };
    world.submit(endless.clone());
    world.run_for(20);
    world.restore(0, endless, Errored::Keep);

    assert_eq!(world.finish(), 10);
    assert_eq!(world.experiments[0].ending(), Some(&Ending::TimeBudget { limit_s: 3.0 }));
}

#[test]
fn three_attempts_lost_with_no_progress_fail_the_trial() {
    let mut world = world();
    world.habits.mishap = |_, step| (step == 3).then(|| Outcome::Lost("its worker's wall time ended".into()));
    world.submit(spec(1, 5));
    world.finish();

    assert!(matches!(world.experiments[0].ends()[..], [End::Lost { attempts: 3, .. }]));
}

#[test]
fn an_interrupted_run_continues_with_no_step_repeated_and_can_then_be_extended() {
    let mut world = world();
    world.submit(spec(5, 6));
    world.run_for(9);
    world.instruct(0, Instruction::Interrupt("Ctrl-C".into()));
    world.finish();
    assert!(world.experiments[0].trials().any(|trial| trial.end().is_none()));

    for samples in [5, 8] {
        world.restore(0, spec(samples, 6), Errored::Keep);
        world.finish();
        assert_eq!(
            (world.experiments[0].ends().len(), world.steps_run()),
            (samples as usize, samples as usize * 6)
        );
    }
}

#[test]
fn a_restore_resumes_or_restarts_failed_trials_when_asked() {
    for (errored, steps, same_id) in
        [(Errored::Keep, 2, true), (Errored::Resume, 5, true), (Errored::Restart, 7, false)]
    {
        let mut world = world();
        world.habits.mishap = fail_at_third_step;
        world.submit(spec(1, 5));
        world.finish();
        let id = |world: &World| world.experiments[0].trials().next().unwrap().id.clone();
        let first_id = id(&world);

        world.habits.mishap = |_, _| None;
        world.restore(0, spec(1, 5), errored);
        world.finish();

        assert_eq!((world.steps_run(), id(&world) == first_id), (steps, same_id), "{errored:?}");
    }
}

#[test]
fn a_missing_metric_ends_the_run_and_names_what_was_reported() {
    let mut world = world();
    world.submit(Spec { required_metrics: vec!["loss".into()], ..spec(9, 5) });
    world.finish();

    let missing = Ending::MissingMetric { metric: "loss".into(), reported: vec!["score".into()] };
    assert_eq!(world.experiments[0].ending(), Some(&missing));
}

#[test]
fn an_experiment_whose_driver_has_gone_is_interrupted() {
    let mut world = world();
    world.submit(Spec { detached: false, ..spec(1, 1000) });
    world.finish();

    assert!(matches!(world.experiments[0].ending(), Some(Ending::Interrupted(_))));
}

#[test]
fn a_batch_starts_only_when_the_one_before_has_ended() {
    let mut world = world();
    let mut batched = spec(6, 2);
    batched.search.limit = Some(Limit { max_concurrent: 3, batch: true });
    world.submit(batched);
    world.run_for(3);

    assert_eq!(
        world.experiments[0].trials().map(|t| t.status()).collect::<Vec<_>>(),
        ["TERMINATED", "TERMINATED", "RUNNING"]
    );
}
