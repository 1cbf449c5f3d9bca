//! Population based training (Jaderberg et al., 2017): who waits at a boundary, who goes on, and when a
//! member becomes a clone of a better one.
//!
//! Members are compared only at the same boundary, `floor(t / interval)`, so a clone neither rewinds nor
//! skips.

mod bandit;
mod boundary;
pub mod mutations;
mod process;
mod tally;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use self::bandit::Bandit;
use self::boundary::{Boundary, Entry, Fate};
use self::tally::Tally;
use super::notes::{Note, Notes};
use super::ranking::Ranking;
use super::settings::Settings;
use super::yardstick::Yardstick;
use super::{Action, Exploit, Explore, PbtSpec, Scheduler, Seen, Stall, Verdict, rng_for};
use crate::attempt::Threshold;
use crate::ids::TrialNo;
use crate::reason::Invalid;

/// Floats tell no more boundaries apart. From here on, each result takes a member to the next.
const MAX_BOUNDARY: f64 = (1u64 << 53) as f64;

pub struct Pbt {
    spec: PbtSpec,
    yardstick: Yardstick,
    seed: u64,
    members: BTreeMap<TrialNo, Member>,
    /// The unfinished members by the boundary that they have reached, the furthest ahead first.
    reached: Ranking<(Reverse<u64>, TrialNo)>,
    /// The same, by the first boundary that they have yet to pass.
    unpassed: BTreeSet<(u64, TrialNo)>,
    held: BTreeSet<(u64, TrialNo)>,
    /// Those that some unfinished member has yet to pass.
    boundaries: BTreeMap<u64, Boundary>,
    /// Stays empty unless this is PB2.
    bandit: Bandit,
    tally: Tally,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Member {
    trial: TrialNo,
    /// The last one that it reached; 0 before the first.
    boundary: u64,
    state: State,
    /// The time and score that it went on from: its own at that boundary, or its donor's.
    start: Option<(f64, f64)>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    #[default]
    Training,
    /// At its boundary, until enough others have reached it.
    Held,
    /// At its boundary, until it gets a slot.
    Released,
    Ended,
}

impl Note for Member {
    const KIND: &str = "pbt/member";

    fn name(&self) -> impl Display {
        self.trial
    }
}

impl Member {
    fn unpassed(&self) -> u64 {
        self.boundary.saturating_add((self.state == State::Training).into())
    }
}

fn check(spec: &PbtSpec) -> Result<(), Invalid> {
    let settings = Settings(if matches!(spec.explore, Explore::Bandit { .. }) { "PB2" } else { "PBT" });
    settings.above("perturbation_interval", spec.interval, 0.0)?;
    settings.at_least("burn_in_period", spec.burn_in, 0.0)?;
    settings.within("quantile_fraction", spec.quantile_fraction, 0.0..=0.5)?;
    mutations::check(&spec.explore, settings)
}

impl Pbt {
    pub fn new(spec: &PbtSpec, seed: u64, notes: &Notes) -> Result<Self, Invalid> {
        check(spec)?;
        let mut pbt = Self {
            spec: spec.clone(),
            yardstick: Yardstick::new(&spec.time_attr, &spec.objective),
            seed,
            members: BTreeMap::new(),
            reached: Ranking::default(),
            unpassed: BTreeSet::new(),
            held: BTreeSet::new(),
            boundaries: BTreeMap::new(),
            bandit: Bandit::new(&spec.explore, notes)?,
            tally: Tally::read(notes)?.pop().unwrap_or_default(),
        };
        Member::read(notes)?.into_iter().for_each(|member| pbt.enter(member));
        for entry in Entry::read(notes)? {
            pbt.boundaries.entry(entry.boundary).or_default().insert(entry);
        }
        Ok(pbt)
    }

    fn member(&self, trial: TrialNo) -> Member {
        self.members.get(&trial).copied().unwrap_or(Member { trial, ..Member::default() })
    }

    /// Puts a member in the place of its earlier self.
    fn enter(&mut self, member: Member) {
        let trial = member.trial;
        if let Some(earlier) = self.members.insert(trial, member) {
            self.reached.remove(&(Reverse(earlier.boundary), trial));
            self.unpassed.remove(&(earlier.unpassed(), trial));
            self.held.remove(&(earlier.boundary, trial));
        }
        if member.state != State::Ended {
            self.reached.insert((Reverse(member.boundary), trial));
            self.unpassed.insert((member.unpassed(), trial));
        }
        if member.state == State::Held {
            self.held.insert((member.boundary, trial));
        }
    }

    fn update(&mut self, member: Member, out: &mut Vec<Action>) {
        member.store(out);
        self.enter(member);
    }

    fn next_stop(&self, member: &Member) -> f64 {
        ((member.boundary as f64 + 1.0) * self.spec.interval).max(self.spec.burn_in)
    }

    /// How many members must have reached a boundary before anyone goes on from it.
    fn quorum(&self) -> usize {
        let live = self.reached.len();
        if self.spec.synchronous { live } else { live.div_ceil(2).max(2).min(live) }
    }

    /// The last boundary that has its quorum.
    fn frontier(&mut self) -> u64 {
        self.reached.in_place(self.quorum()).map_or(0, |(Reverse(boundary), _)| boundary)
    }

    fn release_through(&mut self, last: u64, out: &mut Vec<Action>) {
        while let Some(&(boundary, trial)) = self.held.first().filter(|(boundary, _)| *boundary <= last) {
            self.update(Member { state: State::Released, ..self.member(trial) }, out);
            out.push(Action::Release { trial, order: boundary as f64 });
        }
    }

