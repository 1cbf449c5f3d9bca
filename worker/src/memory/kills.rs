//! Owns telling the kernel's kills for memory from other people's: both are a SIGKILL, but only one is counted.

use std::collections::VecDeque;

use crate::machine::cgroup::Cgroups;

/// A kill that no trial's death has explained after this many ticks hit something else.
const TICKS_REMEMBERED: usize = 20;

pub struct KernelKills {
    cgroups: Cgroups,
    explained: u64,
    recent: VecDeque<u64>,
}

impl KernelKills {
    pub fn new(cgroups: Cgroups) -> Self {
        Self { explained: cgroups.oom_kills(), cgroups, recent: VecDeque::new() }
    }

    pub fn tick(&mut self) {
        self.recent.push_front(self.cgroups.oom_kills());
        self.explained =
            self.recent.drain(TICKS_REMEMBERED.min(self.recent.len())..).fold(self.explained, u64::max);
    }

    /// Whether the kernel has lately made a kill that no other death accounts for. This death now does.
    pub fn claim(&mut self) -> bool {
        let is_ours = self.cgroups.oom_kills() > self.explained;
        self.explained += u64::from(is_ours);
        is_ours
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::cgroup::tests::{V2, fake};

    #[test]
    fn each_kill_by_the_kernel_explains_one_death_and_only_for_a_while() {
        let (root, cgroups) = fake("0::/\n", V2, &[("memory.events", "oom_kill 3\n")]);
        let count =
            |kills: u64| std::fs::write(root.path().join("memory.events"), format!("oom_kill {kills}\n"));
        let mut kills = KernelKills::new(cgroups);
        assert!(!kills.claim(), "someone's kill -9");

        count(4).unwrap();
        kills.tick();
        assert!(kills.claim() && !kills.claim());

        count(5).unwrap();
        (0..=TICKS_REMEMBERED).for_each(|_| kills.tick());
        assert!(!kills.claim());
    }
}
