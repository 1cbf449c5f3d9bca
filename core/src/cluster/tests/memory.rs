//! Trials that outgrow their requests, and checkpoints that outgrow their budget.

use super::world::World;
use super::*;
use crate::attempt::Outcome;
use crate::ids::CheckpointId;
use crate::reason::End;
use crate::worker::Drain;

fn attempts(world: &World) -> u32 {
    world.experiments[0].trials().map(|trial| trial.attempts).sum()
}

#[test]
fn trials_that_do_not_fit_together_learn_to_take_turns() {
    let mut world = World::new([capacity(2, 1024, 0)]);
    world.habits.memory = Bytes::mib(700);
    world.submit(spec(8, 6));
    world.finish();

    let stored = &world.experiments[0];
    assert!(stored.ends().iter().all(|end| !end.is_error()));
    assert_eq!(attempts(&world), 9);
    assert!(stored.notice("memory-advice").unwrap().contains("memory = \"800 MiB\""));
}

#[test]
fn a_trial_that_outgrows_its_machine_moves_to_a_larger_one() {
    let mut world = World::new([capacity(8, 1024, 0), capacity(1, 4096, 0)]);
    world.habits.memory = Bytes::mib(1200);
    world.submit(asking(Bundle { memory: Bytes::mib(300), ..Bundle::cpus(1) }, spec(6, 12)));
    world.finish();

    assert!(
        world.experiments[0].trials().all(|trial| !trial.end().unwrap().is_error() && trial.failures == 0)
    );
    assert!(
        world.experiments[0]
            .notice("memory-advice")
            .unwrap()
            .contains("300 MiB of memory and used up to 1.17 GiB")
    );
}

#[test]
fn a_trial_fails_for_memory_only_after_it_had_the_largest_machine_alone() {
    let mut world = World::new([capacity(2, 1024, 0), capacity(2, 2048, 0)]);
    (world.habits.memory, world.habits.saves) = (Bytes::mib(2400), false);
    world.submit(spec(3, 6));
    world.finish();

    let outgrew = End::Outgrew { seen: Bytes::mib(2400), largest: Bytes::mib(2048) };
    assert_eq!(world.experiments[0].ends(), [&outgrew; 3]);
}

#[test]
fn the_advice_says_that_it_leaves_out_trials_that_fit_nowhere() {
    let mut world = World::new([capacity(1, 1024, 0)]);
    world.habits.mishap =
        |launch, _| (launch.attempt.trial.0 == 0).then_some(Outcome::OutOfMemory { alone: true });
    world.submit(spec(2, 6));
    world.finish();

    assert!(
        world.experiments[0].notice("memory-advice").unwrap().contains("those that fit used up to 10 MiB")
    );
}

#[test]
fn neither_a_guess_nor_a_margin_makes_trials_wait_for_a_drained_machine() {
    let mut world = World::new([capacity(2, 1024, 0), capacity(2, 4096, 0)]);
    world.cluster.drain("w1", Drain::Finish, world.now).unwrap();
    world.habits.memory = Bytes::mib(1000);
    world.submit(spec(4, 6));
    world.finish();

    assert!(world.experiments[0].ends().iter().all(|end| !end.is_error()));
}

#[test]
fn a_trial_that_has_outgrown_all_others_waits_for_a_drained_machine() {
    let mut world = World::new([capacity(2, 1024, 0), capacity(2, 4096, 0)]);
    world.cluster.drain("w1", Drain::Finish, world.now).unwrap();
    world.habits.memory = Bytes::mib(1200);
    world.submit(spec(1, 12));
    world.run_for(50);
    assert_eq!((attempts(&world), world.is_finished()), (1, false));

    world.cluster.drain("w1", Drain::Undo, world.now).unwrap();
    world.finish();
    assert!(!world.experiments[0].ends()[0].is_error());
}

#[test]
fn a_worker_that_cannot_load_the_trainable_is_not_waited_for_however_large() {
    let mut world = World::new([capacity(1, 1024, 0), capacity(2, 4096, 1)]);
    (world.habits.memory, world.habits.saves) = (Bytes::mib(1200), false);
    world.habits.mishap = |launch, _| {
        (launch.reserved.memory > Bytes::mib(1024)).then(|| Outcome::Unloadable("no torch".into()))
    };
    world.submit(spec(1, 6));
    world.run_for(100);

    assert!(world.is_finished(), "{:?}", world.cluster.status().experiments);
}

#[test]
fn the_largest_machine_for_a_trial_is_one_that_has_the_gpu_that_it_needs() {
    let mut roomy = capacity(2, 4096, 1);
    roomy.gpus[0].memory = Bytes::mib(4000);
    let mut world = World::new([capacity(4, 1024, 1), roomy]);
    world.habits.mishap = |launch, _| match launch.reserved.gpu_memory {
        Bytes::ZERO => Some(Outcome::OutOfGpuMemory("CUDA out of memory".to_owned().into())),
        _ => Some(Outcome::OutOfMemory { alone: true }),
    };
    world.submit(asking(Bundle { gpu: Amount(5_000), ..Bundle::cpus(1) }, spec(1, 6)));
    world.finish();

    assert!(
        matches!(world.experiments[0].ends()[0], End::Outgrew { largest, .. } if *largest == Bytes::mib(1024))
    );
}

#[test]
fn a_cuda_error_on_a_shared_device_earns_a_larger_share_and_on_a_whole_one_is_a_failure() {
    let mut world = World::new([capacity(4, 1000, 1)]);
    world.habits.mishap = |_, _| Some(Outcome::OutOfGpuMemory("CUDA out of memory".to_owned().into()));
    world.submit(asking(Bundle { gpu: Amount(2_500), ..Bundle::default() }, spec(1, 3)));
    world.finish();

    let trial = world.experiments[0].trials().next().unwrap();
    assert_eq!((trial.outgrown, trial.failures, trial.floor.gpu), (2, 1, Amount::ONE));
}

#[test]
fn retention_keeps_the_best_and_the_latest_of_each_trial() {
    let mut world = World::new([capacity(2, 1000, 0)]);
    let mut keeping = spec(1, 6);
    keeping.retention.per_trial = Some(2);
    keeping.retention.rank_by = Some(Objective { mode: Mode::Min, ..objective() });
    world.submit(keeping);
    world.finish();

    assert_eq!(world.experiments[0].checkpoints().iter().map(|id| id.index).collect::<Vec<_>>(), [0, 1, 5]);
}

#[test]
fn the_budget_leaves_the_final_checkpoints_of_the_best_trials() {
    let mut world = World::new([capacity(1, 1000, 0)]);
    let mut budgeted = spec(6, 4);
    budgeted.retention.budget = Some(Bytes::mib(3));
    world.submit(budgeted);
    world.finish();

    let stored = &world.experiments[0];
    let best = stored
        .trials()
        .max_by(|a, b| a.config.number("x").partial_cmp(&b.config.number("x")).unwrap())
        .unwrap();
    assert_eq!(stored.checkpoints().len(), 3);
    assert!(stored.checkpoints().contains(&CheckpointId { trial: best.number, index: 3 }));
}
