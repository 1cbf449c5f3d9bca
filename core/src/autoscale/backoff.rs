//! Owns the pause after a failure, and the failure's words.

use std::time::Duration;

use crate::time::{Time, format_duration};

const FIRST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub(super) struct Backoff {
    failures: u32,
    until: Time,
    error: Option<String>,
}

impl Backoff {
    /// Doubles the pause, up to `longest`. Calls that were under way together fail as one.
    pub fn fail(&mut self, error: String, longest: Duration, now: Time) {
        if !self.is_paused(now) {
            self.until = now + (FIRST_PAUSE * (1 << self.failures.min(16))).min(longest);
            self.failures = self.failures.saturating_add(1);
        }
        self.error = Some(error);
    }

    /// Ends the pause but keeps the count, so that a relapse pauses for longer.
    pub fn recover(&mut self) {
        *self = Self { failures: self.failures, ..Self::default() };
    }

    /// Forgets failures that it has recovered from.
    pub fn forgive(&mut self) {
        if !self.is_failing() {
            self.failures = 0;
        }
    }

    pub fn is_failing(&self) -> bool {
        self.error.is_some()
    }

    pub fn is_paused(&self, now: Time) -> bool {
        now < self.until
    }

    pub fn describe(&self, what: &str, now: Time) -> Option<String> {
        let error = self.error.as_ref()?;
        let times = if self.failures == 1 { "once".to_owned() } else { format!("{} times", self.failures) };
        let next = if self.is_paused(now) {
            format!(", next try in {}", format_duration(self.until - now))
        } else {
            String::new()
        };
        Some(format!("{what} failed {times}{next}: {error}"))
    }
}
