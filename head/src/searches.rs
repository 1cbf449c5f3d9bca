//! Runs each slow searcher on a thread of its own, so that a suggestion never stalls the head.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};

use tunefork_core::cluster::{Event, Search};
use tunefork_core::driver::Instruction;
use tunefork_core::ids::{ExperimentId, RunId};
use tunefork_core::search::Searcher;

use crate::engine::Inbox;

pub struct Searches {
    inbox: Inbox,
    threads: HashMap<ExperimentId, Sender<Search>>,
}

impl Searches {
    pub fn new(inbox: Inbox) -> Self {
        Self { inbox, threads: HashMap::new() }
    }

    pub fn request(&mut self, run: RunId, search: Search) {
        if let Search::Start(searcher) = search {
            let ((sender, requests), inbox) = (channel(), self.inbox.clone());
            self.threads.insert(run.experiment, sender);
            std::thread::spawn(move || {
                let answer = |instruction| inbox.send_blocking(Event::Instruction(run, instruction));
                if catch_unwind(AssertUnwindSafe(|| serve(searcher, requests, answer))).is_err() {
                    answer(Instruction::Interrupt(
                        "the searcher failed; the head's log has the details".into(),
                    ));
                }
            });
        } else if let Some(thread) = self.threads.get(&run.experiment) {
            let _ = thread.send(search);
        }
    }

    pub fn end(&mut self, experiment: ExperimentId) {
        self.threads.remove(&experiment);
    }
}

fn serve(mut searcher: Box<dyn Searcher>, requests: Receiver<Search>, answer: impl Fn(Instruction)) {
    for request in requests {
        match request {
            Search::Observe(observation) => searcher.observe(observation),
            Search::Suggest(trial) => {
                answer(Instruction::Suggested { trial, suggestion: searcher.suggest(trial) })
            }
            Search::Start(next) => searcher = next,
        }
    }
}
