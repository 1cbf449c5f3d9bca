//! Why a trial waits, and why a trial or an experiment ended. Data first; `Display` is the one wording.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::resources::{Amount, Bytes};
use crate::time::{format_duration, seconds};
use crate::value::Value;

/// Input that Tunefork turns down, with the cause, the figures and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{0}")]
pub struct Invalid(pub String);

/// The resource that keeps a bundle off a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortage {
    Cpu { wanted: Amount, free: Amount },
    Memory { wanted: Bytes, free: Bytes },
    Gpu { wanted: Amount, free: Amount },
    GpuMemory { wanted: Bytes, free: Bytes },
    ForeignGpuMemory { held: Bytes, of: Bytes },
    Custom { name: String, wanted: Amount, free: Amount },
}

impl Shortage {
    /// "needs 4 CPU, `holder` 2", where `holder` is a phrase such as "the largest machine has".
    pub fn against(&self, holder: &str) -> String {
        match self {
            Self::Cpu { wanted, free } => format!("needs {wanted} CPU, {holder} {free}"),
            Self::Memory { wanted, free } => format!("needs {wanted} of memory, {holder} {free}"),
            Self::Gpu { wanted, free } => format!("needs {wanted} GPU, {holder} {free}"),
            Self::GpuMemory { wanted, free } => format!("needs {wanted} of GPU memory, {holder} {free}"),
            Self::ForeignGpuMemory { held, of } => {
                format!("needs a GPU, but processes outside Tunefork hold {held} of its {of} of memory")
            }
            Self::Custom { name, wanted, free } => format!("needs {wanted} of `{name}`, {holder} {free}"),
        }
    }
}

/// Why a trial is not running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// Trials ahead of it go first.
    Turn,
    NoWorkers,
    /// No worker that could hold it is connected and open for trials.
    NoFittingWorker,
    Room(Shortage),
    /// Every worker that has room leaves too soon.
    WallTime {
        expected_s: f64,
        left_s: f64,
    },
    /// The driver is working out its config.
    Driver,
    /// The scheduler holds it, and says why.
    Scheduler(String),
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Turn => f.write_str("other trials are ahead of it"),
            Self::NoWorkers => f.write_str("the cluster has no workers yet"),
            Self::NoFittingWorker => {
                f.write_str("the machines that could hold it are away, draining or not started yet")
            }
            Self::Room(shortage) => write!(f, "it {}", shortage.against("and the most that is free is")),
            Self::WallTime { expected_s, left_s } => {
                let [expected, left] = [expected_s, left_s].map(|count| format_duration(seconds(*count)));
                write!(f, "it is expected to run for {expected}, and the worker with room leaves in {left}")
            }
            Self::Driver => f.write_str("the driver is working out its config"),
            Self::Scheduler(why) => f.write_str(why),
        }
    }
}

/// What went wrong in a trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    /// A traceback, or a sentence that names the signal or the exit status.
    pub message: String,
    /// The exception, for the SDK that raised it.
    pub exception: Value,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, exception: Value::Null }
    }
}

/// Why a trial ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Returned,
    ReportedDone,
    Criterion {
        key: String,
        at_least: f64,
    },
    /// The scheduler stopped it, and says why.
    Scheduler(String),
    /// A hook in the driver stopped it, and says why.
    Driver(String),
    /// The experiment ended first, and says why.
    Experiment(String),
    Failed(Failure),
    TimedOut {
        limit_s: f64,
    },
    /// It asks for more than any machine, present or possible, has.
    NeverFits(Shortage),
    /// It ran out of memory with the largest machine to itself.
    Outgrew {
        seen: Bytes,
        largest: Bytes,
    },
    /// Attempts were lost, one after another, with no progress in between.
    Lost {
        attempts: u32,
        last: String,
    },
}

impl End {
    pub fn is_error(&self) -> bool {
        matches!(
            self,
            Self::Failed(_)
                | Self::TimedOut { .. }
                | Self::NeverFits(_)
                | Self::Outgrew { .. }
                | Self::Lost { .. }
        )
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Returned => f.write_str("the trainable returned"),
            Self::ReportedDone => f.write_str("it reported done=True"),
            Self::Criterion { key, at_least } => write!(f, "`{key}` reached the stop value {at_least}"),
            Self::Scheduler(why) | Self::Driver(why) | Self::Experiment(why) => f.write_str(why),
            Self::Failed(failure) => f.write_str(&failure.message),
            Self::TimedOut { limit_s } => {
                write!(f, "it ran for longer than the time-out of {limit_s} s per trial")
            }
            Self::NeverFits(shortage) => write!(
                f,
                "no machine can run this trial: it {}\n\nhint: ask for less per trial, or add a larger worker",
                shortage.against("and the largest has")
            ),
            Self::Outgrew { seen, largest } => write!(
                f,
                "the trial ran out of memory with the largest machine to itself: it was seen to use {seen}, and \
                 that machine has {largest}\n\nhint: make the trial smaller, or add a machine with more memory"
            ),
            Self::Lost { attempts, last } => write!(
                f,
                "{attempts} attempts were lost with no progress in between, the last because {last}\n\n\
                 hint: report checkpoints more often, or give the workers more wall time"
            ),
        }
    }
}

/// Why an experiment ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed,
    TimeBudget {
        limit_s: f64,
    },
    /// A stopper or a user ended it for good.
    Stopped(String),
    FailFast {
        trial: String,
    },
    /// Ctrl-C, SIGTERM, a hook that raised, or a driver that vanished.
    Interrupted(String),
    MissingMetric {
        metric: String,
        reported: Vec<String>,
    },
    /// No trial can run, or none can be judged.
    Unrunnable(String),
}

impl Ending {
    /// Whether unfinished trials stay unfinished, for a restore to continue.
    pub fn is_restorable(&self) -> bool {
        matches!(self, Self::Interrupted(_) | Self::MissingMetric { .. } | Self::Unrunnable(_))
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Completed => f.write_str("all trials have ended"),
            Self::TimeBudget { limit_s } => write!(f, "the time budget of {limit_s} s is used up"),
            Self::Stopped(why) | Self::Interrupted(why) | Self::Unrunnable(why) => f.write_str(why),
            Self::FailFast { trial } => write!(f, "trial {trial} failed, and fail_fast is set"),
            Self::MissingMetric { metric, reported } => write!(
                f,
                "a trial reported a result without `{metric}`; its keys are: {}\n\n\
                 hint: report `{metric}` every time, or set TUNE_DISABLE_STRICT_METRIC_CHECKING=1",
                reported.join(", ")
            ),
        }
    }
}
