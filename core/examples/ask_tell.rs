//! Drives a searcher over stdin and stdout, for `bench/search_quality.py`.
//!
//! The first line in is `{"search": .., "space": .., "trials": ..}`. Then, for each trial, a config goes out as
//! a line of JSON and its loss comes back as a line.

use std::error::Error;

use serde::Deserialize;
use tunefork_core::ids::TrialNo;
use tunefork_core::search::{Observation, SearchSpec, Suggestion};
use tunefork_core::space::Space;
use tunefork_core::spec::{Mode, Objective};

#[derive(Deserialize)]
struct Request {
    search: SearchSpec,
    space: Space,
    trials: u64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut lines = std::io::stdin().lines();
    let mut next_line = || lines.next().unwrap_or_else(|| Err(std::io::ErrorKind::UnexpectedEof.into()));
    let request: Request = serde_json::from_str(&next_line()?)?;
    let objectives = [Objective { metric: "loss".to_owned(), mode: Mode::Min }];
    let mut searcher = request.search.build(&request.space, &objectives)?;
    for trial in (0..request.trials).map(TrialNo) {
        let Suggestion::Run(proposal) = searcher.suggest(trial) else { break };
        println!("{}", serde_json::to_string(&proposal.config)?);
        let loss: f64 = next_line()?.parse()?;
        searcher.observe(Observation::Started { trial, point: proposal.point });
        searcher.observe(Observation::Ended { trial, scores: Some(vec![-loss]) });
    }
    Ok(())
}
