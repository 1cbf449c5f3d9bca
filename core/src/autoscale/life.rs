//! Owns each machine's way from requested to gone, by what its provider and its worker show.
//! Every way out leads through a stop and a list that lacks the machine, so none is leaked.

use std::time::Duration;

use super::machine::{Machine, Phase, Sighting};
use super::scaler::{Autoscaler, Crew, Kind, LONGEST_RETRY_PAUSE};
use super::{Action, Life, Step};
use crate::time::{Time, format_duration, seconds};
use crate::view::WorkerView;
use crate::worker::Drain;

/// A machine that ends by itself sooner than this after joining counts against its type.
const INFANCY: Duration = Duration::from_secs(60);

impl Autoscaler {
    pub(super) fn follow_machines(&mut self, crew: &Crew, now: Time) {
        let Self { machines, kinds, providers, next, .. } = self;
        machines.retain(|name, machine| {
            let kind = kinds.iter_mut().find(|kind| machine.is(&kind.terms.machine_type.name));
            let has_news =
                providers.get(&machine.record.provider).is_some_and(|provider| !provider.lists.is_failing());
            let worker = crew.get(name.as_str()).copied();
            Follower { name, machine, kind, worker, has_news, next, now }.follow()
        });
    }
}

struct Follower<'a> {
    name: &'a str,
    machine: &'a mut Machine,
    /// `None` for a stray, or a type that has left the configuration.
    kind: Option<&'a mut Kind>,
    worker: Option<&'a WorkerView>,
    /// Its provider's list works.
    has_news: bool,
    next: &'a mut Step,
    now: Time,
}

