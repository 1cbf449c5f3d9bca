//! Reads the `[scheduler]` table.

use super::node::Node;
use super::{Asha, HyperBand, Median, Pbt, Scheduler, domains};
use crate::error::Result;

pub(super) fn read(node: &Node) -> Result<Scheduler> {
    type Reader = fn(Option<&Node>) -> Result<Scheduler>;
    let kinds: [(&str, Reader); 6] = [
        ("fifo", fifo),
        ("asha", asha),
        ("hyperband", hyperband),
        ("median", median),
        ("pbt", pbt),
        ("pb2", pb2),
    ];
    if node.value.is_str() {
        return node.one_of(&kinds)?(None);
    }
    let kind = node.entries()?.into_iter().find(|(key, _)| key.eq_ignore_ascii_case("kind"));
    let (_, kind) =
        kind.ok_or_else(|| node.error("`kind` is missing\n\nhint: add a line such as kind = \"asha\""))?;
    kind.one_of(&kinds)?(Some(node))
}

fn fifo(table: Option<&Node>) -> Result<Scheduler> {
    table.map(|table| table.settings(&["kind"])).transpose().map(|_| Scheduler::Fifo)
}

fn asha(table: Option<&Node>) -> Result<Scheduler> {
    let keys = [
        "kind",
        "time_attr",
        "max_t",
        "grace_period",
        "reduction_factor",
        "brackets",
        "stop_last_trials",
        "promote",
    ];
    let mut asha = Asha::default();
    if let Some(table) = table.map(|table| table.settings(&keys)).transpose()? {
        table.set("time_attr", &mut asha.time_attr, Node::text)?;
        table.set("max_t", &mut asha.max_t, Node::number)?;
        table.set("grace_period", &mut asha.grace_period, Node::number)?;
        table.set("reduction_factor", &mut asha.reduction_factor, Node::number)?;
        table.set("brackets", &mut asha.brackets, Node::count)?;
        table.set("stop_last_trials", &mut asha.stop_last_trials, Node::flag)?;
        table.set("promote", &mut asha.promote, Node::flag)?;
    }
    Ok(Scheduler::Asha(asha))
}

fn hyperband(table: Option<&Node>) -> Result<Scheduler> {
    let keys = ["kind", "time_attr", "max_t", "reduction_factor", "stop_last_trials"];
    let mut band = HyperBand::default();
    if let Some(table) = table.map(|table| table.settings(&keys)).transpose()? {
        table.set("time_attr", &mut band.time_attr, Node::text)?;
        table.set("max_t", &mut band.max_t, Node::number)?;
        table.set("reduction_factor", &mut band.reduction_factor, Node::number)?;
        table.set("stop_last_trials", &mut band.stop_last_trials, Node::flag)?;
    }
    Ok(Scheduler::HyperBand(band))
}

fn median(table: Option<&Node>) -> Result<Scheduler> {
    let keys = ["kind", "time_attr", "grace_period", "min_samples_required", "min_time_slice", "hard_stop"];
    let mut median = Median::default();
    if let Some(table) = table.map(|table| table.settings(&keys)).transpose()? {
        table.set("time_attr", &mut median.time_attr, Node::text)?;
        table.set("grace_period", &mut median.grace_period, Node::number)?;
        table.set("min_samples_required", &mut median.min_samples_required, Node::count)?;
        table.set("min_time_slice", &mut median.min_time_slice, Node::number)?;
        table.set("hard_stop", &mut median.hard_stop, Node::flag)?;
    }
    Ok(Scheduler::Median(median))
}

fn pbt(table: Option<&Node>) -> Result<Scheduler> {
    population(table, &["resample_probability", "perturbation_factors"]).map(Scheduler::Pbt)
}

fn pb2(table: Option<&Node>) -> Result<Scheduler> {
    population(table, &[]).map(Scheduler::Pb2)
}

fn population(table: Option<&Node>, own_keys: &[&str]) -> Result<Pbt> {
    let keys = [
        "kind",
        "time_attr",
        "perturbation_interval",
        "burn_in_period",
        "quantile_fraction",
        "synch",
        "mutations",
    ];
    let mut pbt = Pbt::default();
    if let Some(table) = table.map(|table| table.settings(&[&keys, own_keys].concat())).transpose()? {
        table.set("time_attr", &mut pbt.time_attr, Node::text)?;
        table.set("perturbation_interval", &mut pbt.perturbation_interval, Node::number)?;
        table.set("burn_in_period", &mut pbt.burn_in_period, Node::number)?;
        table.set("quantile_fraction", &mut pbt.quantile_fraction, Node::number)?;
        table.set("synch", &mut pbt.synch, Node::flag)?;
        table.set("resample_probability", &mut pbt.resample_probability, Node::number)?;
        let numbers = |list: &Node| list.items().iter().map(Node::number).collect();
        table.set("perturbation_factors", &mut pbt.perturbation_factors, numbers)?;
        pbt.mutations = domains::keys(table.require("mutations", "{ lr = { loguniform = [1e-4, 0.1] } }")?)?;
    }
    Ok(pbt)
}