    /// Releases the members that have their quorum, and lets go of the boundaries that all have passed.
    fn settle(&mut self, out: &mut Vec<Action>) {
        let frontier = self.frontier();
        self.release_through(frontier, out);
        let needed = self.unpassed.first().map(|(boundary, _)| *boundary);
        while let Some(first) = self.boundaries.first_entry()
            && needed.is_none_or(|needed| *first.key() < needed)
        {
            first.remove().discard(out);
        }
    }

    /// What would become of a member if it went on from its boundary now.
    fn fate(&self, member: &Member, rng: &mut impl rand::Rng) -> Fate {
        let boundary = self.boundaries.get(&member.boundary);
        boundary.map_or(Fate::Alone, |boundary| boundary.fate(member.trial, self.spec.quantile_fraction, rng))
    }

    /// Lets a member go on from its boundary, as itself or as a clone.
    fn go_on(&mut self, mut member: Member, may_restart: bool, out: &mut Vec<Action>) -> Option<Exploit> {
        let mut rng = rng_for(self.seed, member.trial, member.boundary);
        let fate = self.fate(&member, &mut rng);
        if let (Fate::NoCheckpoint, Some((time, _))) = (&fate, member.start) {
            out.push(tally::no_checkpoint(&self.yardstick, time));
        }
        self.tally.decided(&fate, may_restart, out);
        let mut exploit = None;
        if let (Fate::Clone { donor, checkpoint }, true) = (fate, may_restart) {
            let mut config = donor.config.clone();
            let mut redraw = Vec::new();
            match &self.spec.explore {
                Explore::Perturb { mutations, resample_probability, factors } => {
                    redraw =
                        mutations::perturb(&mut config, mutations, *resample_probability, factors, &mut rng);
                }
                Explore::Bandit { .. } => self.bandit.pick(&mut config, &donor, &mut rng, out),
            }
            member.start = Some((donor.time, donor.score));
            exploit = Some(Exploit { checkpoint, donor_config: donor.config, config, redraw });
        }
        self.update(Member { state: State::Training, ..member }, out);
        exploit
    }

    /// The verdict on a member that has just been entered at its boundary.
    fn arrived(&mut self, member: Member, time: f64, others_wait: bool, out: &mut Vec<Action>) -> Verdict {
        let place = format!("{} (boundary {})", self.yardstick.when(time), member.boundary);
        if self.frontier() < member.boundary {
            let (quorum, live) = (self.quorum(), self.reached.len());
            return Verdict::Pause(format!(
                "PBT holds it at {place} until {quorum} of the {live} members have come as far"
            ));
        }
        let someone_behind = self.reached.last().is_some_and(|(Reverse(last), _)| last < member.boundary);
        if others_wait && someone_behind {
            return Verdict::Pause(format!(
                "PBT paused it at {place}, so that members further behind go first"
            ));
        }
        if matches!(
            self.fate(&member, &mut rng_for(self.seed, member.trial, member.boundary)),
            Fate::Clone { .. }
        ) {
            return Verdict::Pause(format!("PBT paused it at {place}, where it is among the worst members"));
        }
        self.go_on(member, true, out);
        Verdict::Continue
    }
}

impl Scheduler for Pbt {
    fn is_population(&self) -> bool {
        true
    }

    fn pauses(&self) -> bool {
        true
    }

    /// One that is run again keeps its boundary: it may resume between two, where it cannot be compared.
    fn admitted(&mut self, trial: TrialNo, out: &mut Vec<Action>) {
        self.update(Member { state: State::Training, start: None, ..self.member(trial) }, out);
    }

    fn gate(&self, trial: TrialNo) -> Option<Threshold> {
        self.yardstick.gate(self.next_stop(&self.member(trial)))
    }

    fn reported(&mut self, seen: Seen<'_>, out: &mut Vec<Action>) -> Verdict {
        let Some(time) = self.yardstick.time(seen.metrics) else { return Verdict::Continue };
        let earlier = self.member(seen.trial);
        let due = seen.waits && time >= self.next_stop(&earlier);
        let Some(score) = self.yardstick.score(seen.metrics).filter(|_| due) else {
            self.tally.progressed(time, out);
            return Verdict::Continue;
        };
        let boundary =
            ((time / self.spec.interval).min(MAX_BOUNDARY) as u64).max(earlier.boundary.saturating_add(1));
        let (trial, checkpoint) = (seen.trial, seen.checkpoint);
        let entry = Entry { boundary, trial, time, score, checkpoint, config: seen.config.clone() };
        entry.keep(out);
        if let Some(start) = earlier.start {
            self.bandit.observe(start, &entry, out);
        }
        self.tally.arrived(out);
        self.boundaries.entry(boundary).or_default().insert(entry);
        let member = Member { trial, boundary, state: State::Held, start: Some((time, score)) };
        self.update(member, out);
        let verdict = self.arrived(member, time, seen.others_wait, out);
        self.settle(out);
        verdict
    }

    fn resuming(&mut self, trial: TrialNo, may_restart: bool, out: &mut Vec<Action>) -> Option<Exploit> {
        let member = Some(self.member(trial)).filter(|member| member.state == State::Released)?;
        let exploit = self.go_on(member, may_restart, out);
        self.settle(out);
        exploit
    }

    fn ended(&mut self, trial: TrialNo, out: &mut Vec<Action>) {
        self.update(Member { state: State::Ended, ..self.member(trial) }, out);
        self.settle(out);
    }

    fn stalled(&mut self, _stall: Stall, out: &mut Vec<Action>) {
        if let Some(&(boundary, _)) = self.held.first() {
            self.release_through(boundary, out);
        }
    }

    fn finished(&mut self, out: &mut Vec<Action>) {
        std::mem::take(&mut self.boundaries).into_values().for_each(|boundary| boundary.discard(out));
        out.extend(self.tally.never_acted(&self.spec, &self.yardstick, self.members.len()));
    }
}
