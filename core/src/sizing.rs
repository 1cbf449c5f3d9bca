//! Learns from an experiment's trials how much memory their siblings need.

use crate::resources::Bytes;
use crate::value::Value;

/// Predicts a trial's peak from its config. Time and space per call do not grow with the number of trials.
#[derive(Clone, Debug, Default)]
pub struct Sizer {}

impl Sizer {
    /// A trial ran to its end with this peak. `searched` are the flat keys of `config` that vary.
    pub fn completed(&mut self, _config: &Value, _searched: &[String], _peak: Bytes) {}

    /// A trial ran out of memory, and `guess` is what it will be given next. A completed peak of a trial like
    /// it replaces the guess.
    pub fn outgrew(&mut self, _config: &Value, _searched: &[String], _guess: Bytes) {}

    /// What to reserve for this config, margin included; `None` until something is known.
    pub fn predict(&self, _config: &Value, _searched: &[String]) -> Option<Bytes> {
        None
    }
}
