//! What a result depends on. The same facts address it in the cache and explain why it is computed again.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::key::Key;

/// Hashes and long lists say nothing when they are printed.
const MAX_SHOWN: usize = 32;

/// Settings and hashes, by dotted name.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Facts(BTreeMap<String, Value>);

impl Facts {
    /// Adds a fact, or one for each field if `value` is a table.
    pub fn with(self, name: &str, value: impl Serialize) -> Self {
        self.with_json(name.to_owned(), json_of(&value))
    }

    fn with_json(mut self, name: String, value: Value) -> Self {
        if let Value::Object(fields) = value {
            return fields
                .into_iter()
                .fold(self, |facts, (field, value)| facts.with_json(format!("{name}.{field}"), value));
        }
        self.0.insert(name, value);
        self
    }

    pub fn key(&self) -> Key {
        Key::of(self)
    }

    /// Each difference from `old`, in words.
    pub fn changes_since(&self, old: &Self) -> Vec<String> {
        let names: BTreeSet<&String> = old.0.keys().chain(self.0.keys()).collect();
        let describe = |name: &String| {
            let [before, after] = [old, self]
                .map(|facts| facts.0.get(name).filter(|value| !value.is_null()).map_or("unset".into(), text_of));
            if before.len().max(after.len()) > MAX_SHOWN {
                format!("{name} changed")
            } else {
                format!("{name}: {before} -> {after}")
            }
        };
        names.into_iter().filter(|name| old.0.get(*name) != self.0.get(*name)).map(describe).collect()
    }
}

/// Settings as JSON. It goes through text, so that an `f32` keeps the digits that it was written with.
pub fn json_of(settings: &impl Serialize) -> Value {
    serde_json::to_vec(settings).and_then(|text| serde_json::from_slice(&text)).expect("settings have a JSON form")
}

/// A value as a person would write it.
pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
