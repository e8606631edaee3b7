//! From a tree to typed settings, with errors that show the line and suggest the nearest name.

use std::fmt::Display;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use super::tree::{Content, Node};

/// serde's words for types, and a user's.
const PLAIN_WORDS: [(&str, &str); 13] = [
    ("unknown field", "unknown key"),
    ("missing field", "missing key"),
    ("unknown variant", "unknown value"),
    ("invalid type: map", "invalid type: table"),
    ("invalid type: sequence", "invalid type: list"),
    ("expected a sequence", "expected a list"),
    ("expected usize", "expected a whole number, 0 or more"),
    ("expected u64", "expected a whole number, 0 or more"),
    ("expected u32", "expected a whole number, 0 or more"),
    ("expected a nonzero usize", "expected a whole number, 1 or more"),
    ("expected f64", "expected a number"),
    ("expected f32", "expected a number"),
    ("expected struct ", "expected a table of "),
];

pub fn deserialize<T: DeserializeOwned>(tree: &Node) -> Result<T> {
    let error = match serde_path_to_error::deserialize(tree.to_json()) {
        Ok(settings) => return Ok(settings),
        Err(error) => error,
    };
    let message = error.inner().to_string();
    let (mut node, mut path) = (tree, Vec::new());
    for segment in error.path() {
        let child = match (segment, &node.content) {
            (Segment::Map { key }, Content::Table(table)) => table.get(key).inspect(|_| path.push(key.as_str())),
            (Segment::Seq { index }, Content::Array(items)) => items.get(*index),
            _ => None,
        };
        let Some(child) = child else { break };
        node = child;
    }
    let place = if path.is_empty() { String::new() } else { format!("{}: ", path.join(".")) };
    let plain = PLAIN_WORDS.iter().fold(message.clone(), |text, (from, to)| text.replace(from, to));
    Err(node.origin.error(format!("{place}{plain}{}", suggestion(&message))))
}

/// Gives `check` the settings of a table. An error shows the key without which it goes away or else changes, and of
/// several the one that was written last.
pub fn checked<T, U, E>(tree: &Node, table: &str, settings: T, check: impl Fn(T) -> Result<U, E>) -> Result<U>
where
    T: DeserializeOwned,
    E: Display,
{
    const MAX_KEYS: usize = 64;
    let attempt = |settings| check(settings).map_err(|error| format!("{error:#}"));
    attempt(settings).map_err(|message| {
        let Some(table) = tree.at(table) else { return tree.origin.error(message) };
        let suspects = table.leaves().into_iter().take(MAX_KEYS).filter_map(|(path, leaf)| {
            let mut rest = table.clone();
            rest.remove(&path);
            let error = attempt(serde_json::from_value(rest.to_json()).ok()?).err();
            (error.as_ref() != Some(&message)).then_some((error.is_some(), &leaf.origin))
        });
        let culprit = suspects.min_by_key(|(still_fails, origin)| (*still_fails, origin.age()));
        culprit.map_or(&table.origin, |(_, origin)| origin).error(message)
    })
}

fn quoted_words(message: &str) -> impl Iterator<Item = &str> {
    message.split('`').skip(1).step_by(2)
}

/// serde's message quotes the unknown name first and then the known ones.
fn suggestion(message: &str) -> String {
    let mut words = quoted_words(message);
    let nearest = words.next().filter(|_| message.starts_with("unknown")).and_then(|typed| nearest(typed, words));
    nearest.map(|name| format!("\nhint: did you mean `{name}`?")).unwrap_or_default()
}

/// The known name that `typed` most resembles, if any does.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
