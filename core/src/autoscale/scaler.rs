//! Owns the autoscaler's state: what is stored of it, the providers' answers, and when to ask for a list.
//! What becomes of a machine is decided in `life`, and which ones are wanted in `demand`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::time::Duration;

use super::backoff::Backoff;
use super::machine::{Machine, Names, Phase, Record, Sighting};
use super::{
    Action, AutoscalerView, Life, Listed, MachineView, Outlook, Pace, Settings, StartError, Step, Terms,
};
use crate::document::{self, Unreadable};
use crate::time::Time;
use crate::view::WorkerView;

/// Every other key is a machine's name.
const NAMES_KEY: &str = "names";
const DECISIONS_SHOWN: usize = 100;
const LONGEST_START_PAUSE: Duration = Duration::from_secs(30 * 60);
pub(super) const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(120);
/// How long a machine is given to go away before it is stopped again.
const SHUTDOWN: Duration = Duration::from_secs(60);
/// A provider with no machines is listed this much less often, only to find strays.
const QUIET_POLLS: u32 = 30;

pub(super) struct Kind {
    pub terms: Terms,
    pub starts: Backoff,
    /// Its latest start was confirmed.
    pub trusted: bool,
}

impl Kind {
    pub fn fail(&mut self, error: String, now: Time) {
        self.trusted = false;
        self.starts.fail(error, LONGEST_START_PAUSE, now);
    }
}

pub(super) struct Provider {
    pace: Pace,
    /// How many lists were asked for.
    asked: u64,
    asked_at: Time,
    calling: bool,
    pub listed_at: Option<Time>,
    /// A start or a stop was answered since the latest list was asked for.
    stale: bool,
    pub lists: Backoff,
}

/// The workers of the machines that we started, by machine.
pub(super) type Crew<'a> = BTreeMap<&'a str, &'a WorkerView>;

pub struct Autoscaler {
    pub(super) names: Names,
    pub(super) kinds: Vec<Kind>,
    pub(super) providers: BTreeMap<String, Provider>,
    pub(super) machines: BTreeMap<String, Machine>,
    /// Reasons for starting nothing that were given already and still hold.
    pub(super) excuses: BTreeSet<String>,
    pub(super) next: Step,
    stored: BTreeMap<String, Vec<u8>>,
    decisions: VecDeque<(Time, String)>,
}

impl Autoscaler {
    /// Continues from the records of earlier steps. With none, `fresh_id` becomes this head's id.
    pub fn new(
        settings: Settings,
        stored: Vec<(String, Vec<u8>)>,
        fresh_id: u32,
        now: Time,
    ) -> Result<Self, Unreadable> {
        let kind = |terms| Kind { terms, starts: Backoff::default(), trusted: false };
        let provider = |pace| Provider {
            pace,
            asked: 0,
            asked_at: now,
            calling: false,
            listed_at: None,
            stale: true,
            lists: Backoff::default(),
        };
        let mut scaler = Self {
            names: Names::new(fresh_id),
            kinds: settings.types.into_iter().map(kind).collect(),
            providers: settings.providers.into_iter().map(|(name, pace)| (name, provider(pace))).collect(),
            machines: BTreeMap::new(),
            excuses: BTreeSet::new(),
            next: Step::default(),
            stored: stored.iter().cloned().collect(),
            decisions: VecDeque::new(),
        };
        for (key, bytes) in stored {
            if key == NAMES_KEY {
                scaler.names = document::decode(&bytes)?;
            } else {
                scaler.recall(key, document::decode(&bytes)?, now);
            }
        }
        Ok(scaler)
    }

    fn recall(&mut self, name: String, record: Record, now: Time) {
        let Some(provider) = self.providers.get(&record.provider) else {
            let provider = record.provider;
            return self.decide(format!(
                "cannot release {name}: `{provider}` is no longer configured, so stop it by hand"
            ));
        };
        let mut machine = Machine::new(record, now);
        if machine.is_on_its_way() {
            machine.may_lag_until = now + provider.pace.lag;
        }
        self.machines.insert(name, machine);
    }

