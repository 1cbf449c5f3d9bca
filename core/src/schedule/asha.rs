//! Asynchronous successive halving (Li et al., 2020): a trial is judged at each rung against those that were
//! there before it. It is stopped on the spot or, in the paper's form, paused until it earns promotion.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use serde::{Deserialize, Serialize};

use super::notes::{Note, Notes};
use super::ranking::{Ranking, Standing};
use super::settings::{MAX_RUNGS, Settings};
use super::yardstick::{WORST, Yardstick, figure};
use super::{Action, AshaSpec, Scheduler, Seen, Stall, Verdict, rng_for};
use crate::attempt::Threshold;
use crate::ids::TrialNo;
use crate::reason::Invalid;

pub struct Asha {
    spec: AshaSpec,
    yardstick: Yardstick,
    seed: u64,
    /// The time of each level. Bracket `s` has a rung at every level from `s` on.
    levels: Vec<f64>,
    brackets: WeightedIndex<f64>,
    /// By level, then bracket.
    rungs: BTreeMap<(usize, usize), Rung>,
    latest: BTreeMap<TrialNo, Arrival>,
}

#[derive(Default)]
struct Rung {
    field: Ranking<Standing>,
    held: BTreeSet<Standing>,
}

/// A trial's score at a rung.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Arrival {
    trial: TrialNo,
    bracket: usize,
    level: usize,
    score: f64,
    held: bool,
}

impl Note for Arrival {
    const KIND: &str = "asha";

    fn name(&self) -> impl Display {
        format!("{}/{}", self.trial, self.level)
    }
}

impl Arrival {
    fn standing(&self) -> Standing {
        Standing { score: self.score, trial: self.trial }
    }
}

impl Rung {
    /// The best held trial, if it is among the first `places`.
    fn promotable(&mut self, places: usize) -> Option<TrialNo> {
        let best = *self.held.first()?;
        self.field.leads(best, places).then_some(best.trial)
    }
}

impl Asha {
    pub fn new(spec: &AshaSpec, seed: u64, notes: &Notes) -> Result<Self, Invalid> {
        let settings = Settings("ASHA");
        settings.above("max_t", spec.max_t, 0.0)?;
        settings.above("grace_period", spec.grace_period, 0.0)?;
        settings.above("reduction_factor", spec.reduction_factor, 1.0)?;
        settings.within("brackets", spec.brackets.into(), 1.0..=MAX_RUNGS as f64)?;
        if spec.grace_period > spec.max_t {
            let cause = format!("`grace_period` ({}) is above `max_t` ({})", spec.grace_period, spec.max_t);
            return Err(settings.refuse(&cause, "lower grace_period, or raise max_t"));
        }
        let levels: Vec<f64> = (0..=MAX_RUNGS)
            .map(|level| spec.grace_period * libm::pow(spec.reduction_factor, level as f64))
            .take_while(|time| *time <= spec.max_t)
            .collect();
        if levels.len() > MAX_RUNGS {
            return Err(settings.too_many_rungs(spec.reduction_factor, spec.max_t));
        }
        // Each bracket weighs e to the number of its rungs, relative to the first.
        let weights =
            (0..spec.brackets as usize).map(|bracket| libm::exp(-(bracket.min(levels.len()) as f64)));
        let mut asha = Self {
            spec: spec.clone(),
            yardstick: Yardstick::new(&spec.time_attr, &spec.objective),
            seed,
            brackets: WeightedIndex::new(weights).expect("the first bracket weighs 1"),
            levels,
            rungs: BTreeMap::new(),
            latest: BTreeMap::new(),
        };
        let mut arrivals = Arrival::read(notes)?;
        arrivals.retain(|arrival| arrival.level < asha.levels.len());
        arrivals.sort_by_key(|arrival| arrival.level);
        arrivals.into_iter().for_each(|arrival| asha.enter(arrival));
        Ok(asha)
    }

    /// The trial's bracket, and the level of its next rung.
    fn position(&self, trial: TrialNo) -> (usize, usize) {
        match self.latest.get(&trial) {
            Some(arrival) => (arrival.bracket, arrival.level + 1),
            None if self.spec.brackets == 1 => (0, 0),
            None => {
                let bracket = rng_for(self.seed, trial, 0).sample(&self.brackets);
                (bracket, bracket)
            }
        }
    }

    fn rung(&mut self, arrival: &Arrival) -> &mut Rung {
        self.rungs.entry((arrival.level, arrival.bracket)).or_default()
    }

    fn enter(&mut self, arrival: Arrival) {
        let rung = self.rung(&arrival);
        rung.field.insert(arrival.standing());
        if arrival.held {
            rung.held.insert(arrival.standing());
        }
        self.latest.insert(arrival.trial, arrival);
    }

    /// Stops holding a trial, and says where it was held.
    fn let_go(&mut self, trial: TrialNo, out: &mut Vec<Action>) -> Option<Arrival> {
        let arrival = self.latest.get_mut(&trial).filter(|arrival| arrival.held)?;
        arrival.held = false;
        let arrival = *arrival;
        arrival.store(out);
        self.rung(&arrival).held.remove(&arrival.standing());
        Some(arrival)
    }

