//! Takes a trial through a recorded lineage: at each recorded iteration it restarts from its own checkpoint
//! with the next config.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::notes::{Note, Notes};
use super::{Action, Exploit, ReplaySpec, Scheduler, Seen, Verdict};
use crate::attempt::{ITERATION, Threshold};
use crate::ids::{CheckpointId, TrialNo};
use crate::reason::Invalid;
use crate::value::Value;

pub struct Replay {
    changes: Vec<(u64, Value)>,
    progress: BTreeMap<TrialNo, Progress>,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    trial: TrialNo,
    /// How many changes have come due.
    due: usize,
    /// While it is paused for the last of them: its checkpoint, and the config that made it.
    paused: Option<(CheckpointId, Value)>,
}

impl Note for Progress {
    const KIND: &str = "replay";

    fn name(&self) -> impl Display {
        self.trial
    }
}

impl Replay {
    pub fn new(spec: &ReplaySpec, notes: &Notes) -> Result<Self, Invalid> {
        if let Some((iteration, config)) =
            spec.changes.iter().find(|(_, config)| !matches!(config, Value::Map(_)))
        {
            return Err(Invalid(format!(
                "the config to replay after iteration {iteration} is not a dict: {:.80}\n\n\
                 hint: give a pbt_policy_*.txt file as a PBT run wrote it",
                config.to_string()
            )));
        }
        let progress =
            Progress::read(notes)?.into_iter().map(|progress| (progress.trial, progress)).collect();
        Ok(Self { changes: spec.changes.clone(), progress })
    }

    fn due(&self, trial: TrialNo) -> usize {
        self.progress.get(&trial).map_or(0, |progress| progress.due)
    }
}

impl Scheduler for Replay {
    fn pauses(&self) -> bool {
        true
    }

    fn gate(&self, trial: TrialNo) -> Option<Threshold> {
        let (iteration, _) = self.changes.get(self.due(trial))?;
        Some(Threshold { key: ITERATION.into(), at_least: *iteration as f64 })
    }

    fn reported(&mut self, seen: Seen<'_>, out: &mut Vec<Action>) -> Verdict {
        let Some(iteration) = seen.metrics.number(ITERATION).filter(|_| seen.waits) else {
            return Verdict::Continue;
        };
        let (trial, done) = (seen.trial, self.due(seen.trial));
        let due = done + self.changes.iter().skip(done).take_while(|(at, _)| *at as f64 <= iteration).count();
        if due == done {
            return Verdict::Continue;
        }
        let Some(checkpoint) = seen.checkpoint else {
            let text = format!(
                "the replay could not change the config at iteration {iteration}, since no checkpoint came \
                 with that result; it does so at the next one that has a checkpoint\n\n\
                 hint: report a checkpoint at the same iterations as in the run that is replayed"
            );
            out.push(Action::Notice { key: "replay-no-checkpoint".into(), text });
            return Verdict::Continue;
        };
        let progress = Progress { trial, due, paused: Some((checkpoint, seen.config.clone())) };
        progress.store(out);
        self.progress.insert(trial, progress);
        out.push(Action::Release { trial, order: -1.0 });
        let total = self.changes.len();
        Verdict::Pause(format!(
            "the replay changes its config at iteration {iteration} (change {due} of {total})"
        ))
    }

    fn resuming(&mut self, trial: TrialNo, may_restart: bool, out: &mut Vec<Action>) -> Option<Exploit> {
        let progress = self.progress.get_mut(&trial)?;
        let (checkpoint, donor_config) = progress.paused.take()?;
        progress.store(out);
        let (_, config) = self.changes.get(progress.due.checked_sub(1)?).filter(|_| may_restart)?;
        Some(Exploit { checkpoint, donor_config, config: config.clone(), redraw: Vec::new() })
    }
}
