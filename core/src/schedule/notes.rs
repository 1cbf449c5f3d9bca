//! How schedulers store their state: small documents, each under a kind and a name.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Action;
use crate::document;
use crate::reason::Invalid;

pub type Notes = BTreeMap<String, Vec<u8>>;

/// A piece of state that is stored whole whenever it changes, so it must stay small.
pub trait Note: Serialize + DeserializeOwned {
    /// Starts the key. Part of the stored format.
    const KIND: &str;

    /// Tells this note from the others of its kind.
    fn name(&self) -> impl Display;

    fn key(&self) -> String {
        format!("{}/{}", Self::KIND, self.name())
    }

    fn store(&self, out: &mut Vec<Action>) {
        out.push(Action::Note { key: self.key(), data: Some(document::encode(self)) });
    }

    fn erase(&self, out: &mut Vec<Action>) {
        out.push(Action::Note { key: self.key(), data: None });
    }

    /// All notes of this kind, in no meaningful order.
    fn read(notes: &Notes) -> Result<Vec<Self>, Invalid> {
        let prefix = format!("{}/", Self::KIND);
        let damaged = |key, error| {
            Invalid(format!(
                "the scheduler's saved state `{key}` is damaged: {error}\n\n\
                 hint: restore from an undamaged copy of the experiment folder"
            ))
        };
        notes
            .range(prefix.clone()..)
            .take_while(|(key, _)| key.starts_with(&prefix))
            .map(|(key, data)| document::decode(data).map_err(|error| damaged(key, error)))
            .collect()
    }
}