    fn stop_or_pass(&mut self, arrival: Arrival, out: &mut Vec<Action>) -> Verdict {
        let share = 1.0 / self.spec.reduction_factor;
        let field = &mut self.rung(&arrival).field;
        let (cutoff, earlier) = (field.cutoff(share), field.len());
        self.enter(arrival);
        arrival.store(out);
        match cutoff {
            Some(cutoff) if arrival.score < cutoff => Verdict::Stop(format!(
                "ASHA stopped it at {}: its {} missed the cut-off of {}, set by {earlier} earlier {}",
                self.yardstick.when(self.levels[arrival.level]),
                self.yardstick.what(arrival.score),
                self.yardstick.reading(cutoff),
                if earlier == 1 { "trial" } else { "trials" },
            )),
            _ => Verdict::Continue,
        }
    }

    fn pause_or_promote(&mut self, mut arrival: Arrival, out: &mut Vec<Action>) -> Verdict {
        let factor = self.spec.reduction_factor;
        let field = &mut self.rung(&arrival).field;
        field.insert(arrival.standing());
        let arrived = field.len();
        let places = (arrived as f64 / factor) as usize;
        arrival.held = !field.leads(arrival.standing(), places);
        self.enter(arrival);
        arrival.store(out);
        while let Some(trial) = self.rung(&arrival).promotable(places) {
            self.promote(trial, out);
        }
        if !arrival.held {
            return Verdict::Continue;
        }
        Verdict::Pause(format!(
            "ASHA holds it at {} until its {} is among the best 1 in {} there ({arrived} arrived so far)",
            self.yardstick.when(self.levels[arrival.level]),
            self.yardstick.what(arrival.score),
            figure(factor),
        ))
    }

    fn promote(&mut self, trial: TrialNo, out: &mut Vec<Action>) {
        if let Some(arrival) = self.let_go(trial, out) {
            // Higher rungs first, and all before new trials.
            out.push(Action::Release { trial, order: -1.0 - arrival.level as f64 });
        }
    }

    fn give_up(&mut self, trial: TrialNo, stall: Stall, out: &mut Vec<Action>) {
        let Some(arrival) = self.let_go(trial, out) else { return };
        let arrived = self.rung(&arrival).field.len();
        let why = format!(
            "ASHA did not promote it from {}: its {} was not among the best {} of {arrived} there, and {}",
            self.yardstick.when(self.levels[arrival.level]),
            self.yardstick.what(arrival.score),
            (arrived as f64 / self.spec.reduction_factor).ceil(),
            match stall {
                Stall::Exhausted => "no more trials were to come",
                Stall::Capped => "the limit on concurrent trials kept new ones out",
                Stall::NoRoom => "other trials needed the room",
            },
        );
        out.push(Action::Stop { trial, why });
    }
}

impl Scheduler for Asha {
    fn pauses(&self) -> bool {
        self.spec.promote
    }

    fn gate(&self, trial: TrialNo) -> Option<Threshold> {
        let rung = self.levels.get(self.position(trial).1).copied();
        self.yardstick.gate(rung.or(self.spec.stop_last_trials.then_some(self.spec.max_t))?)
    }

    fn reported(&mut self, seen: Seen<'_>, out: &mut Vec<Action>) -> Verdict {
        let Some(time) = self.yardstick.time(seen.metrics).filter(|_| seen.waits) else {
            return Verdict::Continue;
        };
        if self.spec.stop_last_trials && time >= self.spec.max_t {
            return Verdict::Stop(format!(
                "it reached ASHA's max_t, {}",
                self.yardstick.when(self.spec.max_t)
            ));
        }
        let (bracket, next) = self.position(seen.trial);
        let reached = self.levels.partition_point(|level| *level <= time);
        let Some(score) = self.yardstick.score(seen.metrics).filter(|_| reached > next) else {
            return Verdict::Continue;
        };
        if score == WORST {
            return Verdict::Stop(self.yardstick.hopeless("ASHA", time, seen.metrics));
        }
        let arrival = Arrival { trial: seen.trial, bracket, level: reached - 1, score, held: false };
        if self.spec.promote { self.pause_or_promote(arrival, out) } else { self.stop_or_pass(arrival, out) }
    }

    fn ended(&mut self, trial: TrialNo, out: &mut Vec<Action>) {
        self.let_go(trial, out);
    }

    /// No arrival can open a place now, so places are rounded up: even a small search takes a trial to the
    /// top.
    fn stalled(&mut self, stall: Stall, out: &mut Vec<Action>) {
        let factor = self.spec.reduction_factor;
        let next_best = |rung: &mut Rung| rung.promotable((rung.field.len() as f64 / factor).ceil() as usize);
        if let Some(trial) = self.rungs.values_mut().find_map(next_best) {
            return self.promote(trial, out);
        }
        let worst_first = self.rungs.values().flat_map(|rung| rung.held.iter().rev()).map(|held| held.trial);
        let count = if stall == Stall::Exhausted { usize::MAX } else { 1 };
        for trial in worst_first.take(count).collect::<Vec<_>>() {
            self.give_up(trial, stall, out);
        }
    }
}
