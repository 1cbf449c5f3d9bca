//! Machines from the user's own start, list and stop commands, and so from any cloud.

use std::path::PathBuf;

use serde::Deserialize;
use tunefork_core::autoscale::{Life, Listed, Names};

use super::run::{Failure, shell_line};
use super::site::{Order, Site};
use crate::config::values::Words;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    start: Start,
    list: Words,
    stop: Stop,
    /// This and the next two are as a started machine sees them.
    worker: Option<Words>,
    token_file: Option<PathBuf>,
    state: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Words")]
struct Start(Vec<String>);

impl TryFrom<Words> for Start {
    type Error = &'static str;

    fn try_from(words: Words) -> Result<Self, &'static str> {
        let Stop(words) = words.try_into()?;
        if words.iter().any(|word| word.contains("{worker}") && word != "{worker}") {
            return Err(
                "{worker} stands for several words, so it cannot be part of one: use {worker_line} there",
            );
        }
        if !words.iter().any(|word| word == "{worker}" || word.contains("{worker_line}")) {
            return Err("the machine must be told what to run: add {worker} or {worker_line}");
        }
        Ok(Self(words))
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Words")]
struct Stop(Vec<String>);

impl TryFrom<Words> for Stop {
    type Error = &'static str;

    fn try_from(Words(words): Words) -> Result<Self, &'static str> {
        let is_named = words.iter().any(|word| word.contains("{name}"));
        is_named.then_some(Self(words)).ok_or("the command must be told which machine is meant: add {name}")
    }
}

fn settings(site: &Site) -> Result<&Settings, Failure> {
    Ok(site
        .config
        .providers
        .command
        .as_ref()
        .ok_or_else(|| "there is no [providers.command] table".to_owned())?)
}

pub(super) async fn start(site: &Site, order: &Order<'_>) -> Result<(), Failure> {
    let settings = settings(site)?;
    let mut worker = site.worker(order, settings.worker.as_ref(), settings.token_file.as_deref());
    let state = settings.state.clone().unwrap_or_else(|| "/var/tmp".into()).join(order.name);
    worker.push(format!("--state={}", state.display()));
    let places = [
        ("{name}", order.name.to_owned()),
        ("{prefix}", site.names.prefix()),
        ("{type}", order.machine_type.name.clone()),
        ("{cpus}", order.whole_cpus().to_string()),
        ("{memory_mib}", order.memory_mib().to_string()),
        ("{gpus}", order.machine_type.capacity.gpus.len().to_string()),
        // Last, since it alone may hold braces of its own.
        ("{worker_line}", shell_line(&worker)?),
    ];
    let has_place = settings.start.0.iter().any(|word| word == "{options}");
    let expand = |word: &String| match word.as_str() {
        "{worker}" => worker.clone(),
        "{options}" => order.options().to_vec(),
        _ => vec![fill(word, &places)],
    };
    let rest = if has_place { &[] } else { order.options() };
    site.call(settings.start.0.iter().flat_map(expand).chain(rest.to_vec())).output().await.map(drop)
}

pub(super) async fn list(site: &Site) -> Result<Vec<Listed>, Failure> {
    let places = [("{prefix}", site.names.prefix())];
    let output = site.call(settings(site)?.list.0.iter().map(|word| fill(word, &places))).output().await?;
    Ok(find_machines(&output, &site.names))
}

pub(super) async fn stop(site: &Site, name: &str) -> Result<(), Failure> {
    let places = [("{name}", name.to_owned()), ("{prefix}", site.names.prefix())];
    site.call(settings(site)?.stop.0.iter().map(|word| fill(word, &places))).output().await.map(drop)
}

/// Other braces stay, as they may be meant for the command: `${HOME}`, `{{.Names}}`.
fn fill(word: &str, places: &[(&str, String)]) -> String {
    places.iter().fold(word.to_owned(), |word, (place, value)| word.replace(place, value))
}

/// Our names are unmistakable, so the output may be lines, a table or JSON.
fn find_machines(output: &str, names: &Names) -> Vec<Listed> {
    let words = output.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let ours = words.filter(|word| names.serial(word).is_some());
    ours.map(|name| Listed { name: name.to_owned(), life: Life::Up, state: String::new() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_its_machines_in_any_layout() {
        let output = "\u{feff}tunefork-00000001-1\r\n\r\nNAME ZONE\ntunefork-00000001-2\tb\n\
                      [{\"name\":\"vms/tunefork-00000001-3\"}] tunefork-00000002-4 tunefork-00000001-5-disk";
        let found: Vec<_> =
            find_machines(output, &Names::new(1)).into_iter().map(|listed| listed.name).collect();
        assert_eq!(found, ["tunefork-00000001-1", "tunefork-00000001-2", "tunefork-00000001-3"]);
    }
}