    pub fn names(&self) -> &Names {
        &self.names
    }

    /// Decides what to do now. Call it after each answer, and about once a second.
    pub fn step(&mut self, outlook: &Outlook, now: Time) -> Step {
        let mut crew = Crew::new();
        for worker in &outlook.workers {
            // A worker that came back under a new id leaves its old self behind, disconnected.
            let Some(machine) = worker.machine.as_deref() else { continue };
            if worker.connected || !crew.contains_key(machine) {
                crew.insert(machine, worker);
            }
        }
        self.follow_machines(&crew, now);
        self.meet_demand(&outlook.demands, &crew, now);
        self.ask_for_lists(now);

        let mut step = take(&mut self.next);
        step.records = self.changed_records();
        self.decisions.extend(step.decisions.iter().map(|decision| (now, decision.clone())));
        self.decisions.drain(..self.decisions.len().saturating_sub(DECISIONS_SHOWN));
        step
    }

    /// Answers [`Action::Start`].
    pub fn started(&mut self, name: &str, outcome: Result<(), StartError>, now: Time) {
        let Some((machine, pace)) = self.answered(name) else { return };
        if machine.record.phase != Phase::Requested {
            return;
        }
        if outcome.as_ref().err().is_none_or(|error| error.timed_out) {
            machine.may_lag_until = now + pace.lag;
        }
        if outcome.is_ok() {
            machine.enter(Phase::Starting, now);
            machine.accounted_for = now;
        }
        let machine = &self.machines[name];
        let Some(kind) = self.kinds.iter_mut().find(|kind| machine.is(&kind.terms.machine_type.name)) else {
            return;
        };
        match outcome {
            Ok(()) => kind.trusted = true,
            Err(error) => {
                kind.fail(error.message.clone(), now);
                self.decide(format!("the start of {name} failed: {}", error.message));
            }
        }
    }

    /// Answers [`Action::Stop`]. An error counts only if the machine turns out to be still there.
    pub fn stopped(&mut self, name: &str, outcome: Result<(), String>, now: Time) {
        let Some((machine, _)) = self.answered(name) else { return };
        machine.stop_again = Some(if outcome.is_ok() { now + SHUTDOWN } else { now });
        machine.stop_error = outcome.err();
    }

    /// Answers [`Action::List`]. A failed list is no news: it never means that a machine has ended.
    pub fn listed(&mut self, provider_name: &str, outcome: Result<Vec<Listed>, String>, now: Time) {
        let Some(provider) = self.providers.get_mut(provider_name) else { return };
        provider.calling = false;
        let list = match outcome {
            Ok(list) => list,
            Err(error) => {
                let is_news = !provider.lists.is_failing();
                provider.lists.fail(error.clone(), LONGEST_RETRY_PAUSE, now);
                if is_news {
                    self.decide(format!(
                        "starting nothing on `{provider_name}` until it lists its machines: {error}"
                    ));
                }
                return;
            }
        };
        provider.lists = Backoff::default();
        provider.listed_at = Some(now);
        let (number, asked_at) = (provider.asked, provider.asked_at);

        let mut found = BTreeMap::new();
        for listed in list {
            let Some(serial) = self.names.serial(&listed.name) else { continue };
            self.names.skip_past(serial);
            // A provider that retried a start may hold a name twice. The one that lives counts.
            if matches!(listed.life, Life::Queued | Life::Up) || !found.contains_key(&listed.name) {
                found.insert(listed.name.clone(), listed);
            }
        }
        for (name, machine) in &mut self.machines {
            let listed = found.remove(name);
            if machine.record.provider == provider_name && !machine.calling && number >= machine.first_list {
                match listed {
                    Some(listed) => {
                        (machine.sighting, machine.may_lag_until) = (Sighting::Listed(listed), now)
                    }
                    None if asked_at >= machine.may_lag_until => machine.sighting = Sighting::Absent,
                    None => {}
                }
            }
        }
        for (name, listed) in found {
            if !matches!(listed.life, Life::Gone | Life::Preempted) {
                let record =
                    Record { machine_type: None, provider: provider_name.to_owned(), phase: Phase::Draining };
                self.decide(format!(
                    "releasing {name}: `{provider_name}` lists it, though we had given up on it"
                ));
                self.machines.insert(
                    name,
                    Machine { sighting: Sighting::Listed(listed), ..Machine::new(record, now) },
                );
            }
        }
    }

