//! Owns the head's TOML file: what it may hold, and what is said of a mistake in it.

#[cfg(test)]
mod tests;
pub mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde::Deserialize;
use toml::Spanned;
use tunefork_core::autoscale::{MachineType, Terms};
use tunefork_core::resources::{Amount, Capacity, Gpu};
use tunefork_proto::access::Address;

use self::values::{Length, Name, Parsed, Size};
use crate::providers::{Kind, command, kubernetes, local, slurm};

const MOST_GPUS: u32 = 64;
const MOST_MACHINES: u32 = 10_000;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where started machines find the head, if not where it listens.
    pub address: Option<Parsed<Address>>,
    idle_timeout: Length,
    join_timeout: Length,
    queue_timeout: Length,
    pub end_without_head: Length,
    pub command_timeout: Length,
    pub poll_interval: Option<Length>,
    pub providers: Providers,
    pub machines: BTreeMap<Name, Spanned<Machine>>,
    /// Holds the file. Relative paths start here.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Default for Config {
    fn default() -> Self {
        let minutes = |count: u64| Length(Duration::from_secs(60 * count));
        Self {
            address: None,
            idle_timeout: minutes(5),
            join_timeout: minutes(10),
            queue_timeout: minutes(48 * 60),
            end_without_head: minutes(10),
            command_timeout: minutes(2),
            poll_interval: None,
            providers: Providers::default(),
            machines: BTreeMap::new(),
            folder: PathBuf::new(),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Providers {
    pub local: Option<local::Settings>,
    pub command: Option<command::Settings>,
    pub slurm: Option<slurm::Settings>,
    pub kubernetes: Option<kubernetes::Settings>,
}

/// One `[machines.NAME]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    provider: Spanned<Parsed<Kind>>,
    cpus: Spanned<Amount>,
    pub memory: Size,
    gpus: Option<Spanned<u32>>,
    gpu_memory: Option<Spanned<Size>>,
    #[serde(default)]
    resources: BTreeMap<Name, Amount>,
    cost: Option<Spanned<f64>>,
    min: Option<Spanned<u32>>,
    max: Spanned<u32>,
    wall_time: Option<Length>,
    idle_timeout: Option<Length>,
    pub options: Option<Spanned<Vec<String>>>,
    pub pod: Option<Spanned<toml::Table>>,
    pub container: Option<Spanned<toml::Table>>,
}

/// Where in the text, under which key, and what.
struct Mistake(Range<usize>, String, String);

/// Serde names Rust's types where people expect TOML's.
fn in_plain_words(error: &str) -> String {
    let words = [
        ("expected f64", "expected a number, without quotes"),
        ("expected u32", "expected a whole number from 0 up, without quotes"),
        ("expected a map", "expected a table, as in [machines.NAME]"),
        ("expected a sequence", "expected a list in square brackets"),
        ("type: sequence", "type: list"),
    ];
    words.into_iter().fold(error.to_owned(), |text, (jargon, plain)| text.replace(jargon, plain))
}

impl Config {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read the configuration {}", path.display()))?;
        let config = Self::parse(&text).map_err(|mistake| anyhow!("{}, {mistake}", path.display()))?;
        if config.machines.is_empty() {
            tracing::warn!("{} has no [machines.NAME] table, so no machine will be started", path.display());
        }
        Ok(Self {
            folder: std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default(),
            ..config
        })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let describe = |span: Range<usize>, what: &str| {
            let number = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            let line: String =
                text.lines().nth(number).unwrap_or_default().trim().chars().take(200).collect();
            format!("line {}: {line}\n{}", number + 1, what.trim_end())
        };
        if let Err(error) = toml::de::DeTable::parse(text) {
            let hint =
                r#"hint: this is not TOML; text, sizes and durations go in quotes, as in memory = "8 GiB""#;
            return Err(describe(
                error.span().unwrap_or_default(),
                &format!("{}\n\n{hint}", error.message()),
            ));
        }
        let config: Self = toml::from_str(text).map_err(|mut error| {
            // Without its input, the error names the whole key in place of the line.
            error.set_input(None);
            describe(error.span().unwrap_or_default(), &in_plain_words(&error.to_string()))
        })?;
        config.check().map_err(|Mistake(span, key, what)| describe(span, &format!("`{key}` {what}")))?;
        Ok(config)
    }

    fn check(&self) -> Result<(), Mistake> {
        let is_priced = self.machines.values().any(|machine| machine.get_ref().cost.is_some());
        let mut local_gpu_machines = 0;
        for (name, table) in &self.machines {
            let machine = table.get_ref();
            let mistake = |span, key: &str, what: &str| {
                Mistake(span, format!("machines.{name}.{key}"), what.to_owned())
            };
            machine.check().map_err(|Mistake(span, key, what)| mistake(span, &key, &what))?;
            if is_priced && machine.cost.is_none() {
                return Err(mistake(
                    table.span(),
                    "cost",
                    "is missing\n\nhint: give a cost for every type, or for none",
                ));
            }
            if !self.providers.can_start(machine.kind()) {
                let what = format!("needs settings\n\nhint: add a [providers.{}] table", machine.kind());
                return Err(mistake(machine.provider.span(), "provider", &what));
            }
            if machine.kind() == Kind::Local && machine.gpus() > 0 {
                local_gpu_machines += *machine.max.get_ref();
                if local_gpu_machines > 1 {
                    let what = "would give the same GPUs to several local workers\n\nhint: keep one such type, with max = 1";
                    return Err(mistake(machine.max.span(), "max", what));
                }
            }
        }
        Ok(())
    }

    pub fn machine_types(&self) -> Vec<MachineType> {
        self.terms().into_iter().map(|terms| terms.machine_type).collect()
    }

    pub fn terms(&self) -> Vec<Terms> {
        let terms = |(name, machine): (&Name, &Machine)| Terms {
            machine_type: machine.machine_type(name),
            provider: machine.kind().to_string(),
            idle_timeout: machine.idle_timeout.unwrap_or(self.idle_timeout).0,
            join_timeout: self.join_timeout.0,
            queue_timeout: self.queue_timeout.0,
        };
        self.machines.iter().map(|(name, machine)| terms((name, machine.get_ref()))).collect()
    }

    /// A provider that has only its table left still releases the machines that it holds.
    pub fn providers_in_use(&self) -> BTreeSet<Kind> {
        let named = self.machines.values().map(|machine| machine.get_ref().kind());
        named.chain(Kind::ALL.into_iter().filter(|&kind| self.providers.has_table(kind))).collect()
    }
}

