//! Search spaces: a config tree whose leaves may be domains.

mod check;
pub(crate) mod normal;
mod range;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::check::shortened;
pub(crate) use self::range::{Range, pick, share};
use crate::ids::Tree;
use crate::reason::Invalid;
use crate::value::{Value, shown_key};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    Const(Value),
    /// `uniform`, `loguniform`, and with `step` their quantised forms. `high` is excluded unless quantised.
    Float {
        low: f64,
        high: f64,
        #[serde(default)]
        log: bool,
        #[serde(default)]
        step: Option<f64>,
    },
    /// The multiples of `step` from `low` to `high`, both included.
    Int {
        low: i64,
        high: i64,
        #[serde(default)]
        log: bool,
        step: i64,
    },
    Normal {
        mean: f64,
        sd: f64,
        #[serde(default)]
        step: Option<f64>,
    },
    Choice(Vec<Space>),
    Grid(Vec<Space>),
    Map(IndexMap<String, Space>),
    List(Vec<Space>),
    Tuple(Vec<Space>),
}

impl Default for Space {
    fn default() -> Self {
        Self::Map(IndexMap::new())
    }
}

impl Space {
    /// Names the key of an empty or reversed range, or of nesting past the limit.
    pub fn validate(&self) -> Result<(), Invalid> {
        check::validate(self, "", 0)
    }

    /// How `other` differs in its keys and domains, a sentence each. Opaque constants are not compared.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut sentences = Vec::new();
        check::compare(self, other, "", &mut sentences);
        sentences
    }

    /// One random config. A grid is drawn from like a choice, and an invalid domain gives `Null`.
    pub fn sample(&self, rng: &mut impl rand::Rng) -> Value {
        match self {
            Self::Const(value) => value.clone(),
            Self::Float { .. } | Self::Int { .. } | Self::Normal { .. } => {
                Range::of(self).map_or(Value::Null, |range| range.draw(rng.next_u64()))
            }
            Self::Choice(options) | Self::Grid(options) => {
                let option = options.get(pick(rng.next_u64(), options.len()));
                option.map_or(Value::Null, |option| option.sample(rng))
            }
            Self::Map(parts) => parts.iter().map(|(key, part)| (key, part.sample(rng))).collect(),
            Self::List(parts) => Value::List(parts.iter().map(|part| part.sample(rng)).collect()),
            Self::Tuple(parts) => Value::Tuple(parts.iter().map(|part| part.sample(rng)).collect()),
        }
    }

    /// Adds the stored data that this space refers to.
    pub fn collect_trees(&self, trees: &mut Vec<Tree>) {
        match self {
            Self::Const(value) => value.collect_trees(trees),
            Self::Choice(parts) | Self::Grid(parts) | Self::List(parts) | Self::Tuple(parts) => {
                parts.iter().for_each(|part| part.collect_trees(trees));
            }
            Self::Map(parts) => parts.values().for_each(|part| part.collect_trees(trees)),
            Self::Float { .. } | Self::Int { .. } | Self::Normal { .. } => {}
        }
    }
}

/// The flat key of `key` inside the part of a space that `parent` names.
pub(crate) fn flat_key(parent: &str, key: &str) -> String {
    let key = shown_key(key);
    if parent.is_empty() { key.to_owned() } else { format!("{parent}/{key}") }
}
