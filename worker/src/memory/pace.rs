//! Owns how often the memory watch looks, so that it is quick when memory runs out and cheap on the whole.
//! Must not read a clock.

use tunefork_core::resources::Bytes;

/// Shares of a core: for looks while nothing grows, for all looks, and for reading shares of pages.
const STEADY_SHARE: f64 = 0.007;
const LOOKS_SHARE: f64 = 0.009;
const PAGES_SHARE: f64 = 0.003;

/// Seconds of CPU that can be saved up, for looks while trials grow and for reading shares.
const LOOKS_SAVINGS_S: f64 = 0.04;
const PAGES_SAVINGS_S: f64 = 0.02;

/// How fast a trial is taken to be able to grow, in bytes a second.
const GROWTH: f64 = 4e9;

pub const SHORTEST_S: f64 = 0.01;
const USUAL_S: f64 = 0.1;
/// However costly a look is.
const LONGEST_S: f64 = 2.0;

/// One look at all trials.
#[derive(Clone, Copy)]
pub struct Round {
    pub since_last_s: f64,
    pub trials: usize,
    /// What is left of the budget.
    pub room: Bytes,
    /// The CPU time that it took, apart and for reading shares.
    pub look_cost_s: f64,
    pub pages_cost_s: f64,
}

pub struct Pace {
    looks_savings_s: f64,
    pages_savings_s: f64,
    room: Bytes,
}

impl Default for Pace {
    fn default() -> Self {
        Self { looks_savings_s: LOOKS_SAVINGS_S, pages_savings_s: PAGES_SAVINGS_S, room: Bytes(u64::MAX) }
    }
}

impl Pace {
    pub fn can_afford_shares(&self) -> bool {
        self.pages_savings_s > 0.0
    }

    /// Seconds until the next round.
    pub fn after(&mut self, round: Round) -> f64 {
        let Round { since_last_s, trials, room, look_cost_s, pages_cost_s } = round;
        self.looks_savings_s =
            (self.looks_savings_s + since_last_s * LOOKS_SHARE).min(LOOKS_SAVINGS_S) - look_cost_s;
        self.pages_savings_s =
            (self.pages_savings_s + since_last_s * PAGES_SHARE).min(PAGES_SAVINGS_S) - pages_cost_s;
        let is_urgent = room == Bytes::ZERO || room.0 < self.room.0.saturating_sub(Bytes::mib(1).0);
        self.room = room;

        let safe_s = room.0 as f64 / (GROWTH * trials.max(1) as f64);
        let affordable_s =
            if is_urgent { -self.looks_savings_s / LOOKS_SHARE } else { look_cost_s / STEADY_SHARE };
        safe_s.clamp(SHORTEST_S, USUAL_S).max(affordable_s.min(LONGEST_S))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn round(room_mib: u64, look_cost_s: f64) -> Round {
        Round { since_last_s: 0.1, trials: 2, room: Bytes::mib(room_mib), look_cost_s, pages_cost_s: 0.0 }
    }

    #[test]
    fn looks_come_faster_as_room_runs_out_even_if_they_are_costly() {
        let mut pace = Pace::default();
        assert_eq!(pace.after(round(8000, 0.001)), USUAL_S);
        assert_eq!(pace.after(round(50, 0.001)), SHORTEST_S);
        assert!(pace.after(round(50, 0.001)) > USUAL_S, "nothing grows now");
    }

    proptest! {
        #[test]
        fn a_minute_of_looking_takes_under_one_and_a_half_percent_of_a_core(
            rooms in prop::collection::vec(0..200u64, 1..20),
            look_cost_s in 0.0..0.01,
            shares_cost_s in 0.0..0.05,
        ) {
            let (mut pace, mut rooms) = (Pace::default(), rooms.iter().cycle());
            let (mut since_last_s, mut passed_s, mut spent_s) = (0.0, 0.0, 0.0);
            while passed_s < 60.0 {
                let pages_cost_s = if pace.can_afford_shares() { shares_cost_s } else { 0.0 };
                since_last_s = pace.after(Round { since_last_s, pages_cost_s, ..round(*rooms.next().unwrap(), look_cost_s) });
                passed_s += since_last_s;
                spent_s += look_cost_s + pages_cost_s;
            }
            prop_assert!(spent_s / passed_s < 0.015);
        }
    }
}
