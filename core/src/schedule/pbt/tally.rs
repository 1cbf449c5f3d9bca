//! How near PBT came to acting, so that a run in which it never did can say why.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::boundary::Fate;
use crate::schedule::notes::Note;
use crate::schedule::yardstick::Yardstick;
use crate::schedule::{Action, PbtSpec};

/// The furthest that any member got on the way to an exploit.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    #[default]
    NoTime,
    /// The latest time of any result.
    Reported(f64),
    Alone,
    NoScore,
    Compared,
    NoCheckpoint,
    NoRestart,
    Acted,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    stage: Stage,
}

impl Note for Tally {
    const KIND: &str = "pbt/tally";

    fn name(&self) -> impl Display {
        "all"
    }
}

const SAVE_HINT: &str = "report with `tune.report(metrics, checkpoint=...)` at every boundary, and load \
                         `tune.get_checkpoint()` when the function starts";

/// Tells the user that a member could not be replaced at this time.
pub fn no_checkpoint(yardstick: &Yardstick, time: f64) -> Action {
    let text = format!(
        "PBT has no checkpoint to copy: the best members reported none at {}, so none is replaced there\n\n\
         hint: {SAVE_HINT}",
        yardstick.when(time)
    );
    Action::Notice { key: "pbt-no-checkpoint".into(), text }
}

impl Tally {
    fn reach(&mut self, stage: Stage, out: &mut Vec<Action>) {
        if stage > self.stage {
            self.stage = stage;
            self.store(out);
        }
    }

    pub fn progressed(&mut self, time: f64, out: &mut Vec<Action>) {
        self.reach(Stage::Reported(time), out);
    }

    pub fn arrived(&mut self, out: &mut Vec<Action>) {
        self.reach(Stage::Alone, out);
    }

    pub fn decided(&mut self, fate: &Fate, may_restart: bool, out: &mut Vec<Action>) {
        let stage = match fate {
            Fate::Alone => Stage::Alone,
            Fate::NoScore => Stage::NoScore,
            Fate::Stays => Stage::Compared,
            Fate::NoCheckpoint => Stage::NoCheckpoint,
            Fate::Clone { .. } if may_restart => Stage::Acted,
            Fate::Clone { .. } => Stage::NoRestart,
        };
        self.reach(stage, out);
    }

    /// The notice for a run that has ended with no exploit.
    pub fn never_acted(&self, spec: &PbtSpec, yardstick: &Yardstick, members: usize) -> Option<Action> {
        let first = spec.interval.max(spec.burn_in);
        let Yardstick { time_attr, objective } = yardstick;
        let metric = &objective.metric;
        let (cause, hint) = match self.stage {
            Stage::Acted => return None,
            _ if members < 2 => (
                format!("the population had {}", if members == 1 { "one member only" } else { "no members" }),
                "set num_samples to the size of the population; 4 or more is usual",
            ),
            _ if spec.quantile_fraction == 0.0 => {
                ("quantile_fraction is 0".into(), "give the share of members to replace, such as 0.25")
            }
            Stage::NoTime => (
                format!("no member reported `{time_attr}` before its last result"),
                "report after every step of training, and set time_attr to a key that each result has",
            ),
            Stage::Reported(time) if time < first => (
                format!(
                    "every member returned or was stopped by the first boundary, {} (the latest result that \
                     PBT saw was at {})",
                    yardstick.when(first),
                    yardstick.when(time),
                ),
                "PBT does not call the function again once it has returned: let it train for longer, or \
                 lower perturbation_interval",
            ),
            Stage::Reported(_) => (
                format!("no result from {} on had `{metric}`", yardstick.when(first)),
                "report the scheduler's metric with every result",
            ),
            Stage::Alone => (
                format!("no two members stood at the same boundary of `{time_attr}`"),
                "let at least two members run at a time (max_concurrent_trials), and make \
                 perturbation_interval longer than one step, or count in training_iteration",
            ),
            Stage::NoScore => (
                format!("every `{metric}` that it compared was NaN, None or infinitely bad"),
                "see why training diverges; a learning rate that is too high is the usual cause",
            ),
            Stage::Compared => (
                "the worst members at each boundary had gone on or ended before better ones came".into(),
                "train for more boundaries, or set synch=True",
            ),
            Stage::NoCheckpoint => ("there was no checkpoint to copy".into(), SAVE_HINT),
            Stage::NoRestart => (
                "the function ignores its checkpoint, so no member could go on from another's".into(),
                "load `tune.get_checkpoint()` when the function starts",
            ),
        };
        let text = format!("PBT never acted, so this was a plain random search: {cause}\n\nhint: {hint}");
        Some(Action::Notice { key: "pbt-never-acted".into(), text })
    }
}