impl Follower<'_> {
    /// Returns whether there is still a machine to follow.
    fn follow(mut self) -> bool {
        match (self.machine.record.phase, self.worker.filter(|worker| worker.connected)) {
            (Phase::Stopping, _) => {}
            (_, Some(worker)) => self.with_worker(worker),
            (_, None) => self.without_worker(),
        }
        self.machine.record.phase != Phase::Stopping || self.stop()
    }

    /// A connected worker is better evidence than any list.
    fn with_worker(&mut self, worker: &WorkerView) {
        let (name, now) = (self.name, self.now);
        self.machine.accounted_for = now;
        if self.machine.is_on_its_way() {
            self.say(format!("{name} has joined"));
            self.machine.enter(Phase::Running, now);
            self.machine.joined_at = Some(now);
            self.machine.useful_at = now;
            if let Some(kind) = &mut self.kind {
                kind.starts.recover();
                kind.trusted = true;
            }
        }
        if worker.trials > 0 {
            self.machine.useful_at = now;
            self.machine.has_had_trials = true;
        }
        match (self.machine.record.phase, &mut self.kind) {
            (Phase::Draining, _) if !worker.draining => {
                self.next.actions.push(Action::Drain(worker.id, Drain::Finish))
            }
            (Phase::Draining, _) if worker.trials == 0 => self.machine.enter(Phase::Stopping, now),
            (Phase::Draining, Some(_)) => {
                self.say(format!("keeping {name}: a trial reached it before it was drained"));
                self.next.actions.push(Action::Drain(worker.id, Drain::Undo));
                self.machine.enter(Phase::Running, now);
            }
            (Phase::Running, None) => {
                self.say(format!(
                    "releasing {name} when its trials have ended: its type is no longer configured"
                ));
                self.machine.enter(Phase::Draining, now);
            }
            (Phase::Running, Some(kind)) if worker.trials > 0 && now - self.machine.since >= INFANCY => {
                kind.starts.forgive();
            }
            _ => {}
        }
    }

    fn without_worker(&mut self) {
        let (name, now, aside) = (self.name, self.now, self.machine.aside());
        if self.machine.has_ended() {
            return self.ended();
        }
        if self.machine.is_on_its_way() && matches!(self.machine.life(), None | Some(Life::Queued)) {
            self.machine.accounted_for = now;
        }
        let Some(life) = self.machine.life().filter(|_| self.has_news) else { return };
        if self.machine.record.phase == Phase::Requested {
            self.say(format!("{name} was started after all"));
            self.machine.enter(Phase::Starting, now);
            self.machine.accounted_for = now;
        }
        let Some(terms) = self.kind.as_ref().map(|kind| &kind.terms) else {
            // Its worker may be on its way back after a restart of the head, with trials.
            if self.worker.is_none_or(|worker| worker.trials == 0) {
                self.machine.enter(Phase::Stopping, now);
            }
            return;
        };
        let (join_timeout, queue_timeout) = (terms.join_timeout, terms.queue_timeout);
        let on_its_way = self.machine.is_on_its_way();
        if on_its_way && life == Life::Queued {
            if now - self.machine.since >= queue_timeout {
                self.give_up(
                    format!("{name} was still queued after {}{aside}", format_duration(queue_timeout)),
                    true,
                );
            }
        } else if now - self.machine.accounted_for >= join_timeout {
            let what = if on_its_way { "did not join within" } else { "has been away for" };
            self.give_up(
                format!("the worker of {name} {what} {}{aside}", format_duration(join_timeout)),
                on_its_way,
            );
        }
    }

    fn ended(&mut self) {
        let (name, aside) = (self.name, self.machine.aside());
        let wall_time = self.kind.as_ref().and_then(|kind| kind.terms.machine_type.wall_time_s);
        let infancy = wall_time.map_or(INFANCY, |all| INFANCY.min(seconds(all) / 4));
        let is_young = self.machine.joined_at.is_some_and(|joined| self.now - joined < infancy);
        match self.machine.record.phase {
            _ if self.machine.life() == Some(Life::Preempted) => {
                self.give_up(format!("{name} was taken back by its provider{aside}"), false);
            }
            // Its failed start was counted, and explained, when it failed.
            Phase::Requested if self.machine.sighting == Sighting::Absent => {
                self.machine.enter(Phase::Stopping, self.now)
            }
            Phase::Requested | Phase::Starting if self.worker.is_some() => {
                self.give_up(format!("{name} has ended{aside}"), true)
            }
            Phase::Requested | Phase::Starting => {
                self.give_up(format!("{name} ended before its worker joined{aside}"), true)
            }
            Phase::Running => self.give_up(format!("{name} has ended{aside}"), is_young),
            Phase::Draining | Phase::Stopping => self.machine.enter(Phase::Stopping, self.now),
        }
    }

    fn give_up(&mut self, reason: String, blames_type: bool) {
        if let Some(kind) = self.kind.as_mut().filter(|_| blames_type) {
            kind.fail(reason.clone(), self.now);
        }
        self.say(reason);
        self.machine.enter(Phase::Stopping, self.now);
    }

    /// Returns whether the machine is still there.
    fn stop(&mut self) -> bool {
        let (name, now) = (self.name, self.now);
        let has_ended = self.machine.has_ended();
        match self.worker {
            Some(worker) if worker.connected && !worker.draining => {
                self.next.actions.push(Action::Drain(worker.id, Drain::Now))
            }
            Some(worker) if !worker.connected && has_ended => {
                self.next.actions.push(Action::Forget(worker.id))
            }
            _ => {}
        }
        if self.machine.calling {
            return true;
        }
        if let Some(again) = self.machine.stop_again {
            let is_connected = self.worker.is_some_and(|worker| worker.connected);
            if has_ended && self.machine.life() != Some(Life::Dead) && !is_connected {
                self.say(format!("{name} is gone"));
                return false;
            }
            if self.machine.sighting == Sighting::Unknown || now < again {
                return true;
            }
            if let Some(error) = self.machine.stop_error.take() {
                self.machine.stops.fail(error, LONGEST_RETRY_PAUSE, now);
            }
        }
        if !self.machine.stops.is_paused(now) {
            self.machine.calling = true;
            self.next.actions.push(Action::Stop {
                provider: self.machine.record.provider.clone(),
                machine: name.to_owned(),
            });
        }
        true
    }

    fn say(&mut self, reason: String) {
        self.next.decisions.push(reason);
    }
}