impl Providers {
    fn has_table(&self, kind: Kind) -> bool {
        match kind {
            Kind::Local => self.local.is_some(),
            Kind::Command => self.command.is_some(),
            Kind::Slurm => self.slurm.is_some(),
            Kind::Kubernetes => self.kubernetes.is_some(),
        }
    }

    fn can_start(&self, kind: Kind) -> bool {
        matches!(kind, Kind::Local | Kind::Slurm) || self.has_table(kind)
    }
}

impl Machine {
    fn kind(&self) -> Kind {
        self.provider.get_ref().0
    }

    fn gpus(&self) -> u32 {
        self.gpus.as_ref().map_or(0, |gpus| *gpus.get_ref())
    }

    fn check(&self) -> Result<(), Mistake> {
        fn refuse<T>(
            key: &str,
            value: Option<&Spanned<T>>,
            is_bad: impl Fn(&T) -> bool,
            what: &str,
        ) -> Result<(), Mistake> {
            match value {
                Some(value) if is_bad(value.get_ref()) => {
                    Err(Mistake(value.span(), key.to_owned(), what.to_owned()))
                }
                _ => Ok(()),
            }
        }
        let (max, kind) = (*self.max.get_ref(), self.kind());
        let unused = format!("means nothing to the provider `{kind}`");
        refuse("cpus", Some(&self.cpus), |&cpus| cpus == Amount::ZERO, "must be above 0")?;
        refuse("gpus", self.gpus.as_ref(), |&gpus| gpus > MOST_GPUS, &format!("can be at most {MOST_GPUS}"))?;
        refuse("gpu_memory", self.gpu_memory.as_ref(), |_| self.gpus() == 0, "needs `gpus` too")?;
        refuse("cost", self.cost.as_ref(), |cost| !(0.0..1e15).contains(cost), "must be a number from 0 up")?;
        refuse(
            "max",
            Some(&self.max),
            |&max| max > MOST_MACHINES,
            &format!("can be at most {MOST_MACHINES}"),
        )?;
        refuse("min", self.min.as_ref(), |&min| min > max, &format!("is above `max`, which is {max}"))?;
        refuse("options", self.options.as_ref(), |_| !matches!(kind, Kind::Slurm | Kind::Command), &unused)?;
        refuse("pod", self.pod.as_ref(), |_| kind != Kind::Kubernetes, &unused)?;
        refuse("container", self.container.as_ref(), |_| kind != Kind::Kubernetes, &unused)
    }

    pub fn machine_type(&self, name: &Name) -> MachineType {
        let memory = self.gpu_memory.as_ref().map(|size| size.get_ref().0).unwrap_or_default();
        let capacity = Capacity {
            cpu: *self.cpus.get_ref(),
            memory: self.kind().budget(self.memory.0),
            gpus: (0..self.gpus()).map(|index| Gpu { id: index.to_string(), memory }).collect(),
            custom: self.resources.iter().map(|(name, amount)| (name.to_string(), *amount)).collect(),
        };
        // Roughly how clouds price them: a CPU as 8 GiB of memory, and a GPU as 20 CPUs.
        let by_size = f64::from(capacity.cpu)
            + self.memory.0.0 as f64 / (8u64 << 30) as f64
            + 20.0 * f64::from(self.gpus());
        MachineType {
            name: name.to_string(),
            capacity,
            cost: self.cost.as_ref().map_or(by_size, |cost| *cost.get_ref()),
            min: self.min.as_ref().map_or(0, |min| *min.get_ref()),
            max: *self.max.get_ref(),
            wall_time_s: self.wall_time.map(|length| length.0.as_secs_f64()),
        }
    }
}
