//! Checks of the numbers that users give a scheduler, under the names that they know them by.

use std::ops::RangeInclusive;

use crate::reason::Invalid;

/// Most rungs in a bracket, and most brackets.
pub const MAX_RUNGS: usize = 1000;

/// The settings of the scheduler with this name.
#[derive(Clone, Copy)]
pub struct Settings(pub &'static str);

impl Settings {
    pub fn refuse(self, cause: &str, hint: &str) -> Invalid {
        Invalid(format!("{}: {cause}\n\nhint: {hint}", self.0))
    }

    pub fn above(self, name: &str, value: f64, bound: f64) -> Result<(), Invalid> {
        self.require(name, value, value > bound, &format!("above {bound}"))
    }

    pub fn at_least(self, name: &str, value: f64, bound: f64) -> Result<(), Invalid> {
        self.require(name, value, value >= bound, &format!("of at least {bound}"))
    }

    pub fn within(self, name: &str, value: f64, range: RangeInclusive<f64>) -> Result<(), Invalid> {
        self.require(
            name,
            value,
            range.contains(&value),
            &format!("from {} to {}", range.start(), range.end()),
        )
    }

    pub fn too_many_rungs(self, reduction_factor: f64, max_t: f64) -> Invalid {
        self.refuse(
            &format!("reduction_factor {reduction_factor:?} makes over {MAX_RUNGS} rungs up to {max_t:?}"),
            "raise reduction_factor; 2 to 4 is usual",
        )
    }

    fn require(self, name: &str, value: f64, holds: bool, rule: &str) -> Result<(), Invalid> {
        if holds && value.is_finite() {
            return Ok(());
        }
        Err(self.refuse(&format!("`{name}` cannot be {value}"), &format!("give a finite number {rule}")))
    }
}
