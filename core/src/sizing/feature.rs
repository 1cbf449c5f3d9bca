//! What of a config can bear on memory, in a form of fixed size.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::ALIKE;
use crate::document;
use crate::value::Value;

const MAX_KEYS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    /// A whole number, as sizes are.
    Count(f64),
    /// A fraction, as rates are. It seldom matters.
    Real(f64),
    /// The hash of anything else, such as the name of a model.
    Label(u64),
}

pub type Features = BTreeMap<String, Feature>;

impl Feature {
    fn of(value: &Value) -> Self {
        match value.as_f64().filter(|number| number.abs() < 1e18 && !matches!(value, Value::Bool(_))) {
            Some(number) if number.fract() == 0.0 => Self::Count(number),
            Some(number) => Self::Real(number),
            None => {
                let mut hasher = DefaultHasher::new();
                document::encode(value).hash(&mut hasher);
                Self::Label(hasher.finish())
            }
        }
    }

    pub fn number(self) -> Option<f64> {
        match self {
            Self::Count(number) | Self::Real(number) => Some(number),
            Self::Label(_) => None,
        }
    }

    /// Whether `other` is the same, or a number that is about as large or larger.
    pub fn is_reached_by(self, other: Option<Self>) -> bool {
        match (self.number(), other.and_then(Self::number)) {
            (Some(own), Some(other)) => other >= own.min(ALIKE * own),
            _ => other == Some(self),
        }
    }
}

/// The features under the searched keys. If there are too many, fractions are the first to be left out.
pub fn of(config: &Value, searched: &[String]) -> Features {
    let mut found: Vec<_> = searched.iter().filter_map(|key| Some((key, config.feature(key)?))).collect();
    found.sort_by_key(|(_, feature)| matches!(feature, Feature::Real(_)));
    found.into_iter().take(MAX_KEYS).map(|(key, feature)| (key.clone(), feature)).collect()
}

/// A config, or what was kept of one.
pub trait Lookup {
    fn feature(&self, key: &str) -> Option<Feature>;
}

impl Lookup for Value {
    fn feature(&self, key: &str) -> Option<Feature> {
        self.get(key).map(Feature::of)
    }
}

impl Lookup for Features {
    fn feature(&self, key: &str) -> Option<Feature> {
        self.get(key).copied()
    }
}
