//! Trials that outgrow their requests, and checkpoints that outgrow their budget.

use super::world::World;
use super::*;
use crate::attempt::Outcome;
use crate::ids::CheckpointId;
use crate::reason::End;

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
