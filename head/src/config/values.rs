//! Owns the kinds of value in the head's TOML file. Each refuses what is wrong while it is read, so that the
//! error carries its line.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use tunefork_core::resources::Bytes;
use tunefork_core::time::parse_duration;

/// Anything that is written as text.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String", bound = "T: FromStr<Err: fmt::Display>")]
pub struct Parsed<T>(pub T);

impl<T: FromStr> TryFrom<String> for Parsed<T> {
    type Error = T::Err;

    fn try_from(text: String) -> Result<Self, T::Err> {
        text.parse().map(Self)
    }
}

/// The name of a machine type or a resource. It is harmless in any command, script or path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
        if is_plain && name.len() <= 63 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Ok(Self(name));
        }
        Err(format!("{name:?} is no name: use a letter or digit, then up to 62 of those or of `-_.:`"))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A machine's memory.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct Size(pub Bytes);

impl TryFrom<Bytes> for Size {
    type Error = String;

    fn try_from(bytes: Bytes) -> Result<Self, String> {
        if bytes < Bytes::mib(16) {
            return Err(format!("{bytes} is too little for a machine: give the unit, as in \"16 GiB\""));
        }
        Ok(Self(bytes))
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Length(pub Duration);

impl TryFrom<toml::Value> for Length {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        parse_duration(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).map(Self)
    }
}

/// A program and its arguments. No shell reads them.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Words(pub Vec<String>);

impl Words {
    pub fn program(name: &str) -> Self {
        Self(vec![name.to_owned()])
    }
}

impl TryFrom<toml::Value> for Words {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, &'static str> {
        let words = value.try_into::<Vec<String>>().ok().filter(|words| !words.is_empty());
        words
            .map(Self)
            .ok_or(r#"a command is a list of words in quotes, as in ["kubectl", "--context", "lab"]"#)
    }
}
