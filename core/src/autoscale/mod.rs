//! Decides which machines to start and to release.

use serde::{Deserialize, Serialize};

use crate::resources::{Bundle, Capacity};
use crate::view::WorkerView;

/// A kind of machine that a provider can start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineType {
    pub name: String,
    pub capacity: Capacity,
    /// Per machine, in any unit that all types share.
    pub cost: f64,
    pub min: u32,
    pub max: u32,
    /// How long a machine of this type lives.
    pub wall_time_s: Option<f64>,
}

/// Trials that would run now if there were room.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    /// The experiment's name, for reasons.
    pub experiment: String,
    /// At its learned size.
    pub bundle: Bundle,
    pub count: u64,
    /// A machine that lives for less than this is no use to them.
    pub needs_s: Option<f64>,
}

/// What the autoscaler sees of the cluster. Demand is what the connected workers could not take.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    pub demands: Vec<Demand>,
    pub workers: Vec<WorkerView>,
}

/// The autoscaler as `tunefork status` shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AutoscalerView {
    pub machines: Vec<MachineView>,
    /// The latest decisions with their reasons, oldest first.
    pub decisions: Vec<(crate::time::Time, String)>,
    /// What is failing now, in the provider's own words, and when it is tried again.
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineView {
    pub name: String,
    pub machine_type: String,
    pub state: String,
}
