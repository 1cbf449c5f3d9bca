//! Owns what a worker gives up when its memory runs short.

use crate::resources::Bytes;

/// Something on a worker that holds memory and can be ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Holder {
    pub memory: Bytes,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// A template or a reused process that no trial needs now.
    Idle,
    /// `unsaved_s`, here and below, is its running time since its last checkpoint, or else since its start.
    Parked {
        resumable: bool,
        unsaved_s: f64,
    },
    Running {
        reserved: Bytes,
        unsaved_s: f64,
    },
}

/// Which holder to end so that `used`, which counts them all, comes down to `budget`. It is one at a time:
/// ask again, with fresh figures, once that one is gone.
pub fn victim(holders: &[Holder], used: Bytes, budget: Bytes) -> Option<usize> {
    let shortage = used.0.checked_sub(budget.0).filter(|shortage| *shortage > 0)?;
    let held: u64 = holders.iter().map(|holder| holder.memory.0).sum();
    let over = |holder: &Holder| match holder.role {
        Role::Running { reserved, .. } => holder.memory.0.saturating_sub(reserved.0),
        _ => 0,
    };
    let is_running = |holder: &&Holder| matches!(holder.role, Role::Running { .. });
    let most_over = holders.iter().map(over).max()?;
    let largest = holders.iter().filter(is_running).map(|holder| holder.memory.0).max().unwrap_or(0);

    // Lowest first: a class, then a cost within the class.
    let rank = |holder: &Holder| match holder.role {
        // Ending others would only put off the end of a trial that does not fit by itself.
        Role::Running { .. } if holder.memory > budget => Some((0, 0.0)),
        Role::Idle => Some((1, -(holder.memory.0 as f64))),
        // The shortage is not the trials' doing, and ending them all would not cure it.
        _ if held < shortage => None,
        Role::Parked { resumable, unsaved_s } => Some((if resumable { 2 } else { 3 }, unsaved_s)),
        // A trial within its reservation is safe while another is past its own. And a small trial is spared
        // although it loses little, since ending it would gain little.
        Role::Running { unsaved_s, .. } => {
            let (share, most) =
                if most_over > 0 { (over(holder), most_over) } else { (holder.memory.0, largest) };
            (share >= most.div_ceil(4)).then_some((4, unsaved_s))
        }
    };
    let ranked =
        holders.iter().enumerate().filter_map(|(at, holder)| Some((rank(holder)?, holder.memory, at)));
    ranked
        .min_by(|(a, small, _), (b, large, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(large.cmp(small)))
        .map(|v| v.2)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn running(mib: u64, reserved_mib: u64, unsaved_s: f64) -> Holder {
        Holder {
            memory: Bytes::mib(mib),
            role: Role::Running { reserved: Bytes::mib(reserved_mib), unsaved_s },
        }
    }

    fn parked(mib: u64, resumable: bool) -> Holder {
        Holder { memory: Bytes::mib(mib), role: Role::Parked { resumable, unsaved_s: 0.0 } }
    }

    fn total(holders: &[Holder]) -> Bytes {
        Bytes(holders.iter().map(|holder| holder.memory.0).sum())
    }

    fn on_one_gib(holders: &[Holder]) -> Option<usize> {
        victim(holders, total(holders), Bytes::mib(1024))
    }

    #[test]
    fn a_trial_may_pass_its_reservation_while_there_is_room() {
        assert_eq!(on_one_gib(&[running(900, 100, 1.0), parked(124, true)]), None);
    }

    #[test]
    fn idle_processes_go_first_then_parked_trials_then_running_ones() {
        let idle = Holder { memory: Bytes::mib(10), role: Role::Idle };
        let mut holders =
            vec![running(600, 0, 0.0), running(600, 0, 9.0), parked(90, false), parked(20, true), idle];
        for expected in [4, 3, 2, 0] {
            assert_eq!(on_one_gib(&holders), Some(expected));
            holders.remove(expected);
        }
        assert_eq!(on_one_gib(&holders), None);
    }

    #[test]
    fn the_trial_that_loses_least_goes() {
        assert_eq!(on_one_gib(&[running(700, 0, 300.0), running(400, 0, 20.0)]), Some(1));
    }

    #[test]
    fn a_trial_within_its_reservation_is_spared() {
        assert_eq!(on_one_gib(&[running(600, 100, 300.0), running(500, 500, 1.0)]), Some(0));
    }

    #[test]
    fn a_small_trial_does_not_pay_for_a_large_one() {
        assert_eq!(on_one_gib(&[running(1000, 0, 300.0), running(30, 0, 1.0)]), Some(0));
    }

    #[test]
    fn a_trial_larger_than_the_budget_goes_before_anything_else() {
        assert_eq!(on_one_gib(&[parked(100, true), running(1100, 0, 300.0)]), Some(1));
    }

    #[test]
    fn trials_are_left_alone_when_ending_them_all_would_not_help() {
        assert_eq!(victim(&[running(5, 0, 1.0), parked(5, true)], Bytes::mib(300), Bytes::mib(100)), None);
    }

    proptest! {
        #[test]
        fn ending_one_victim_after_another_reaches_the_budget(
            trials in prop::collection::vec((0..900u64, 0..900u64, 0.0..100.0, any::<bool>()), 0..12),
        ) {
            let holder = |&(mib, reserved, unsaved_s, is_parked)| {
                if is_parked { parked(mib, reserved % 2 == 0) } else { running(mib, reserved, unsaved_s) }
            };
            let mut holders: Vec<_> = trials.iter().map(holder).collect();
            while let Some(at) = on_one_gib(&holders) {
                prop_assert!(total(&holders) > Bytes::mib(1024));
                holders.remove(at);
            }
            prop_assert!(total(&holders) <= Bytes::mib(1024));
        }
    }
}
