//! The median stopping rule (Golovin et al., 2017): a trial stops when its best score is worse than the
//! median of the others' running averages at the same time.
//!
//! Averages are filed under *marks* on the time axis, so that a verdict looks at one ranking and not at every
//! trial's history. Marks lie at most 3% apart, and each whole number up to 64 is one.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::notes::{Note, Notes};
use super::ranking::{Ranking, Standing};
use super::settings::Settings;
use super::yardstick::Yardstick;
use super::{Action, MedianSpec, Scheduler, Seen, Verdict};
use crate::attempt::Threshold;
use crate::ids::TrialNo;
use crate::reason::Invalid;

/// Most marks that one result fills in behind it: they span a factor of 16 in time.
const MAX_FILLED: usize = 128;

pub struct Median {
    spec: MedianSpec,
    yardstick: Yardstick,
    histories: BTreeMap<TrialNo, History>,
    averages: BTreeMap<Mark, Ranking<Standing>>,
}

/// A time that is not negative, rounded down to five bits of fraction. Such floats sort as their bits do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mark(u64);

impl Mark {
    const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - 1 - 5;

    fn of(time: f64) -> Self {
        Self(time.abs().to_bits() >> Self::DROPPED_BITS)
    }

    fn time(self) -> f64 {
        f64::from_bits(self.0 << Self::DROPPED_BITS)
    }
}

/// A trial's results since the grace period.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct History {
    trial: TrialNo,
    time: f64,
    sum: f64,
    count: u64,
    best: f64,
    paused_at: f64,
}

impl Note for History {
    const KIND: &str = "median/trial";

    fn name(&self) -> impl Display {
        self.trial
    }
}

impl History {
    fn point(&self) -> Point {
        Point { time: self.time, average: self.sum / self.count as f64 }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Point {
    time: f64,
    average: f64,
}

/// A result that took its trial to a new mark.
#[derive(Serialize, Deserialize)]
struct Advance {
    trial: TrialNo,
    from: Option<Point>,
    to: Point,
}

impl Note for Advance {
    const KIND: &str = "median/advance";

    fn name(&self) -> impl Display {
        format!("{}/{}", self.trial, Mark::of(self.to.time).0)
    }
}

impl Median {
    pub fn new(spec: &MedianSpec, notes: &Notes) -> Result<Self, Invalid> {
        let settings = Settings("MedianStoppingRule");
        settings.at_least("grace_period", spec.grace_period, 0.0)?;
        settings.at_least("min_time_slice", spec.min_time_slice, 0.0)?;
        let mut median = Self {
            spec: spec.clone(),
            yardstick: Yardstick::new(&spec.time_attr, &spec.objective),
            histories: History::read(notes)?.into_iter().map(|history| (history.trial, history)).collect(),
            averages: BTreeMap::new(),
        };
        Advance::read(notes)?.iter().for_each(|advance| median.file(advance));
        Ok(median)
    }

    /// Files the new average under its mark, and the earlier one under the marks in between.
    fn file(&mut self, advance: &Advance) {
        let Advance { trial, from, to } = *advance;
        let mut file = |mark, score: f64| {
            if score.is_finite() {
                self.averages.entry(mark).or_default().insert(Standing { score, trial });
            }
        };
        file(Mark::of(to.time), to.average);
        let Some(from) = from else { return };
        // Trials that count their time in whole steps never ask about the marks between two steps.
        let counts = from.time.fract() == 0.0 && to.time.fract() == 0.0;
        (Mark::of(from.time).0 + 1..Mark::of(to.time).0)
            .rev()
            .take(MAX_FILLED)
            .map(Mark)
            .filter(|mark| !counts || mark.time().fract() == 0.0)
            .for_each(|mark| file(mark, from.average));
    }

    fn judge(&mut self, history: &History, seen: Seen<'_>) -> Verdict {
        let others = self.averages.entry(Mark::of(history.time)).or_default();
        let count = others.len();
        let median = others.cutoff(0.5).filter(|_| count >= self.spec.min_samples_required as usize);
        // Without a checkpoint, a paused trial could never give up its memory, nor survive losing it.
        let may_pause = seen.others_wait && seen.checkpoint.is_some();
        let when = || self.yardstick.when(history.time);
        match median {
            Some(median) if history.best < median => {
                let behind = format!(
                    "at {}: its best {} was worse than {}, the median of {count} other trials' averages",
                    when(),
                    self.yardstick.what(history.best),
                    self.yardstick.reading(median),
                );
                if self.spec.hard_stop {
                    Verdict::Stop(format!("the median rule stopped it {behind}"))
                } else if may_pause {
                    Verdict::Pause(format!("the median rule let other trials go first {behind}"))
                } else {
                    Verdict::Continue
                }
            }
            None if may_pause && history.time - history.paused_at > self.spec.min_time_slice => {
                Verdict::Pause(format!(
                    "the median rule let other trials go first at {}: it needs {} to compare with there, \
                     and has {count}",
                    when(),
                    self.spec.min_samples_required.max(1),
                ))
            }
            _ => Verdict::Continue,
        }
    }
}

impl Scheduler for Median {
    fn pauses(&self) -> bool {
        !self.spec.hard_stop
    }

    fn gate(&self, trial: TrialNo) -> Option<Threshold> {
        let next_mark = self.histories.get(&trial).map(|history| Mark(Mark::of(history.time).0 + 1).time());
        self.yardstick.gate(next_mark.unwrap_or(self.spec.grace_period))
    }

    fn reported(&mut self, seen: Seen<'_>, out: &mut Vec<Action>) -> Verdict {
        let trial = seen.trial;
        let earlier = self.histories.get(&trial).copied();
        // A retry goes over old ground, which must not count twice.
        let earliest = earlier.map_or(self.spec.grace_period, |history| history.time);
        let time = self.yardstick.time(seen.metrics).filter(|time| *time >= earliest);
        let (Some(time), Some(score)) = (time, self.yardstick.score(seen.metrics)) else {
            return Verdict::Continue;
        };
        let mut history =
            earlier.unwrap_or(History { trial, time, sum: 0.0, count: 0, best: score, paused_at: 0.0 });
        history.time = time;
        history.sum += score;
        history.count += 1;
        history.best = history.best.max(score);

        let mut verdict = Verdict::Continue;
        if earlier.is_none_or(|earlier| Mark::of(earlier.time) < Mark::of(time)) {
            if seen.waits {
                verdict = self.judge(&history, seen);
            }
            let advance =
                Advance { trial, from: earlier.map(|earlier| earlier.point()), to: history.point() };
            self.file(&advance);
            advance.store(out);
        }
        if matches!(verdict, Verdict::Pause(_)) {
            history.paused_at = time;
            out.push(Action::Release { trial, order: 1.0 + time });
        }
        history.store(out);
        self.histories.insert(trial, history);
        verdict
    }
}
