//! Schedulers as a user sets them: with Ray Tune's defaults, and judging by the experiment's objective.

use tunefork_core::attempt::ITERATION;
use tunefork_core::schedule::{AshaSpec, HyperBandSpec, MedianSpec, SchedulerSpec};
use tunefork_core::spec::Objective;

use crate::error::{Error, Result};

/// Decides which trials are cut short.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Scheduler {
    /// Lets every trial run to its end.
    #[default]
    Fifo,
    Asha(Asha),
    HyperBand(HyperBand),
    Median(Median),
}

/// Stops a trial that is not among the best `1 / reduction_factor` at a rung.
#[derive(Clone, Debug, PartialEq)]
pub struct Asha {
    /// The result key that counts time.
    pub time_attr: String,
    pub max_t: f64,
    /// The first rung.
    pub grace_period: f64,
    pub reduction_factor: f64,
    pub brackets: u32,
    /// Whether a trial stops at `max_t`.
    pub stop_last_trials: bool,
    /// Pause trials at each rung, and promote the best.
    pub promote: bool,
}

/// Runs brackets of trials to a milestone, and goes on with the best `1 / reduction_factor` of each.
#[derive(Clone, Debug, PartialEq)]
pub struct HyperBand {
    pub time_attr: String,
    pub max_t: f64,
    pub reduction_factor: f64,
    pub stop_last_trials: bool,
}

/// Stops a trial whose best result is worse than the median of the others' running averages.
#[derive(Clone, Debug, PartialEq)]
pub struct Median {
    pub time_attr: String,
    pub grace_period: f64,
    pub min_samples_required: u32,
    pub min_time_slice: f64,
    /// Stop such a trial, and do not only pause it.
    pub hard_stop: bool,
}

impl Default for Asha {
    fn default() -> Self {
        Self {
            time_attr: ITERATION.into(),
            max_t: 100.0,
            grace_period: 1.0,
            reduction_factor: 4.0,
            brackets: 1,
            stop_last_trials: true,
            promote: false,
        }
    }
}

impl Default for HyperBand {
    fn default() -> Self {
        Self { time_attr: ITERATION.into(), max_t: 81.0, reduction_factor: 3.0, stop_last_trials: true }
    }
}

impl Default for Median {
    fn default() -> Self {
        Self {
            time_attr: "time_total_s".into(),
            grace_period: 60.0,
            min_samples_required: 3,
            min_time_slice: 0.0,
            hard_stop: true,
        }
    }
}

impl Scheduler {
    pub(super) fn spec(self, objectives: &[Objective]) -> Result<SchedulerSpec> {
        let objective = objectives.first().cloned().ok_or_else(|| {
            Error::Invalid(
                "a scheduler needs a metric to judge by\n\nhint: give the metric and its mode".into(),
            )
        });
        Ok(match self {
            Self::Fifo => SchedulerSpec::Fifo,
            Self::Asha(asha) => SchedulerSpec::Asha(AshaSpec {
                objective: objective?,
                time_attr: asha.time_attr,
                max_t: asha.max_t,
                grace_period: asha.grace_period,
                reduction_factor: asha.reduction_factor,
                brackets: asha.brackets,
                stop_last_trials: asha.stop_last_trials,
                promote: asha.promote,
            }),
            Self::HyperBand(band) => SchedulerSpec::HyperBand(HyperBandSpec {
                objective: objective?,
                time_attr: band.time_attr,
                max_t: band.max_t,
                reduction_factor: band.reduction_factor,
                stop_last_trials: band.stop_last_trials,
            }),
            Self::Median(median) => SchedulerSpec::Median(MedianSpec {
                objective: objective?,
                time_attr: median.time_attr,
                grace_period: median.grace_period,
                min_samples_required: median.min_samples_required,
                min_time_slice: median.min_time_slice,
                hard_stop: median.hard_stop,
            }),
        })
    }
}
