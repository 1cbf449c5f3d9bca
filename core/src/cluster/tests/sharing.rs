//! Who gets a slot, and what a trial that gets none is told.

use super::world::World;
use super::*;
use crate::autoscale::MachineType;
use crate::reason::{Ending, Shortage, Wait};
use crate::worker::Drain;

fn running(world: &World) -> Vec<u64> {
    world.cluster.status().experiments.iter().map(|experiment| experiment.running).collect()
}

fn waits(world: &World) -> Vec<Wait> {
    world.experiments[0].trials().filter_map(|trial| trial.wait()).collect()
}

#[test]
fn owners_share_equally_however_many_experiments_they_run() {
    let mut world = World::new([capacity(8, 1000, 0)]);
    for (owner, priority) in [("a", 9), ("a", 9), ("b", 0)] {
        world.submit(Spec { owner: owner.into(), priority, ..spec(100, 3) });
    }
    world.run_for(10);

    assert_eq!(running(&world), [2, 2, 4]);
}

#[test]
fn priority_orders_one_owners_experiments() {
    let mut world = World::new([capacity(4, 1000, 0)]);
    world.submit(spec(100, 3));
    world.submit(Spec { priority: 1, ..spec(100, 3) });
    world.run_for(10);

    assert_eq!(running(&world), [0, 4]);
}

#[test]
fn a_large_request_is_not_starved_by_small_ones() {
    let mut world = World::new([capacity(4, 1000, 0)]);
    for steps in [3, 5, 7] {
        world.submit(Spec { samples: None, ..spec(0, steps) });
        world.tick();
    }
    let large = world.submit(asking(Bundle::cpus(4), spec(2, 2)));
    world.run_for(30);

    assert_eq!(world.experiments[large].ending(), Some(&Ending::Completed));
}

#[test]
fn fractions_of_different_devices_are_not_added_up() {
    let mut world = World::new([capacity(8, 1000, 2)]);
    world.submit(asking(Bundle { gpu: Amount(6_000), ..Bundle::default() }, spec(3, 9)));
    world.tick();

    assert_eq!(waits(&world), [Wait::Room(Shortage::Gpu { wanted: Amount(6_000), free: Amount(4_000) })]);
}

#[test]
fn memory_that_others_hold_on_a_device_is_a_reason_to_wait() {
    let mut world = World::new([capacity(8, 1000, 1)]);
    world.machines[0].foreign = vec![Bytes::mib(12_000)];
    world.tick();
    world.submit(asking(Bundle { gpu_memory: Bytes::mib(6_000), ..Bundle::default() }, spec(3, 9)));
    assert!(matches!(waits(&world)[..], [Wait::Room(Shortage::ForeignGpuMemory { .. })]));

    world.machines[0].foreign = vec![Bytes::mib(1_000)];
    world.tick();
    assert_eq!(running(&world), [2]);
}

#[test]
fn a_request_that_nothing_can_hold_fails_at_once_and_names_the_resource() {
    let mut world = World::new([capacity(2, 1000, 0), capacity(3, 500, 0)]);
    world.submit(asking(Bundle::cpus(4), spec(5, 1)));

    let ending = world.experiments[0].ending().unwrap().to_string();
    assert!(ending.contains("needs 4 CPU, and the largest has 3"), "{ending}");
    assert!(world.is_finished());
}

#[test]
fn a_request_waits_for_a_first_worker_and_for_a_fitting_one_that_is_away() {
    let mut world = World::new([]);
    world.submit(asking(Bundle::cpus(4), spec(1, 1)));
    world.tick();
    assert_eq!(waits(&world), [Wait::NoWorkers]);

    world.add_machine(capacity(1, 1000, 0));
    world.tick();
    world.add_machine(capacity(4, 1000, 0));
    world.disconnect(1);
    world.run_for(200);
    assert_eq!(waits(&world), [Wait::NoFittingWorker]);

    world.connect(1);
    world.finish();
    assert_eq!(world.experiments[0].ending(), Some(&Ending::Completed));
}

#[test]
fn a_request_that_a_machine_type_can_hold_becomes_demand() {
    let (name, big) = ("big".to_owned(), capacity(4, 1000, 0));
    let kind = MachineType { name, capacity: big, cost: 1.0, min: 0, max: 2, wall_time_s: None };
    let mut world = World::scalable([capacity(1, 1000, 0)], vec![kind]);
    let mut wanting = asking(Bundle::cpus(4), spec(50, 1));
    wanting.limits.max_concurrent = Some(7);
    world.submit(wanting);

    let demands = world.cluster.outlook().demands;
    assert_eq!(demands.iter().map(|d| (d.bundle.cpu, d.count)).collect::<Vec<_>>(), [(Amount::whole(4), 7)]);
}

#[test]
fn a_draining_worker_finishes_its_trials_and_takes_no_more_until_that_is_undone() {
    let mut world = World::new([capacity(1, 1000, 0)]);
    world.submit(spec(2, 5));
    world.cluster.drain("w0", Drain::Finish, world.now).unwrap();
    world.run_for(20);
    assert_eq!((world.steps_run(), waits(&world)), (5, vec![Wait::NoFittingWorker]));

    world.cluster.drain("w0", Drain::Undo, world.now).unwrap();
    world.finish();
    assert_eq!(world.steps_run(), 10);
}

#[test]
fn paused_members_move_to_workers_that_join_and_then_stay() {
    for synchronous in [false, true] {
        let mut world = World::new([capacity(1, 1000, 0)]);
        let SchedulerSpec::Pbt(settings) = pbt(synchronous) else { unreachable!() };
        let scheduler = SchedulerSpec::Pbt(PbtSpec { quantile_fraction: 0.0, ..settings });
        world.submit(Spec { scheduler, ..spec(5, 40) });
        world.run_for(20);
        (0..2).for_each(|_| world.add_machine(capacity(1, 1000, 0)));

        let ticks = world.finish();

        let attempts: u32 = world.experiments[0].trials().map(|trial| trial.attempts).sum();
        assert!(
            ticks <= 80 && attempts <= 10,
            "synchronous {synchronous}: {ticks} ticks, {attempts} attempts"
        );
        assert_eq!(world.steps_run(), 200);
    }
}

#[test]
fn a_worker_takes_no_trial_that_is_expected_to_outlast_it() {
    let mut world = World::new([capacity(1, 1000, 0)]);
    (world.habits.saves, world.machines[0].leaves_in_s) = (false, Some(3.5));
    world.connect(0);
    world.submit(spec(2, 20));
    world.run_for(25);

    assert!(matches!(waits(&world)[..], [Wait::WallTime { .. }]), "{:?}", waits(&world));
}

#[test]
fn a_large_population_does_not_park_a_process_for_each_member() {
    let mut world = World::new([capacity(64, 64_000, 0)]);
    world.submit(Spec { scheduler: pbt(true), ..spec(700, 3) });
    let mut most = 0;
    while !world.is_finished() {
        world.tick();
        most = most.max(world.machines[0].processes.len());
    }

    assert!((512..=512 + 64).contains(&most), "{most} processes");
    assert_eq!(world.steps_run(), 700 * 3);
}