    pub fn view(&self, now: Time) -> AutoscalerView {
        let machine_view = |(name, machine): (&String, &Machine)| MachineView {
            name: name.clone(),
            machine_type: machine.record.machine_type.clone().unwrap_or_else(|| "unknown".to_owned()),
            state: match machine.record.phase {
                Phase::Requested => "requested".to_owned(),
                Phase::Starting if machine.life() == Some(Life::Queued) => {
                    format!("queued{}", machine.aside())
                }
                Phase::Starting => format!("starting{}", machine.aside()),
                Phase::Running => "running".to_owned(),
                Phase::Draining => "draining".to_owned(),
                Phase::Stopping => "stopping".to_owned(),
            },
        };
        let mut machines: Vec<_> = self.machines.iter().map(machine_view).collect();
        machines.sort_by_cached_key(|machine| self.names.serial(&machine.name));
        let lists =
            self.providers.iter().map(|(name, provider)| (format!("listing `{name}`"), &provider.lists));
        let starts = self
            .kinds
            .iter()
            .map(|kind| (format!("starting `{}`", kind.terms.machine_type.name), &kind.starts));
        let stops = self.machines.iter().map(|(name, machine)| (format!("stopping {name}"), &machine.stops));
        let errors =
            lists.chain(starts).chain(stops).filter_map(|(what, backoff)| backoff.describe(&what, now));
        AutoscalerView {
            machines,
            decisions: self.decisions.iter().cloned().collect(),
            errors: errors.collect(),
        }
    }

    pub(super) fn decide(&mut self, reason: String) {
        self.next.decisions.push(reason);
    }

    /// A list that was under way during a call says nothing of that machine.
    fn answered(&mut self, name: &str) -> Option<(&mut Machine, Pace)> {
        let machine = self.machines.get_mut(name)?;
        let provider = self.providers.get_mut(&machine.record.provider)?;
        provider.stale = true;
        machine.calling = false;
        machine.first_list = provider.asked + 1;
        machine.sighting = Sighting::Unknown;
        Some((machine, provider.pace))
    }

    fn ask_for_lists(&mut self, now: Time) {
        for (name, provider) in &mut self.providers {
            let has_machines = self.machines.values().any(|machine| machine.record.provider == *name);
            let poll = provider.pace.poll.saturating_mul(if has_machines { 1 } else { QUIET_POLLS });
            let is_due = provider.stale
                || provider.lists.is_failing()
                || provider.listed_at.is_none_or(|at| now - at >= poll);
            if is_due && !provider.calling && !provider.lists.is_paused(now) {
                provider.asked += 1;
                provider.asked_at = now;
                provider.calling = true;
                provider.stale = false;
                self.next.actions.push(Action::List { provider: name.clone() });
            }
        }
    }

    fn changed_records(&mut self) -> Vec<(String, Option<Vec<u8>>)> {
        let records =
            self.machines.iter().map(|(name, machine)| (name.clone(), document::encode(&machine.record)));
        let current = records.chain([(NAMES_KEY.to_owned(), document::encode(&self.names))]).collect();
        let before = std::mem::replace(&mut self.stored, current);
        let put = self.stored.iter().filter(|(key, bytes)| before.get(*key) != Some(bytes));
        let deleted = before.keys().filter(|key| !self.stored.contains_key(*key));
        put.map(|(key, bytes)| (key.clone(), Some(bytes.clone())))
            .chain(deleted.map(|key| (key.clone(), None)))
            .collect()
    }
}
