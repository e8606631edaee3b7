//! From a tree to typed settings, with errors that show the line and suggest the nearest name.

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
    if let Some((key, culprit)) = culprit::<T>(tree, &path, &message) {
        path.push(key);
        node = culprit;
    }
    let place = if path.is_empty() { String::new() } else { format!("{}: ", path.join(".")) };
    let plain = PLAIN_WORDS.iter().fold(message.clone(), |text, (from, to)| text.replace(from, to));
    Err(node.origin.error(format!("{place}{plain}{}", suggestion(&message))))
}

/// Inside a tagged or flattened table serde knows only the table. The key at fault is the one without which the error
/// goes away.
fn culprit<'a, T: DeserializeOwned>(tree: &'a Node, path: &[&str], message: &str) -> Option<(&'a str, &'a Node)> {
    const MAX_KEYS: usize = 64;
    let table = tree.get(path)?.as_table()?;
    let subject = quoted_words(message).next();
    if let Some((key, node)) = subject.and_then(|key| table.get_key_value(key)) {
        return Some((key, node));
    }
    if message.starts_with("missing field") || message.starts_with("unknown field") {
        return None;
    }
    let cures = |key: &str| {
        let mut rest = tree.clone();
        rest.remove(&[path, &[key]].concat());
        serde_json::from_value::<T>(rest.to_json()).err().is_none_or(|error| {
            let error = error.to_string();
            error != message && (!error.starts_with("unknown field") || message.starts_with("unknown variant"))
        })
    };
    table.iter().take(MAX_KEYS).find(|(key, _)| cures(key)).map(|(key, node)| (key.as_str(), node))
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
