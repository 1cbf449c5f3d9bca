//! Runs the autoscaler of `core`: shows it the cluster, stores what it records, then calls the providers.
//! Decides nothing itself.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use tokio::task::JoinSet;
use tunefork_core::autoscale::{Action, Autoscaler, AutoscalerView, Listed, Settings, StartError};
use tunefork_core::time::Time;

use crate::config::Config;
use crate::engine::Engine;
use crate::providers::{Kind, Site};

const TICK: Duration = Duration::from_millis(500);

/// What a started worker needs to know of its head.
pub struct Head {
    pub address: String,
    pub token_file: PathBuf,
    pub state: PathBuf,
}

enum Answer {
    Started(String, Result<(), StartError>),
    Stopped(String, Result<(), String>),
    Listed(String, Result<Vec<Listed>, String>),
}

/// Runs for as long as the head does. Machines are left running when it ends, for the next start to find.
pub async fn run(config: Config, engine: Engine, head: Head) {
    if config.providers_in_use().is_empty() {
        return;
    }
    if let Err(error) = scale(config, &engine, head).await {
        let error = format!("the autoscaler has stopped: {error:#}");
        tracing::error!("{error}");
        engine.show_autoscaler(AutoscalerView { errors: vec![error], ..AutoscalerView::default() });
    }
}

fn now() -> Time {
    SystemTime::now().into()
}

async fn scale(config: Config, engine: &Engine, head: Head) -> anyhow::Result<()> {
    let kinds: BTreeMap<String, Kind> =
        config.providers_in_use().into_iter().map(|kind| (kind.to_string(), kind)).collect();
    let providers = kinds.iter().map(|(name, kind)| (name.clone(), kind.pace(&config))).collect();
    let settings = Settings { types: config.terms(), providers };
    let stored = engine.machines().await?;
    let mut scaler =
        Autoscaler::new(settings, stored, rand::random(), now()).context("cannot read its records")?;
    let site =
        Arc::new(Site::new(config, head, scaler.names().clone()).context("cannot prepare its folder")?);

    let mut calls = JoinSet::new();
    loop {
        let step = scaler.step(&engine.outlook().await?, now());
        if !step.records.is_empty() {
            engine.save_machines(step.records).await?;
        }
        step.decisions.iter().for_each(|decision| tracing::info!("{decision}"));
        engine.show_autoscaler(scaler.view(now()));
        for action in step.actions {
            let site = site.clone();
            match action {
                Action::Start { provider, machine, machine_type } => {
                    let kind = kinds[&provider];
                    calls.spawn(async move {
                        let outcome = kind.start(&site, &machine, &machine_type).await;
                        Answer::Started(machine, outcome.map_err(Into::into))
                    });
                }
                Action::Stop { provider, machine } => {
                    let kind = kinds[&provider];
                    calls.spawn(async move {
                        let outcome = kind.stop(&site, &machine).await;
                        Answer::Stopped(machine, outcome.map_err(|error| error.to_string()))
                    });
                }
                Action::List { provider } => {
                    let kind = kinds[&provider];
                    calls.spawn(async move {
                        Answer::Listed(provider, kind.list(&site).await.map_err(|error| error.to_string()))
                    });
                }
                // The worker may have left meanwhile. The next outlook tells.
                Action::Drain(worker, drain) => drop(engine.drain(worker.to_string(), drain).await),
                Action::Forget(worker) => drop(engine.forget_worker(worker).await),
            }
        }
        let first = tokio::select! {
            Some(answer) = calls.join_next() => Some(answer),
            () = tokio::time::sleep(TICK) => None,
        };
        for answer in first.into_iter().chain(std::iter::from_fn(|| calls.try_join_next())) {
            match answer? {
                Answer::Started(machine, outcome) => scaler.started(&machine, outcome, now()),
                Answer::Stopped(machine, outcome) => scaler.stopped(&machine, outcome, now()),
                Answer::Listed(provider, outcome) => scaler.listed(&provider, outcome, now()),
            }
        }
    }
}
