//! Keys that are written and that nothing reads.
//!
//! Such a key is an error, unless a later file or `--set` took its effect away. Then it is dropped, since there is no
//! other way to be rid of an inherited key.

use std::fmt::Display;

use anyhow::{Error, Result, anyhow};

use super::tree::{Node, Origin};

/// The keys that some settings do not read, whether or not they are written.
#[derive(Default)]
pub struct Unread(Vec<Condition>);

struct Condition {
    /// A key, or a table and so all of its keys.
    key: String,
    causes: Vec<String>,
    state: String,
}

impl Unread {
    /// Notes that each of `keys` "has no effect, because `causes[0]` `state`". Further causes have a part in that too.
    pub fn add(&mut self, keys: &[impl Display], causes: &[&str], state: impl Display) {
        let causes = || causes.iter().map(ToString::to_string).collect();
        let condition = |key: &_| Condition { key: format!("{key}"), causes: causes(), state: state.to_string() };
        self.0.extend(keys.iter().map(condition));
    }

    pub fn contains(&self, key: &str) -> bool {
        self.0.iter().any(|condition| condition.key == key)
    }

    /// Those that `tree` has.
    pub fn written_in(&self, tree: &Node) -> Vec<UnreadKey> {
        let mut found: Vec<UnreadKey> = Vec::new();
        for Condition { key, causes, state } in &self.0 {
            let written: Vec<_> = causes.iter().map(|cause| Some(tree.at(cause)?.origin.clone())).collect();
            for (rest, leaf) in tree.at(key).map(Node::leaves).unwrap_or_default() {
                let path: Vec<_> = key.split('.').map(str::to_owned).chain(rest).collect();
                let is_superseded = written.iter().flatten().any(|cause| cause.is_laid_over(&leaf.origin));
                if let Some(known) = found.iter_mut().find(|known| known.path == path) {
                    known.is_superseded |= is_superseded;
                    continue;
                }
                let (origin, reason) = (leaf.origin.clone(), format!("`{}` {state}", causes[0]));
                found.push(UnreadKey { path, origin, reason, cause: written[0].clone(), is_superseded });
            }
        }
        found
    }
}

/// A key that is written, and that nothing reads.
pub struct UnreadKey {
    pub path: Vec<String>,
    pub origin: Origin,
    /// Completes "It has no effect, because".
    pub reason: String,
    /// Where the key that `reason` names is written, unless it has its default.
    pub cause: Option<Origin>,
    /// Whether a later file or `--set` took its effect away.
    pub is_superseded: bool,
}

impl UnreadKey {
    pub fn ensure_superseded(&self) -> Result<()> {
        if self.is_superseded { Ok(()) } else { Err(self.error()) }
    }

    pub fn error(&self) -> Error {
        anyhow!("{}\nhint: remove `{}`, or change what it depends on", self.both_sides(), self.path.join("."))
    }

    pub fn error_in_sweep(&self, cell: &str) -> Error {
        let hint = "a swept key must act in each of its runs; give keys that change together as [[sweep.case]]";
        anyhow!("in {cell}: {}\nhint: {hint}", self.both_sides())
    }

    fn both_sides(&self) -> String {
        let key = self.origin.error(format!("`{}` has no effect, because {}", self.path.join("."), self.reason));
        self.cause.iter().fold(key.to_string(), |text, cause| format!("{text}\n{}", cause.error("this is the cause")))
    }
}

/// Resolves a tree, and takes out of it the keys that the result does not read, so that no cache key holds them.
pub fn resolve_without_unread<T>(
    tree: &mut Node,
    resolve: impl Fn(&Node) -> Result<(T, Unread)>,
) -> Result<(T, Vec<UnreadKey>)> {
    let (settings, unread) = resolve(tree)?;
    let keys = unread.written_in(tree);
    for key in &keys {
        tree.remove(&key.path);
    }
    Ok((if keys.is_empty() { settings } else { resolve(tree)?.0 }, keys))
}
