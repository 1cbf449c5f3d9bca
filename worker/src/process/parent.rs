//! Owns the worker's side of a process that starts others on request: the keeper, or a template.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::process::Signal;
use tokio::sync::{oneshot, watch};

use super::inlet::{Inlet, Outlet};
use crate::protocol::{Death, FromParent, ToKeeper};

pub struct Parent {
    outlet: Outlet,
    /// `None` once the parent has gone.
    awaited: Rc<RefCell<Option<Awaited>>>,
    life: watch::Receiver<()>,
}

#[derive(Default)]
struct Awaited {
    starts: VecDeque<oneshot::Sender<Result<Child, String>>>,
    sweeps: VecDeque<oneshot::Sender<()>>,
    deaths: HashMap<i32, watch::Sender<Option<Death>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Refused(String),
    #[error("the process that was to fork it has ended")]
    ParentGone,
}

impl Parent {
    pub fn new(mut inlet: Inlet, outlet: Outlet) -> Self {
        let awaited = Rc::new(RefCell::new(Some(Awaited::default())));
        let (alive, life) = watch::channel(());
        let shared = awaited.clone();
        tokio::task::spawn_local(async move {
            while let Some(message) = inlet.message().await {
                shared.borrow_mut().as_mut().expect("only this task takes it").hear(message);
            }
            drop((shared.take(), alive));
        });
        Self { outlet, awaited, life }
    }

    pub fn is_alive(&self) -> bool {
        self.awaited.borrow().is_some()
    }

    pub async fn gone(&self) {
        let _ = self.life.clone().changed().await;
    }

    pub async fn start(
        &self,
        request: &impl serde::Serialize,
        descriptors: Vec<OwnedFd>,
    ) -> Result<Child, StartError> {
        let (sender, answer) = oneshot::channel();
        self.awaited.borrow_mut().as_mut().ok_or(StartError::ParentGone)?.starts.push_back(sender);
        self.outlet.request(request, descriptors);
        answer.await.map_err(|_| StartError::ParentGone)?.map_err(StartError::Refused)
    }

    /// Of the keeper: returns once all that dead trials have left behind is gone.
    pub async fn sweep(&self) {
        let (sender, answer) = oneshot::channel();
        match self.awaited.borrow_mut().as_mut() {
            Some(awaited) => awaited.sweeps.push_back(sender),
            None => return,
        }
        self.outlet.request(&ToKeeper::Sweep, Vec::new());
        let _ = answer.await;
    }
}

impl Awaited {
    fn hear(&mut self, message: FromParent) {
        let started = match message {
            FromParent::Started(pid) => {
                let (sender, fate) = watch::channel(None);
                self.deaths.insert(pid, sender);
                Ok(Child { pid, fate, was_killed: false })
            }
            FromParent::Refused(why) => Err(why),
            FromParent::Exited(death) => {
                return self.deaths.remove(&death.pid).iter().for_each(|fate| _ = fate.send(Some(death)));
            }
            FromParent::Swept => {
                return self.sweeps.pop_front().into_iter().for_each(|asker| _ = asker.send(()));
            }
        };
        if let Some(asker) = self.starts.pop_front() {
            drop(asker.send(started));
        }
    }
}

/// A started process, which is killed when this is dropped.
pub struct Child {
    pub pid: i32,
    /// Closed at its death.
    fate: watch::Receiver<Option<Death>>,
    was_killed: bool,
}

impl Child {
    /// `None` if its parent died first, and took it along.
    pub async fn death(&mut self) -> Option<Death> {
        while self.fate.changed().await.is_ok() {}
        *self.fate.borrow()
    }

    /// Once it is not, its id may be another process's.
    pub fn is_alive(&self) -> bool {
        self.fate.has_changed().is_ok()
    }

    /// Its descendants pass to the keeper, and die in the next sweep.
    pub fn kill(&mut self) {
        self.was_killed = true;
        if self.is_alive() {
            super::signal(self.pid, Signal::KILL);
        }
    }

    pub fn was_killed(&self) -> bool {
        self.was_killed
    }

    pub fn signal_tree(&self, signal: Signal) {
        if self.is_alive() {
            super::signal_tree(self.pid, signal);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
