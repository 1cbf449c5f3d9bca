//! Stands in for the state machine around a scheduler, and checks the contract at every call.

use std::collections::BTreeSet;
use std::fmt::Debug;

use super::*;

const SEED: u64 = 11;

pub struct Desk {
    spec: SchedulerSpec,
    pub scheduler: Box<dyn Scheduler>,
    /// Gets the same calls, but is built anew from the notes at every `rebuild_every`th.
    twin: Box<dyn Scheduler>,
    pub rebuild_every: u64,
    calls: u64,
    pub notes: BTreeMap<String, Vec<u8>>,
    pub notices: BTreeMap<String, String>,
    pub pinned: BTreeSet<CheckpointId>,
    pub held: BTreeSet<u64>,
    /// With their order, until they resume.
    pub released: BTreeMap<u64, f64>,
    /// The trials that the scheduler stopped, and why.
    pub stopped: BTreeMap<u64, String>,
    /// What `report` tells the scheduler.
    pub saves: bool,
    pub others_wait: bool,
}

/// The checkpoint that `Desk::report` sends at a time.
pub fn checkpoint(trial: u64, time: u32) -> CheckpointId {
    CheckpointId { trial: TrialNo(trial), index: time }
}

impl Desk {
    /// With the first `trials` admitted.
    pub fn new(spec: SchedulerSpec, trials: u64) -> Self {
        let build = || spec.build(SEED, &BTreeMap::new()).unwrap();
        let mut desk = Self {
            scheduler: build(),
            twin: build(),
            spec,
            rebuild_every: 1,
            calls: 0,
            notes: BTreeMap::new(),
            notices: BTreeMap::new(),
            pinned: BTreeSet::new(),
            held: BTreeSet::new(),
            released: BTreeMap::new(),
            stopped: BTreeMap::new(),
            saves: true,
            others_wait: false,
        };
        (0..trials).for_each(|trial| desk.admit(trial));
        desk
    }

    fn ask<T: PartialEq + Debug>(
        &mut self,
        call: impl Fn(&mut dyn Scheduler, &mut Vec<Action>) -> T,
    ) -> (T, Vec<Action>) {
        self.calls += 1;
        if self.calls.is_multiple_of(self.rebuild_every) {
            self.twin = self.spec.build(SEED, &self.notes).unwrap();
        }
        let [own, twins] = [&mut self.scheduler, &mut self.twin].map(|scheduler| {
            let mut out = Vec::new();
            (call(scheduler.as_mut(), &mut out), out)
        });
        assert_eq!(own, twins, "built again from its notes, it decides otherwise");
        own
    }

    fn apply(&mut self, actions: Vec<Action>) {
        let mut stopped = Vec::new();
        for action in actions {
            match action {
                Action::Release { trial, order } => {
                    assert!(self.held.remove(&trial.0), "released {trial}, which is not held");
                    assert!(order.is_finite());
                    self.released.insert(trial.0, order);
                }
                Action::Stop { trial, why } => {
                    assert!(self.held.remove(&trial.0), "stopped {trial}, which is not held");
                    stopped.push((trial.0, why));
                }
                Action::Pin(checkpoint) => drop(self.pinned.insert(checkpoint)),
                Action::Unpin(checkpoint) => assert!(self.pinned.remove(&checkpoint)),
                Action::Notice { key, text } => {
                    assert!(text.contains("\n\nhint: "), "{text}");
                    self.notices.entry(key).or_insert(text);
                }
                Action::Note { key, data: Some(data) } => {
                    assert!(data.len() < 300, "the note `{key}` has {} bytes", data.len());
                    self.notes.insert(key, data);
                }
                Action::Note { key, data: None } => assert!(self.notes.remove(&key).is_some()),
            }
        }
        stopped.into_iter().for_each(|(trial, why)| self.stop(trial, why));
    }

    fn tell(&mut self, call: impl Fn(&mut dyn Scheduler, &mut Vec<Action>)) {
        let ((), actions) = self.ask(call);
        self.apply(actions);
    }

    fn stop(&mut self, trial: u64, why: String) {
        assert!(why.contains(|c: char| c.is_ascii_digit()), "a reason with no figure: {why}");
        self.stopped.insert(trial, why);
        self.end(trial);
    }

    pub fn admit(&mut self, trial: u64) {
        self.tell(|scheduler, out| scheduler.admitted(TrialNo(trial), out));
    }

    pub fn gate(&mut self, trial: u64) -> Option<Threshold> {
        let (gate, _) = self.ask(|scheduler, _| scheduler.gate(TrialNo(trial)));
        gate.inspect(|gate| assert!(gate.at_least.is_finite()))
    }

    pub fn gate_time(&mut self, trial: u64) -> Option<f64> {
        self.gate(trial).map(|gate| gate.at_least)
    }

    pub fn see(&mut self, seen: Seen<'_>) -> Verdict {
        let (verdict, actions) = self.ask(|scheduler, out| scheduler.reported(seen, out));
        assert!(seen.waits || verdict == Verdict::Continue, "{verdict:?} for a trial that does not wait");
        if matches!(verdict, Verdict::Pause(_)) {
            self.held.insert(seen.trial.0);
        }
        self.apply(actions);
        if let Verdict::Stop(why) = &verdict {
            self.stop(seen.trial.0, why.clone());
        }
        verdict
    }

    /// A result from a trial whose rate is a tenth of its number. It waits if its gate fires.
    pub fn report_metrics(&mut self, trial: u64, metrics: &Value) -> String {
        let waits = self.gate(trial).is_some_and(|gate| metrics.number(&gate.key) >= Some(gate.at_least));
        said(self.see(Seen {
            trial: TrialNo(trial),
            config: &config(trial as f64 / 10.0),
            metrics,
            checkpoint:
                metrics.number(ITERATION).filter(|_| self.saves).map(|time| checkpoint(trial, time as u32)),
            waits,
            others_wait: self.others_wait,
        }))
    }

    pub fn report(&mut self, trial: u64, time: impl Into<f64>, score: impl Into<Value>) -> String {
        self.report_metrics(trial, &result(time.into(), score))
    }

    pub fn resume_if(&mut self, trial: u64, may_restart: bool) -> Option<Exploit> {
        self.released.remove(&trial).expect("only a released trial resumes");
        let (exploit, actions) =
            self.ask(|scheduler, out| scheduler.resuming(TrialNo(trial), may_restart, out));
        if let Some(Exploit { checkpoint, .. }) = &exploit {
            assert!(may_restart);
            assert!(
                checkpoint.trial.0 == trial || self.pinned.contains(checkpoint),
                "{checkpoint:?} is not pinned"
            );
        }
        self.apply(actions);
        exploit
    }

    pub fn resume(&mut self, trial: u64) -> Option<Exploit> {
        self.resume_if(trial, true)
    }

    pub fn end(&mut self, trial: u64) {
        self.held.remove(&trial);
        self.released.remove(&trial);
        self.tell(|scheduler, out| scheduler.ended(TrialNo(trial), out));
    }

    pub fn stall(&mut self, stall: Stall) {
        let held = self.held.len();
        self.tell(|scheduler, out| scheduler.stalled(stall, out));
        assert!(self.held.len() < held, "it let nobody go when stalled");
    }

    pub fn finish(&mut self) {
        self.tell(|scheduler, out| scheduler.finished(out));
    }

    pub fn released(&self) -> Vec<u64> {
        self.released.keys().copied().collect()
    }
}
