//! `tpe_speed DIMENSIONS TRIALS SEED` minimises a sphere with TPE and prints the best loss, for
//! `bench/search_speed.py` to time.

use std::error::Error;

use tunefork_core::ids::TrialNo;
use tunefork_core::search::{Algorithm, Observation, SearchSpec, Suggestion};
use tunefork_core::space::Space;
use tunefork_core::spec::{Mode, Objective};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<u64> = std::env::args().skip(1).map(|text| text.parse()).collect::<Result<_, _>>()?;
    let [dimensions, trials, seed] = arguments[..] else {
        return Err("usage: tpe_speed DIMENSIONS TRIALS SEED".into());
    };
    let keys: Vec<_> = (0..dimensions).map(|dim| format!("x{dim}")).collect();
    let range = Space::Float { low: -5.0, high: 5.0, log: false, step: None };
    let space = Space::Map(keys.iter().map(|key| (key.clone(), range.clone())).collect());
    let search = SearchSpec { algorithm: Algorithm::Tpe { startup: None }, seed, ..SearchSpec::default() };
    let mut searcher = search.build(&space, &[Objective { metric: "loss".to_owned(), mode: Mode::Min }])?;

    let mut best = f64::INFINITY;
    for trial in (0..trials).map(TrialNo) {
        let Suggestion::Run(proposal) = searcher.suggest(trial) else {
            return Err("TPE gave no config".into());
        };
        let loss: f64 =
            keys.iter().filter_map(|key| proposal.config.number(key)).map(|x| (x - 1.0).powi(2)).sum();
        best = best.min(loss);
        searcher.observe(Observation::Started { trial, point: proposal.point });
        searcher.observe(Observation::Ended { trial, scores: Some(vec![-loss]) });
    }
    println!("{best}");
    Ok(())
}
